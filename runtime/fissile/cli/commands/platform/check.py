"""`fissile check`."""

from fissile.base.errors import UserError
from fissile.cli.framework import output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.client.inspect import checks

commands = Commands()


@commands.add(
    "",
    "Check that the platform is installed, healthy and of this client's version. A failed check exits 1.",
    Flag("pre", "Check only that the cluster is fit for an install", values.switch),
)
def check(call: Invocation) -> int:
    api = call.api
    if call["pre"] and not api.target.is_cluster:
        raise UserError(f"--pre is for a cluster, and the target is {api.target.description}.", "Give --kube-context.")
    every = checks.of_target(api, call.namespace)
    rows = [(name, *checks.outcome(run)) for name, run in every.items() if name == "kubernetes" or not call["pre"]]
    output.say(f"Target: {api.target.description}")
    output.table(("CHECK", "RESULT", "DETAIL"), rows)
    return int(any(result == "failed" for _, result, _ in rows))

"""`fn revisions` and `fn rollback`."""

from fissile.base.errors import UserError
from fissile.cli.common import versioning, writing
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.client.api import view
from fissile.model.kinds import FUNCTION, FUNCTION_ALIAS
from fissile.model.resources.alias import ENV_DRIFT
from fissile.model.resources.function import Function

commands = Commands(flags.FUNCTION_NAMESPACE)


@commands.add("revisions", "List the Revisions that have loaded, oldest first, with what changed in each.", flags.NAME)
def list_revisions(call: Invocation) -> None:
    from fissile.client import releases, rollbacks
    from fissile.client.inspect import changes

    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"]))
    history, versions = rollbacks.history(call.api, function), releases.versions_of(call.api, function)
    rows = (
        (
            one.metadata.name,
            one.metadata.creation_timestamp,
            one.metadata.name == rollbacks.served(function),
            ",".join(name for name, version in versions.items() if version.revision == one.metadata.name),
            ", ".join(changes.between(before.spec if before else None, one.spec)),
        )
        for before, one in zip([None, *history], history, strict=False)
    )
    output.table(("NAME", "CREATED", "SERVING", "VERSIONS", "CHANGED"), rows)


@commands.add(
    "rollback",
    "Serve an earlier Revision, until new code is deployed. Later edits of settings apply to it.\n"
    "With --alias, move that alias back instead: out of a split, or else to the version that it had before.",
    flags.NAME,
    Flag("to", "The Revision or the version. Otherwise the one before the one that serves"),
    versioning.ALIAS,
    Flag("detach", "Take the alias out of its spec folder's hands, whose next apply would undo this", values.switch),
    Flag("cancel", "End a rollback, and serve the Function's present spec and code again", values.switch),
    flags.WAIT[0],
    versioning.WAIT[1],
    example="fissile fn rollback --name hi\nfissile fn rollback --name shop --alias prod",
)
def roll_back(call: Invocation) -> None:
    from fissile.client import rollbacks

    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"]))
    if call["cancel"] and call["to"]:
        raise UserError("Give --to or --cancel, not both.")
    if call["alias"]:
        _roll_back_alias(call, function)
        return
    chosen = None if call["cancel"] else rollbacks.choose(call.api, function, call["to"] or "")
    rollbacks.request(call.api, function, chosen)
    writing.wait_for_function(call, call["name"])
    writing.wait_for_release(call, call["name"])


def _roll_back_alias(call: Invocation, function: Function) -> None:
    from fissile.client import manifests, releases, rollbacks

    if call["cancel"]:
        raise UserError("An alias has no rollback to cancel.", "Move it with `fissile alias update`.")
    alias = releases.get_alias(call.api, call.namespace, call["alias"], call["name"])
    if manifests.SPEC_UID in alias.metadata.annotations and not call["detach"]:
        hint = "Change the spec file, or pass --detach."
        raise UserError(f"Alias {alias.alias!r} is in a spec folder, whose next apply would undo this.", hint)
    rollbacks.move_alias(call.api, function, alias, call["to"] or "", detach=True)
    versioning.wait_for_alias(call, alias.metadata.name)
    drift = view(FUNCTION_ALIAS, call.api.get(FUNCTION_ALIAS, *alias.key)).status.condition(ENV_DRIFT)
    if call["wait"] and drift and drift.status == "True":
        output.warn(drift.message)

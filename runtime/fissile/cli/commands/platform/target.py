"""`fissile target`."""

import os

from fissile.base.errors import UserError
from fissile.cli.framework import output
from fissile.cli.framework.command import Argument, Commands, Invocation
from fissile.client import target as targets
from fissile.settings.home import Home

commands = Commands()


@commands.add(
    "",
    "Show which node or cluster commands work on, or choose for all later commands.",
    Argument(
        "choice",
        "`node` for the node on this machine, `cluster` for the current kube context, or `auto` to choose neither",
        default="",
    ),
    example="fissile target\nfissile target cluster",
)
def target(call: Invocation) -> None:
    if choice := call["choice"]:
        if choice not in targets.CHOICES:
            raise UserError(f"{choice!r} is not a target.", "Give node, cluster or auto.")
        if os.environ.get("FISSILE_URL") or "kube-context" in call:
            raise UserError("FISSILE_URL and --kube-context outrank this choice.", "Leave both out, and run it again.")
        targets.choose(Home.default(), choice)
    try:
        output.line(targets.resolve(call["kube-context"]).description)
    except targets.NoTarget as error:
        if not choice:
            raise
        output.warn(str(error))

"""`fn revisions` and `fn rollback`."""

from fissile.base.errors import UserError
from fissile.cli.common import writing
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.client.api import view
from fissile.model import names, rollback
from fissile.model.kinds import FUNCTION, PACKAGE, REVISION
from fissile.model.resources.function import Function
from fissile.model.resources.revision import Revision

commands = Commands(flags.FUNCTION_NAMESPACE)


@commands.add("revisions", "List the Revisions that have loaded, oldest first.", flags.NAME)
def list_revisions(call: Invocation) -> None:
    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"]))
    served, history = _served(function), [one.metadata for one in _history(call, function)]
    rows = ((one.name, one.creation_timestamp, one.name == served) for one in history)
    output.table(("NAME", "CREATED", "SERVING"), rows)


@commands.add(
    "rollback",
    "Serve an earlier Revision, until new code is deployed. Later edits of settings apply to it.",
    flags.NAME,
    Flag("to", "The Revision, from `fn revisions`. Otherwise the one before the one that serves"),
    Flag("cancel", "End a rollback, and serve the Function's present spec and code again", values.switch),
    *flags.WAIT,
    example="fissile fn rollback --name hi",
)
def roll_back(call: Invocation) -> None:
    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"]))
    if call["cancel"] and call["to"]:
        raise UserError("Give --to or --cancel, not both.")
    chosen = None if call["cancel"] else _chosen(call, function)
    package = call.api.read(PACKAGE, call.namespace, function.spec.package.ref.name)
    asked = rollback.request(function, package, None if chosen == function.status.latest_revision else chosen)
    call.api.patch(FUNCTION, *function.key, {"metadata": {"annotations": {names.PINNED_REVISION: asked}}})
    writing.wait_for_function(call, call["name"])


def _chosen(call: Invocation, function: Function) -> str:
    kept = [one.metadata.name for one in _history(call, function)]
    served = _served(function)
    earlier = kept[: kept.index(served)] if served in kept else kept
    if call["to"] and call["to"] not in kept:
        raise UserError(
            f"Function {call['name']!r} has no Revision {call['to']!r}. It has: {', '.join(kept) or 'none'}."
        )
    if not call["to"] and not earlier:
        raise UserError(f"Function {call['name']!r} has no earlier Revision.", "See `fissile fn revisions`.")
    return str(call["to"] or earlier[-1])


def _served(function: Function) -> str:
    """Edits during a rollback make Revisions that have no place of their own in the history."""
    return function.status.rollback.to or function.status.serving_revision


def _history(call: Invocation, function: Function) -> list[Revision]:
    raws = call.api.list(REVISION, call.namespace, {names.FUNCTION_UID: function.metadata.uid})
    return sorted((one for raw in raws if (one := view(REVISION, raw)).sequence), key=lambda one: one.sequence)

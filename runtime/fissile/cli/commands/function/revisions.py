"""`fn revisions` and `fn rollback`."""

from fissile.cli import flags, output
from fissile.cli.grammar import Commands, Flag
from fissile.cli.invocation import Invocation
from fissile.client.api import view
from fissile.model import names
from fissile.model.errors import UserError
from fissile.model.kinds import FUNCTION, REVISION
from fissile.model.resources.function import Function
from fissile.model.resources.revision import Revision

commands = Commands()


@commands.add("revisions", "List the Revisions that have loaded, oldest first.", flags.NAME, flags.FUNCTION_NAMESPACE)
def list_revisions(call: Invocation) -> None:
    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"]))
    rows = (
        (one.metadata.name, one.metadata.creation_timestamp, one.metadata.name == function.status.serving_revision)
        for one in _history(call, function)
    )
    output.table(("NAME", "CREATED", "SERVING"), rows)


@commands.add(
    "rollback",
    "Serve an earlier Revision, until the Function's spec or code next changes.",
    flags.NAME,
    Flag("to", "The Revision, from `fn revisions`. Otherwise the one before the one that serves"),
    *flags.WAIT,
    flags.FUNCTION_NAMESPACE,
    example="fissile fn rollback --name hi",
)
def rollback(call: Invocation) -> None:
    from fissile.cli import writing

    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"]))
    kept = [one.metadata.name for one in _history(call, function)]
    serving, latest = function.status.serving_revision, function.status.latest_revision
    earlier = kept[: kept.index(serving)] if serving in kept else kept
    if call["to"] and call["to"] not in kept:
        raise UserError(
            f"Function {call['name']!r} has no Revision {call['to']!r}. It has: {', '.join(kept) or 'none'}."
        )
    if not call["to"] and not earlier:
        raise UserError(f"Function {call['name']!r} has no earlier Revision. See `fissile fn revisions`.")
    chosen = call["to"] or earlier[-1]
    pin = {names.PINNED_REVISION: None if chosen == latest else names.pin(chosen, latest)}
    call.api.patch(FUNCTION, call.namespace, call["name"], {"metadata": {"annotations": pin}})
    writing.wait_for_function(call, call["name"])


def _history(call: Invocation, function: Function) -> list[Revision]:
    raws = call.api.list(REVISION, call.namespace, {names.FUNCTION_UID: function.metadata.uid})
    return sorted((one for raw in raws if (one := view(REVISION, raw)).sequence), key=lambda one: one.sequence)

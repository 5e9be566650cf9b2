"""`fn revisions` and `fn rollback`."""

from fissile.base.errors import UserError
from fissile.cli.common import versioning, writing
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.client.api import view
from fissile.model import names, rollback
from fissile.model.kinds import FUNCTION, FUNCTION_ALIAS, FUNCTION_VERSION, PACKAGE, REVISION
from fissile.model.releases import moved_to, rollback_target
from fissile.model.resources.alias import ENV_DRIFT
from fissile.model.resources.function import Function
from fissile.model.resources.revision import Revision
from fissile.model.resources.version import full_name

commands = Commands(flags.FUNCTION_NAMESPACE)


@commands.add("revisions", "List the Revisions that have loaded, oldest first, with what changed in each.", flags.NAME)
def list_revisions(call: Invocation) -> None:
    from fissile.client import releases
    from fissile.client.inspect import changes

    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"]))
    history, versions = _history(call, function), releases.versions_of(call.api, function)
    rows = (
        (
            one.metadata.name,
            one.metadata.creation_timestamp,
            one.metadata.name == _served(function),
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
    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"]))
    if call["cancel"] and call["to"]:
        raise UserError("Give --to or --cancel, not both.")
    if call["alias"]:
        _roll_back_alias(call, function)
        return
    chosen = None if call["cancel"] else _chosen(call, function)
    package = call.api.read(PACKAGE, call.namespace, function.spec.package.ref.name)
    asked = rollback.request(function, package, None if chosen == function.status.latest_revision else chosen)
    call.api.patch(FUNCTION, *function.key, {"metadata": {"annotations": {names.PINNED_REVISION: asked}}})
    writing.wait_for_function(call, call["name"])
    writing.wait_for_release(call, call["name"])


def _roll_back_alias(call: Invocation, function: Function) -> None:
    from fissile.client import manifests, releases

    if call["cancel"]:
        raise UserError("An alias has no rollback to cancel.", "Move it with `fissile alias update`.")
    alias = releases.get_alias(call.api, call.namespace, call["alias"], call["name"])
    if manifests.SPEC_UID in alias.metadata.annotations and not call["detach"]:
        hint = "Change the spec file, or pass --detach."
        raise UserError(f"Alias {alias.alias!r} is in a spec folder, whose next apply would undo this.", hint)
    if not (target := full_name(call["name"], call["to"] or "") or rollback_target(alias)):
        raise UserError(f"Alias {alias.alias!r} has had no earlier version.", "Name one with --to.")
    releases.get_version(call.api, function, target)
    change = {
        "metadata": {"annotations": dict.fromkeys((manifests.SPEC_NAME, manifests.SPEC_UID))},
        "spec": moved_to(target),
    }
    call.api.patch(FUNCTION_ALIAS, *alias.key, change)
    versioning.wait_for_alias(call, alias.metadata.name)
    drift = view(FUNCTION_ALIAS, call.api.get(FUNCTION_ALIAS, *alias.key)).status.condition(ENV_DRIFT)
    if call["wait"] and drift and drift.status == "True":
        output.warn(drift.message)


def _chosen(call: Invocation, function: Function) -> str:
    kept = [one.metadata.name for one in _history(call, function)]
    if version := call["to"] and call.api.read(FUNCTION_VERSION, call.namespace, full_name(call["name"], call["to"])):
        return str(version.revision)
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

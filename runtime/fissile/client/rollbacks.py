"""A function's Revisions, and going back: to an earlier Revision, or with an alias to an earlier version."""

from fissile.base.errors import UserError
from fissile.client import manifests, releases
from fissile.client.api import Api, view
from fissile.model import names, rollback
from fissile.model.kinds import FUNCTION, FUNCTION_ALIAS, FUNCTION_VERSION, PACKAGE, REVISION
from fissile.model.releases import moved_to, rollback_target
from fissile.model.resources.alias import FunctionAlias
from fissile.model.resources.function import Function
from fissile.model.resources.revision import Revision
from fissile.model.resources.version import full_name


def history(api: Api, function: Function) -> list[Revision]:
    """Those that have loaded, the oldest first."""
    raws = api.list(REVISION, function.key[0], {names.FUNCTION_UID: function.metadata.uid})
    return sorted((one for raw in raws if (one := view(REVISION, raw)).sequence), key=lambda one: one.sequence)


def served(function: Function) -> str:
    """Edits during a rollback make Revisions that have no place of their own in the history."""
    return function.status.rollback.to or function.status.serving_revision


def choose(api: Api, function: Function, to: str) -> str:
    """The Revision that `to` names, itself or as a version. With none, the one before the one that serves."""
    (namespace, name), kept = function.key, [one.metadata.name for one in history(api, function)]
    if to and (version := api.read(FUNCTION_VERSION, namespace, full_name(name, to))):
        return version.revision
    earlier = kept[: kept.index(served(function))] if served(function) in kept else kept
    if to and to not in kept:
        raise UserError(f"Function {name!r} has no Revision {to!r}. It has: {', '.join(kept) or 'none'}.")
    if not to and not earlier:
        raise UserError(f"Function {name!r} has no earlier Revision.", "See `fissile fn revisions`.")
    return to or earlier[-1]


def request(api: Api, function: Function, revision: str | None) -> None:
    """None ends a rollback. It does not wait."""
    package = api.read(PACKAGE, function.key[0], function.spec.package.ref.name)
    asked = rollback.request(function, package, None if revision == function.status.latest_revision else revision)
    api.patch(FUNCTION, *function.key, {"metadata": {"annotations": {names.PINNED_REVISION: asked}}})


def move_alias(api: Api, function: Function, alias: FunctionAlias, to: str, *, detach: bool = False) -> None:
    """Gives one version every call, or with no `to` the one that it had before. `detach` frees it of a spec folder."""
    if not (target := full_name(function.key[1], to) or rollback_target(alias)):
        raise UserError(f"Alias {alias.alias!r} has had no earlier version.", "Name one with --to.")
    releases.get_version(api, function, target)
    freed = {"metadata": {"annotations": dict.fromkeys((manifests.SPEC_NAME, manifests.SPEC_UID))}} if detach else {}
    api.patch(FUNCTION_ALIAS, *alias.key, {"spec": moved_to(target), **freed})

"""Carries a plan out. The server rehearses every write before it gets the first real one."""

from collections.abc import Sequence

from fissile.cli import output
from fissile.cli.specs import plan
from fissile.cli.specs.checks import key_of
from fissile.cli.specs.folder import Folder
from fissile.cli.specs.plan import Change
from fissile.client import apply, archives, packages, waiter
from fissile.client.api import Api, ApiError, view
from fissile.model import kinds, names
from fissile.model.errors import UserError
from fissile.model.resources.fields import Json

DELETE_SECONDS = 60


def rehearse(api: Api, folder: Folder, changes: Sequence[Change]) -> None:
    for change in changes:
        if change.document is None or change.action == "replace":
            continue
        kind = apply.kind_of(change.raw)
        try:
            if change.live is None:
                api.create(kind, change.raw, dry_run=True)
            else:
                api.replace(kind, _laid_over(change.live, change.raw), dry_run=True)
        except ApiError as error:
            if error.reason != "Conflict":  # a controller wrote its status meanwhile
                folder.problem(change.document, "", str(error))
    folder.raise_problems()


def carry_out(api: Api, changes: Sequence[Change]) -> None:
    for change in changes:
        for side, code in change.uploads.items():
            change.raw["spec"][side] = archives.store(api, change.raw["metadata"]["namespace"], code)
    new_code: set[tuple[str, str]] = set()
    for change in changes:
        kind, (_, namespace, name) = apply.kind_of(change.raw), key_of(change.raw)
        if change.action in ("delete", "replace"):
            api.delete(kind, namespace, name)
            waiter.wait_until_gone(api, kind, namespace, name, DELETE_SECONDS)
        if change.action != "delete":
            _write(api, change, new_code)
        output.say(f"{change.title} {change.action}d")


def wait_until_live(api: Api, folder: Folder, timeout: float) -> None:
    """Goes on past one that fails, to tell of them all."""
    failures: dict[str, None] = {}
    for document in folder.resources:
        kind, (_, namespace, name) = apply.kind_of(document.raw), key_of(document.raw)
        try:
            if kind is kinds.PACKAGE:
                waiter.wait_for_build(api, namespace, name, timeout, output.say)
            elif kind is kinds.FUNCTION:
                waiter.wait_for_function(api, namespace, name, timeout, output.say)
            elif kind is kinds.HTTP_TRIGGER and not failures:
                waiter.wait_until_ready(api, kind, namespace, name, timeout, output.say)
        except waiter.TimedOut:
            raise
        except UserError as error:
            failures[str(error)] = None
    if failures:
        raise UserError("\n".join(failures))


def _write(api: Api, change: Change, new_code: set[tuple[str, str]]) -> None:
    kind, raw, (_, namespace, name) = apply.kind_of(change.raw), change.raw, key_of(change.raw)
    changed = change.live is None or plan.essence(change.live)["spec"] != plan.essence(raw)["spec"]
    if kind is kinds.FUNCTION and (package := view(kinds.FUNCTION, raw).spec.package.ref.name):
        changed |= (namespace, package) in new_code
        version = api.get(kinds.PACKAGE, namespace, package)["metadata"]["resourceVersion"]
        raw["spec"]["package"]["packageref"]["resourceversion"] = version
    if change.live is None or change.action == "replace":
        api.create(kind, raw)
        return
    written = api.update(
        kind, namespace, name, lambda live: live.update(_laid_over(live, raw, keep_rollback=not changed))
    )
    if kind is kinds.PACKAGE:
        new_code.update([(namespace, name)] if changed else [])
        spec, failed = view(kinds.PACKAGE, raw).spec, view(kinds.PACKAGE, change.live).status.build_status == "failed"
        if not spec.source.empty and (failed or (changed and spec.deployment.empty)):
            packages.ensure_build(api, written)


def _laid_over(live: Json, wanted: Json, *, keep_rollback: bool = False) -> Json:
    """The live object with the folder's spec, labels and annotations. Its finalizers and status stay."""
    annotations = dict(wanted["metadata"]["annotations"])
    if keep_rollback and (pin := (live["metadata"].get("annotations") or {}).get(names.PINNED_REVISION)):
        annotations[names.PINNED_REVISION] = pin
    metadata = {**live["metadata"], "labels": wanted["metadata"].get("labels", {}), "annotations": annotations}
    return {**live, "metadata": metadata, "spec": wanted["spec"]}

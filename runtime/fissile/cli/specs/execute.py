"""Executes a plan. Every write is sent as a dry run before the first real one."""

import copy
from collections.abc import Sequence
from functools import partial

from fissile.base.errors import UserError
from fissile.cli.framework import output
from fissile.cli.specs import data, plan
from fissile.cli.specs.folder import Folder, key_of
from fissile.cli.specs.plan import Change
from fissile.client import releases
from fissile.client.api import Api, view
from fissile.client.deploy import apply, packages, weights
from fissile.client.inspect import waiter
from fissile.client.packaging import archives
from fissile.kube.errors import ApiError
from fissile.model import kinds, names
from fissile.model.schema.fields import Json

DELETE_SECONDS = 60


def dry_run(api: Api, folder: Folder, changes: Sequence[Change]) -> None:
    for change in changes:
        if change.document is None or change.action == "replace":
            continue
        kind = apply.kind_of(change.raw)
        try:
            if change.live is None:
                api.create(kind, change.raw, dry_run=True)
            else:
                api.update(kind, *key_of(change.raw)[1:], partial(_overwrite, change), dry_run=True)
        except ApiError as error:
            folder.error(change.document, "", str(error))
    folder.raise_errors()


def run(api: Api, changes: Sequence[Change]) -> None:
    for change in changes:
        for side, code in change.uploads.items():
            change.raw["spec"][side] = archives.store(api, change.raw["metadata"]["namespace"], code)
    for change in changes:
        kind, (_, namespace, name) = apply.kind_of(change.raw), key_of(change.raw)
        if change.action in ("delete", "replace"):
            api.delete(kind, namespace, name)
            waiter.wait_until_gone(api, kind, namespace, name, DELETE_SECONDS)
        if change.action != "delete":
            _write(api, change)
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
                releases.wait_for_release(api, namespace, name, timeout, output.say)
            elif kind is kinds.FUNCTION_ALIAS and not failures:
                releases.wait_for_alias(api, namespace, name, timeout, output.say)
            elif kind is kinds.HTTP_TRIGGER and not failures:
                waiter.wait_until_ready(api, kind, namespace, name, timeout, output.say)
        except waiter.TimedOut:
            raise
        except UserError as error:
            failures[str(error)] = None
    if failures:
        raise UserError("\n".join(failures))


def _write(api: Api, change: Change) -> None:
    kind, raw, (_, namespace, name) = apply.kind_of(change.raw), change.raw, key_of(change.raw)
    if kind is kinds.FUNCTION and (package := view(kinds.FUNCTION, raw).spec.package.ref.name):
        version = api.get(kinds.PACKAGE, namespace, package)["metadata"]["resourceVersion"]
        raw["spec"]["package"]["packageref"]["resourceversion"] = version
    if change.live is None or change.action == "replace":
        api.create(kind, raw)
        return
    written = api.update(kind, namespace, name, partial(_overwrite, change))
    if kind is kinds.PACKAGE:
        changed = plan.managed_fields(change.live)["spec"] != plan.managed_fields(raw)["spec"]
        spec, failed = view(kinds.PACKAGE, raw).spec, view(kinds.PACKAGE, change.live).status.build_status == "failed"
        if not spec.source.empty and (failed or (changed and spec.deployment.empty)):
            packages.ensure_build(api, written)


def _overwrite(change: Change, live: Json) -> None:
    """Gives the live object the folder's content, labels and annotations. Its finalizers and status stay."""
    wanted = copy.deepcopy(change.raw)
    if change.keeps_weights:
        weights.keep(wanted, live)
    annotations = wanted["metadata"]["annotations"]
    if request := (live["metadata"].get("annotations") or {}).get(names.PINNED_REVISION):
        annotations[names.PINNED_REVISION] = request  # the executor may not have seen it yet
    live["metadata"] |= {"labels": wanted["metadata"].get("labels", {}), "annotations": annotations}
    for field in ("spec", *data.FIELDS):
        live.pop(field, None)
        live |= {field: wanted[field]} if field in wanted else {}

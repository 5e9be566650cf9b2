"""Plans the changes that make a target match a spec folder. Planning writes nothing."""

import base64
import copy
import difflib
import hashlib
import json
from collections.abc import Collection, Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from fissile.base.errors import UserError
from fissile.cli.framework.output import as_yaml
from fissile.cli.specs import checks, data
from fissile.cli.specs.folder import Folder, Key, key_of
from fissile.client import manifests
from fissile.client.api import Api, view
from fissile.client.deploy import apply, packages, weights
from fissile.client.deploy.documents import Document
from fissile.client.manifests import SPEC_NAME, SPEC_UID
from fissile.client.packaging import archives
from fissile.client.packaging.packing import Packed
from fissile.kube.errors import Forbidden
from fissile.model import kinds, names, validation
from fissile.model.builtins import language_of
from fissile.model.schema.fields import Json

Live = Mapping[Key, Json]


@dataclass
class Change:
    """One planned write."""

    action: Literal["create", "update", "replace", "delete"]
    raw: Json  # as it should be; for a deletion, as it is
    live: Json | None = None
    document: Document | None = None
    uploads: dict[str, Packed] = field(default_factory=dict)  # by field of a Package's spec
    keeps_weights: bool = False  # a canary's, which may move before this is written

    @property
    def title(self) -> str:
        kind, namespace, name = key_of(self.raw)
        return f"{kind} {namespace}/{name}"


def read_live(api: Api, folder: Folder, namespaces: Collection[str]) -> Live:
    """Of Secrets and ConfigMaps, only those that the folder owns or lists."""
    listed = [key_of(document.raw) for document in folder.resources]
    found = [
        raw for kind in kinds.SPEC_KINDS if kind not in data.KINDS for raw in apply.list_visible(api, kind, namespaces)
    ]
    for kind in data.KINDS:
        with suppress(Forbidden):  # a folder that has none needs no permission to list them
            found += apply.list_visible(api, kind, namespaces, data.owner_label(folder.uid))
        known = set(map(key_of, found))
        found += filter(None, (api.find(kind, *key[1:]) for key in listed if key[0] == kind.name and key not in known))
    return {key_of(raw): raw for raw in found}


def owner_of(raw: Json) -> str | None:
    return (raw["metadata"].get("annotations") or {}).get(SPEC_UID)


def is_auto_created(raw: Json) -> bool:
    """An Environment just as `--env python` made it, for want of one. Most folders declare one of that name."""
    kind, _, name = key_of(raw)
    return kind == kinds.ENVIRONMENT.name and not owner_of(raw) and raw["spec"] == manifests.builtin_environment(name)


def is_in_place(raw: Json, live: Json | None) -> bool:
    """A Secret or ConfigMap that no folder owns, and that has what the file has. It is left as it is."""
    return bool(live and data.is_data(raw) and not owner_of(live) and data.content(live) == data.content(raw))


def pack_all(folder: Folder) -> dict[str, Packed]:
    packed = {}
    for upload in folder.uploads:
        try:
            packed[upload.raw["name"]] = folder.pack(upload)
        except UserError as error:
            folder.error(upload, "project" if upload.raw.get("project") else "include", str(error))
    folder.notes += [code.note for code in packed.values() if code.note]
    return packed


def check_against(
    folder: Folder, api: Api, live: Live, *, allow_conflicts: bool, deleting_in: Container[str] = ()
) -> None:
    declared = folder.keys
    staying = (
        raw
        for key, raw in live.items()
        if key not in declared and not (key[1] in deleting_in and owner_of(raw) == folder.uid)
    )
    other_routes = [view(kinds.HTTP_TRIGGER, raw) for raw in staying if raw["kind"] == kinds.HTTP_TRIGGER.name]
    for document in folder.resources:
        kind, namespace, name = key = key_of(document.raw)
        if key in live and is_auto_created(live[key]):
            folder.warn(document, "", f"this takes the place of the built-in Environment {name!r}.")
        elif is_in_place(document.raw, live.get(key)):
            continue
        elif key in live and owner_of(live[key]) != folder.uid and not allow_conflicts:
            taken = f"{kind} {name!r} is in namespace {namespace!r} already, and not from this folder."
            folder.error(document, "metadata.name", f"{taken} Rename it, or take it over with --allowconflicts.")
        if kind == kinds.HTTP_TRIGGER.name:
            if conflict := apply.route_conflict(view(kinds.HTTP_TRIGGER, document.raw), other_routes):
                folder.error(document, "spec", conflict)
        elif kind == kinds.FUNCTION.name:
            _warn_of_missing(folder, document, api, {*declared, *live})


def builtins_needed(folder: Folder) -> set[tuple[str, str]]:
    """The namespace and name of each built-in Environment that the folder uses and does not declare."""
    used = {
        (key_of(one.raw)[1], one.raw.get("spec", {}).get("environment", {}).get("name")) for one in folder.resources
    }
    declared = {key[1:] for key in folder.keys if key[0] == kinds.ENVIRONMENT.name}
    return {(namespace, name) for namespace, name in used - declared if language_of(name or "")}


def changes(
    folder: Folder, api: Api, live: Live, packed: Mapping[str, Packed], *, take_over: bool = False
) -> list[Change]:
    found: list[Change] = []
    canaries = [raw for key, raw in live.items() if key[0] == kinds.CANARY.name]
    new_code: set[tuple[str, str]] = set()
    for document in folder.resources:
        kind, raw = apply.kind_of(document.raw), copy.deepcopy(document.raw)
        namespace, old = raw["metadata"]["namespace"], live.get(key_of(raw))
        owner = {SPEC_NAME: folder.configs[0].raw["name"], SPEC_UID: folder.uid}
        raw["metadata"]["annotations"] = raw["metadata"].get("annotations", {}) | owner
        if is_in_place(raw, old) and not take_over:
            continue
        if kind in data.KINDS:
            raw = data.as_written(raw, folder.uid)
        keeps_weights = kind is kinds.HTTP_TRIGGER and _reconcile_weights(folder, raw, old, canaries)
        uploads = {side: packed[name] for side, name in checks.uploads_of(raw)} if kind is kinds.PACKAGE else {}
        for side, code in uploads.items():
            raw["spec"][side] = archives.store(api, namespace, code, dry_run=True)
        failed = False
        if old and kind is kinds.PACKAGE:
            failed = view(kinds.PACKAGE, old).status.build_status == "failed"
            _keep_unnamed(raw, old, uploads)
            _keep_build(raw, old)
            if managed_fields(raw)["spec"] != managed_fields(old)["spec"]:
                new_code.add(key_of(raw)[1:])
        follows = kind is kinds.FUNCTION and (namespace, view(kinds.FUNCTION, raw).spec.package.ref.name) in new_code
        if old and is_auto_created(old) and old["spec"]["version"] != raw["spec"]["version"]:
            found.append(Change("replace", raw, old, document))  # no update may change the version
        elif old is None or failed or follows or managed_fields(raw) != managed_fields(old):
            found.append(Change("update" if old else "create", raw, old, document, uploads, keeps_weights))
    return found


def deletions(folder: Folder, live: Live, to_delete: set[Key], rewritten: Iterable[Json] = ()) -> list[Change]:
    """Triggers first. An object stays for as long as one that stays depends on it."""
    after = {**live, **{key_of(raw): raw for raw in rewritten}}
    users_first = [kind.name for kind in reversed(kinds.SPEC_KINDS)]
    for key in sorted(after, key=lambda key: users_first.index(key[0])):
        kind = apply.kind_of(after[key])
        # Only a kind with dependencies is parsed, so that someone else's malformed route or timer stops nothing.
        if key not in to_delete and kind.dependencies:
            needs = {(used, key[1], name) for used, name in kind.dependencies(view(kind, after[key]))}
            folder.warnings += [
                f"{used} {space}/{name} stays, as {kind.name} {key[2]!r} uses it."
                for used, space, name in needs & to_delete
            ]
            to_delete = to_delete - needs
    return [
        Change("delete", live[key], live[key])
        for key in sorted(to_delete, key=lambda key: (users_first.index(key[0]), key))
    ]


def managed_fields(raw: Json) -> Json:
    """What a folder decides about an object."""
    if data.is_data(raw):
        body = data.content(raw)
    else:
        spec = validation.as_stored(apply.kind_of(raw), copy.deepcopy(raw))["spec"]
        if raw["kind"] == kinds.FUNCTION.name:
            spec["package"].get("packageref", {}).pop("resourceversion", None)
        body = {"spec": _without_empty(spec)}
    annotations = dict(raw["metadata"].get("annotations") or {})
    annotations.pop(names.PINNED_REVISION, None)
    return {"labels": raw["metadata"].get("labels") or {}, "annotations": annotations, **body}


def diff(change: Change) -> str:
    def lines(raw: Json | None) -> list[str]:
        if raw and raw["kind"] == kinds.SECRET.name:
            raw = data.hidden(raw, change.live)
        shown = _without_empty(managed_fields(raw)) if raw else {}
        for archive in (shown.get("spec", {}).get(side, {}) for side in ("source", "deployment")):
            if "literal" in archive:
                code = base64.b64decode(archive["literal"])
                archive["literal"] = f"{len(code)} bytes with SHA-256 {hashlib.sha256(code).hexdigest()[:16]}"
        return as_yaml(json.loads(json.dumps(shown, sort_keys=True))).splitlines() if raw else []

    body = [] if change.action == "delete" else list(difflib.unified_diff(lines(change.live), lines(change.raw), n=2))
    rows = ["  ..." if row.startswith("@@") else f"{row[0]} {row[1:]}" for row in body[3:]]
    if change.action == "update" and not rows:
        why = {kinds.PACKAGE.name: "to build again", kinds.SECRET.name: "an annotation"}
        rows = [f"  ({why.get(change.raw['kind'], 'to run its new code')})"]
    return "\n".join([f"{change.action} {change.title}", *(f"  {row}" for row in rows)])


def _reconcile_weights(folder: Folder, raw: Json, live: Json | None, canaries: Iterable[Json]) -> bool:
    """Whether the route keeps those that it has."""
    weights.record(raw)
    if not (live and weights.belong_to_canary(raw, live, canaries)):
        return False
    in_file = view(kinds.HTTP_TRIGGER, raw).spec.function_ref.weights
    if (kept := view(kinds.HTTP_TRIGGER, live).spec.function_ref.weights) != in_file:
        shares = ", ".join(f"{name}: {weight}" for name, weight in sorted(kept.items()))
        folder.notes.append(f"HTTPTrigger {'/'.join(key_of(raw)[1:])} keeps its canary's weights ({shares})")
    weights.keep(raw, live)
    return True


def _keep_unnamed(raw: Json, live: Json, sides: Iterable[str]) -> None:
    """The same code is no change where it was stored without its file's name."""
    for side in sides:
        unnamed = {key: value for key, value in raw["spec"][side].items() if key != "filename"}
        if _without_empty(live["spec"].get(side) or {}) == unnamed:
            raw["spec"][side] = unnamed


def _keep_build(raw: Json, live: Json) -> None:
    """The builder writes its result into the spec. That stays for as long as what it was built from does."""
    new, old = view(kinds.PACKAGE, raw).spec, view(kinds.PACKAGE, live).spec
    if new.deployment.empty and not old.deployment.empty and packages.build_inputs(new) == packages.build_inputs(old):
        raw["spec"]["deployment"] = live["spec"]["deployment"]


def _warn_of_missing(folder: Folder, document: Document, api: Api, known: set[Key]) -> None:
    spec, namespace = view(kinds.FUNCTION, document.raw).spec, document.raw["metadata"]["namespace"]
    environment = spec.environment.name
    if environment and not language_of(environment) and (kinds.ENVIRONMENT.name, namespace, environment) not in known:
        folder.warn(document, "spec.environment", f"there is no Environment {environment!r} yet.")
    for kind, references in ((kinds.SECRET, spec.secrets), (kinds.CONFIG_MAP, spec.configmaps)):
        named = [(kind.plural, reference.name) for reference in references]
        whole = (ref for source in spec.env_from for name, ref in source.refs if name == kind.name)
        for path, name in (*named, *(("envFrom", ref.name) for ref in whole if not ref.optional)):
            with suppress(Forbidden):
                if (kind.name, namespace, name) not in known and not api.find(kind, namespace, name):
                    folder.warn(document, f"spec.{path}", f"there is no {kind.name} {name!r} yet.")


_ON_WHEN_PRESENT = ("corsConfig", "state", "streaming", "tool", "versioning")


def _without_empty(value: Json) -> Json:
    """An empty object means the same as none, outside lists such as a pod's volumes."""
    inner = {key: _without_empty(item) if isinstance(item, dict) else item for key, item in value.items()}
    return {key: item for key, item in inner.items() if item != {} or key in _ON_WHEN_PRESENT}

"""Validates a spec folder's documents, alone and together."""

from collections.abc import Iterator
from typing import Any

from fissile.cli.specs.folder import Folder, key_of, nearest
from fissile.client.api import view
from fissile.client.deploy import apply
from fissile.client.deploy.documents import Document
from fissile.model import kinds, validation
from fissile.model.schema.fields import Json
from fissile.model.schema.shapes import shape_of

ARCHIVE_SCHEME = "archive://"


def place_and_check(folder: Folder, namespace: str, *, force: bool = False, closed: bool = True) -> None:
    """Gives each resource its namespace. What is wrong goes to `folder.errors` and `folder.warnings`.

    In a `closed` folder, what a Function or trigger refers to must be in the folder too.
    """
    folder.errors += folder.unapplied
    for document in folder.resources:
        _place_and_check(folder, document, namespace, force)
    declared: dict[object, Document] = {}
    for document in (*folder.uploads, *folder.resources):
        identity = key_of(document.raw) if "metadata" in document.raw else document.raw["name"]
        if (first := declared.setdefault(identity, document)) is not document:
            folder.error(document, "", f"this {document.kind} is also at {first.place()}. Keep one.")
    # A reference to something that could not be read would only repeat that error.
    if not folder.errors:
        _check_archives(folder)
        _check_references(folder, closed)


def uploads_of(package: Json) -> Iterator[tuple[str, str]]:
    """The fields of a Package's spec that name an upload rule, each with that name."""
    for side in ("source", "deployment"):
        if (url := package["spec"].get(side, {}).get("url", "")).startswith(ARCHIVE_SCHEME):
            yield side, url.removeprefix(ARCHIVE_SCHEME)


def of_kind(folder: Folder, wanted: kinds.Kind[Any]) -> list[Document]:
    return [document for document in folder.resources if document.raw["kind"] == wanted.name]


def _place_and_check(folder: Folder, document: Document, namespace: str, force: bool) -> None:
    kind = apply.kind_of(document.raw)
    document.raw = apply.in_namespace(document.raw, namespace, force=force)
    raw = document.raw
    violations = validation.schema_violations(kind, raw) or validation.admission_violations(kind, raw)
    for violation in violations:
        folder.error(document, *violation)
    unsupported = dict(validation.unsupported_fields(kind, raw))
    for path, _ in validation.unknown_fields(kind, raw):
        if path in unsupported:
            folder.error(document, path, unsupported[path])
        else:
            folder.warn(document, path, f"is kept, but is not a known field and has no effect.{_meant(kind, path)}")
    if not violations and kind.check and (error := kind.check(view(kind, raw))):
        folder.error(document, "spec", error.message)


def _meant(kind: kinds.Kind[Any], path: str) -> str:
    shape = shape_of(kind)
    for step in path.split("."):
        if (inner := shape.fields.get(step.partition("[")[0])) is None:
            return nearest(step, shape.fields)
        shape = inner.each or inner
    return ""


def _check_archives(folder: Folder) -> None:
    rules, used = {upload.raw["name"]: upload for upload in folder.uploads}, set()
    for package in of_kind(folder, kinds.PACKAGE):
        if not package.raw["spec"]["environment"].get("name"):
            folder.error(package, "spec.environment.name", "is missing. Name the Environment.")
        for side, name in uploads_of(package.raw):
            used.add(name)
            if name not in rules:
                folder.error(package, f"spec.{side}.url", f"there is no ArchiveUploadSpec {name!r}. Add one.")
    for name, upload in rules.items():
        if name not in used:
            folder.error(upload, "name", f"no Package has the url {ARCHIVE_SCHEME}{name}. Use it or remove it.")
        elif bool(upload.raw.get("include")) == bool(upload.raw.get("project")):
            folder.error(upload, "include", "give either this list of globs, or `project` with a folder.")


def _check_references(folder: Folder, closed: bool) -> None:
    declared, used = folder.keys, set()
    for document in folder.resources:
        kind = apply.kind_of(document.raw)
        for reference in kind.references(view(kind, document.raw)) if kind.references else ():
            used.add(key := (reference.kind, key_of(document.raw)[1], reference.name))
            if closed and key not in declared:
                missing = f"the specs have no {key[0]} {key[2]!r} in namespace {key[1]!r}. Add it."
                folder.error(document, reference.path, missing)
    for package in of_kind(folder, kinds.PACKAGE):
        if key_of(package.raw) not in used:
            folder.warn(package, "", f"no Function uses Package {key_of(package.raw)[2]!r}.")
    routes = [(document, view(kinds.HTTP_TRIGGER, document.raw)) for document in of_kind(folder, kinds.HTTP_TRIGGER)]
    for index, (document, route) in enumerate(routes):
        if conflict := apply.route_conflict(route, (other for _, other in routes[:index])):
            folder.error(document, "spec", conflict)

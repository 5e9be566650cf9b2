"""Whether a folder's documents are valid, alone and together."""

from collections.abc import Callable, Iterator
from typing import Any

from fissile.cli.specs import data
from fissile.cli.specs.folder import Folder, nearest
from fissile.client import manifests
from fissile.client.api import view
from fissile.client.deploy import apply
from fissile.client.deploy.documents import Document
from fissile.model import kinds
from fissile.model.resources.trigger_checks import canary_problem, target_problem, timer_problem
from fissile.model.routes.checks import Problem, problem_with
from fissile.model.schema import validation
from fissile.model.schema.fields import Json
from fissile.model.schema.shapes import shape_of

ARCHIVE_SCHEME = "archive://"

Key = tuple[str, str, str]  # kind, namespace, name

# What the schema admits, and a service would then refuse.
_FLAWS: dict[kinds.Kind[Any], Callable[[Any], Problem | None]] = {
    kinds.HTTP_TRIGGER: lambda route: problem_with(route.spec),
    kinds.TIME_TRIGGER: lambda timer: timer_problem(timer.spec),
    kinds.WATCH_TRIGGER: lambda watch: target_problem(watch.spec.function_ref),
    kinds.CANARY: canary_problem,
}


def key_of(raw: Json) -> Key:
    return raw["kind"], raw["metadata"].get("namespace", ""), raw["metadata"]["name"]


def place_and_check(folder: Folder, namespace: str, *, force: bool = False, closed: bool = True) -> None:
    """Gives each resource its namespace. What is wrong goes to `folder.problems` and `folder.warnings`.

    In a `closed` folder, what a Function or trigger refers to must be in the folder too.
    """
    folder.problems += folder.unapplied
    for document in folder.resources:
        _place_and_check(folder, document, namespace, force)
    declared: dict[object, Document] = {}
    for document in (*folder.uploads, *folder.resources):
        identity = key_of(document.raw) if "metadata" in document.raw else document.raw["name"]
        if (first := declared.setdefault(identity, document)) is not document:
            folder.problem(document, "", f"this {document.kind} is also at {first.place()}. Keep one.")
    # A reference to something that could not be read would only repeat that problem.
    if not folder.problems:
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
        folder.problem(document, *violation)
    unsupported = dict(validation.unsupported_fields(kind, raw))
    for path, _ in validation.unknown_fields(kind, raw):
        if path in unsupported:
            folder.problem(document, path, unsupported[path])
        else:
            folder.warn(document, path, f"is kept, but is not a known field and has no effect.{_meant(kind, path)}")
    if not violations and kind in _FLAWS and (flaw := _FLAWS[kind](view(kind, raw))):
        folder.problem(document, "spec", flaw.message)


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
            folder.problem(package, "spec.environment.name", "is missing. Name the Environment.")
        for side, name in uploads_of(package.raw):
            used.add(name)
            if name not in rules:
                folder.problem(package, f"spec.{side}.url", f"there is no ArchiveUploadSpec {name!r}. Add one.")
    for name, upload in rules.items():
        if name not in used:
            folder.problem(upload, "name", f"no Package has the url {ARCHIVE_SCHEME}{name}. Use it or remove it.")
        elif bool(upload.raw.get("include")) == bool(upload.raw.get("project")):
            folder.problem(upload, "include", "give either this list of globs, or `project` with a folder.")


def _check_references(folder: Folder, closed: bool) -> None:
    declared, used = {key_of(document.raw) for document in folder.resources}, set()
    for document in folder.resources:
        for path, key in _references(document.raw):
            used.add(key)
            if closed and key not in declared:
                folder.problem(
                    document, path, f"the specs have no {key[0]} {key[2]!r} in namespace {key[1]!r}. Add it."
                )
    for package in of_kind(folder, kinds.PACKAGE):
        if key_of(package.raw) not in used:
            folder.warn(package, "", f"no Function uses Package {key_of(package.raw)[2]!r}.")
    routes = [(document, view(kinds.HTTP_TRIGGER, document.raw)) for document in of_kind(folder, kinds.HTTP_TRIGGER)]
    for index, (document, route) in enumerate(routes):
        if conflict := apply.route_conflict(route, (other for _, other in routes[:index])):
            folder.problem(document, "spec", conflict)


def _references(raw: Json) -> Iterator[tuple[str, Key]]:
    kind, namespace = apply.kind_of(raw), raw["metadata"]["namespace"]
    if data.is_data(raw):
        return
    spec = view(kind, raw).spec
    if kind is kinds.FUNCTION and spec.executor != "container":
        yield "spec.package.packageref", (kinds.PACKAGE.name, namespace, spec.package.ref.name)
    elif kind is kinds.CANARY:
        yield "spec.trigger", (kinds.HTTP_TRIGGER.name, namespace, spec.trigger)
    elif reference := getattr(spec, "function_ref", None):
        for name in manifests.functions_of(reference):
            yield "spec.functionref", (kinds.FUNCTION.name, namespace, name)

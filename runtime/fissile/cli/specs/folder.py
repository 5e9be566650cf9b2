"""Reads a spec folder into documents, errors and warnings. Nothing here contacts a target."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from fissile.base.errors import UserError
from fissile.base.text import read_ignore_rules
from fissile.cli.specs import data
from fissile.client.deploy.documents import Document, documents_in
from fissile.client.packaging import members, packing
from fissile.model import kinds, unsupported
from fissile.model.schema import conformance
from fissile.model.schema.fields import Json
from fissile.model.schema.shapes import Shape, shape_of

DEFAULT_FOLDER = Path("specs")
IGNORE_FILE = ".specignore"
CONFIG_FILE = "fission-deployment-config.yaml"
CONFIG, UPLOAD = "DeploymentConfig", "ArchiveUploadSpec"
MAX_FILES = 5000
MAX_ERRORS_SHOWN = 30

Key = tuple[str, str, str]  # kind, namespace, name

_TEXT = Shape("string")
_TEXTS, _TEXT_MAP = Shape("array", each=_TEXT), Shape("object", each=_TEXT)
_HEAD = {"apiVersion": _TEXT, "kind": _TEXT}
_OWN_SHAPES = {
    CONFIG: Shape("object", fields={**_HEAD, "name": _TEXT, "uid": _TEXT}, required=("name", "uid")),
    UPLOAD: Shape(
        "object",
        fields={**_HEAD, "name": _TEXT, "rootdir": _TEXT, "project": _TEXT, "include": _TEXTS, "exclude": _TEXTS},
        required=("name",),
    ),
}
_METADATA = Shape(
    "object",
    fields={"name": _TEXT, "namespace": _TEXT, "labels": _TEXT_MAP, "annotations": _TEXT_MAP},
    required=("name", "namespace"),
)
# A file that was exported from a cluster has these.
_SERVER_FIELDS = (
    "creationTimestamp",
    "resourceVersion",
    "uid",
    "generation",
    "selfLink",
    "managedFields",
    "finalizers",
)


@dataclass
class Folder:
    """A spec folder's documents, and the messages gathered about them."""

    path: Path
    configs: list[Document] = field(default_factory=list)
    uploads: list[Document] = field(default_factory=list)
    resources: list[Document] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # the places that were probably meant to hold a resource
    unapplied: list[str] = field(default_factory=list)  # errors only for a command that needs every resource

    def error(self, document: Document, path: str, message: str) -> None:
        self.errors.append(": ".join(filter(None, (document.place(path), path, message))))

    def warn(self, document: Document, path: str, message: str) -> None:
        self.warnings.append(": ".join(filter(None, (document.place(path), path, message))))

    def raise_errors(self) -> None:
        if len(self.errors) == 1:
            raise UserError(self.errors[0])
        if self.errors:
            more = ["..."] if len(self.errors) > MAX_ERRORS_SHOWN else []
            heading = f"{self.path} has {len(self.errors)} errors:"
            raise UserError("\n  ".join([heading, *self.errors[:MAX_ERRORS_SHOWN], *more]))

    @property
    def keys(self) -> set[Key]:
        return {key_of(document.raw) for document in self.resources}

    @property
    def uid(self) -> str:
        """What marks the live objects as this folder's."""
        uids = {config.raw["uid"] for config in self.configs}
        if len(uids) > 1:
            places = " and ".join(config.place("uid") for config in self.configs)
            raise UserError(f"{places} give different uids.", f"Keep one {CONFIG}.")
        if not any(uids):
            raise UserError(f"{self.path} has no {CONFIG} with a uid.", "Run `fissile spec init`.")
        return str(uids.pop())

    def select(self, upload: Document) -> members.Selection:
        rule, root = upload.raw, self._root(upload)
        secrets = {document.file for document in self.resources if document.raw["kind"] == kinds.SECRET.name}
        if rule.get("project"):
            return members.of_project(root / rule["project"], root, secrets)
        return members.of_globs(rule.get("include", []), root, rule.get("exclude", []), secrets)

    def pack(self, upload: Document) -> packing.Packed:
        project = upload.raw.get("project")
        is_folder = bool(project) and (self._root(upload) / str(project)).is_dir()
        return packing.pack(project or ", ".join(upload.raw.get("include", [])), self.select(upload), zipped=is_folder)

    def _root(self, upload: Document) -> Path:
        above = self.path.parent if self.path.name not in ("", "..") else self.path / ".."
        return above / str(upload.raw.get("rootdir", ""))


def key_of(raw: Json) -> Key:
    return raw["kind"], raw["metadata"].get("namespace", ""), raw["metadata"]["name"]


def files_in(path: Path, ignore_file: str | None = None) -> list[Path]:
    if not path.is_dir():
        raise UserError(f"There is no folder {str(path)!r}.", "Run `fissile spec init`, or pass --specdir.")
    if ignore_file not in (None, IGNORE_FILE) and not (path / str(ignore_file)).is_file():
        raise UserError(f"There is no ignore file {path / str(ignore_file)}.", "It is looked for in the spec folder.")
    ignored = read_ignore_rules([path / (ignore_file or IGNORE_FILE)])
    found = []
    for file in path.rglob("*"):
        # `._` files are the extended attributes that macOS writes beside a copy.
        wanted = file.suffix.lower() in (".yaml", ".yml") and not file.name.startswith("._")
        if wanted and file.is_file() and not ignored.match_file(file.relative_to(path)):
            found.append(file)
        if len(found) > MAX_FILES:
            raise UserError(f"{path} has over {MAX_FILES} YAML files.", f"Split it, or list some in {IGNORE_FILE}.")
    return sorted(found)


def read(path: Path, ignore_file: str | None = None) -> Folder:
    """Goes on past a bad file, so that one run tells of all of them."""
    folder = Folder(path)
    for file in files_in(path, ignore_file):
        try:
            if not file.stat().st_size:
                folder.warnings.append(f"{file} is empty.")
                folder.unread.append(str(file))
            for document in documents_in(file):
                _take(folder, document)
        except UserError as error:
            folder.errors.append(str(error))
    order = [kind.name for kind in kinds.SPEC_KINDS]
    folder.resources.sort(key=lambda document: order.index(document.raw["kind"]))
    return folder


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence to add to a message, or nothing."""
    spelled = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word[:100].lower(), spelled, n=1, cutoff=0.7)
    return f" Did you mean {spelled[near[0]]}?" if near else ""


def _take(folder: Folder, document: Document) -> None:
    names = {name.lower(): name for name in (*_OWN_SHAPES, *(kind.name for kind in kinds.SPEC_KINDS))}
    if document.kind == "List":
        for item in document.items():
            _take(folder, item)
    elif (name := names.get(document.kind.lower())) is None:
        near = "" if document.kind == "Deployment" else nearest(document.kind, names.values())
        _skip(folder, document, f" {cause}." if (cause := unsupported.of_kind(document.kind)) else near)
    elif name in _OWN_SHAPES:
        if _read_as(folder, document, _OWN_SHAPES[name], ()):
            (folder.configs if name == CONFIG else folder.uploads).append(document)
    else:
        kind = next(kind for kind in kinds.SPEC_KINDS if kind.name == name)
        body = {key: one for key, one in shape_of(kind).fields.items() if key in ("spec", *data.FIELDS)}
        required = ("metadata",) if kind in data.KINDS else ("metadata", "spec")
        shape = Shape("object", fields={**_HEAD, "metadata": _METADATA, **body}, required=required)
        if _read_as(folder, document, shape, ("status", "sops", *(f"metadata.{key}" for key in _SERVER_FIELDS))):
            document.raw |= {"apiVersion": kind.api_version, "kind": kind.name}
            folder.resources.append(document)
            if kind in data.KINDS:
                _check_values(folder, document)


def _skip(folder: Folder, document: Document, hint: str) -> None:
    """A resource that is not applied is an error. Other tools' settings, which have no metadata, are not."""
    if not document.kind:
        folder.unread.append(document.place())
    if document.kind != "Kustomization" and (document.kind or document.has("metadata")):
        what = f"a spec folder cannot apply the kind {document.kind[:60]!r}" if document.kind else "this has no kind"
        folder.unapplied.append(f"{document.place()}: {what}.{hint} To skip it, list its file in {IGNORE_FILE}.")
    else:
        folder.warn(document, "", "skipped, as it is no resource.")


def _check_values(folder: Folder, document: Document) -> None:
    """Each of these would be stored as some other value than was meant."""
    if document.has("sops"):
        folder.unapplied.append(f"{document.place()}: this is encrypted. Decrypt it, or list it in {IGNORE_FILE}.")
    for path in document.unquoted(data.FIELDS):
        folder.unapplied.append(f"{document.place(path)}: {path}: YAML does not read this as text. Put it in quotes.")


def _read_as(folder: Folder, document: Document, shape: Shape, harmless: tuple[str, ...]) -> bool:
    """Tells whether it is sound enough to name. Its spec is checked later, once it has a namespace."""
    document.read(shape)
    for prefix, part, known in (("", document.raw, shape), ("metadata.", document.raw.get("metadata"), _METADATA)):
        for key in sorted(part.keys() - known.fields.keys()) if isinstance(part, dict) else ():
            part.pop(key)  # type: ignore[union-attr]
            if prefix + key not in harmless:
                hint = nearest(key, known.fields)
                folder.warn(document, prefix + key, f"is not a known field, and is left out.{hint}")
    outline = replace(shape, fields=shape.fields | {"spec": Shape("object", partial=True)})
    violations = conformance.violations(outline, document.raw, None)
    for violation in violations:
        folder.error(document, *violation)
    return not violations

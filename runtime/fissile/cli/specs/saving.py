"""Writes objects as YAML for `--spec` and `--dry`."""

import copy
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from fissile.base.errors import UserError
from fissile.base.text import read_text
from fissile.cli.framework.output import as_yaml
from fissile.cli.specs import folder as folders
from fissile.client.deploy.apply import kind_of
from fissile.client.deploy.documents import Document
from fissile.model.kinds import Kind
from fissile.model.schema.fields import Json


def as_documents(objects: Iterable[Json]) -> str:
    return "".join(f"---\n{as_yaml(_tidy(raw))}" for raw in objects)


def save_new(objects: Sequence[Json]) -> str:
    """Gives the files' names. An upload rule, and a Function's own Package, go in the file of what follows them."""
    folder = _read()
    for raw in objects:
        metadata = raw.get("metadata")  # an upload rule has none
        if metadata and (twins := _named(folder, raw["kind"], metadata["name"], metadata["namespace"])):
            raise UserError(f"{twins[0].place()} has {raw['kind']} {metadata['name']!r} already.", "Edit it there.")
    written, held = [], []
    for raw in objects:
        held.append(raw)
        if raw is objects[-1] or raw["kind"] not in (folders.UPLOAD, "Package"):
            kind = kind_of(raw)
            file = folder.path / f"{kind.spec_file_prefix or kind.name.lower()}-{raw['metadata']['name']}.yaml"
            before = read_text(file).rstrip("\n") + "\n" if file.exists() else ""
            file.write_text(before + as_documents(held), encoding="utf-8")
            written.append(str(file))
            held = []
    return ", ".join(written)


def save_edit(kind: Kind[Any], name: str, namespace: str | None, edit: Callable[[Json], None]) -> Path:
    """Rewrites that one document. The rest of its file, comments included, stays as it is."""
    document = find(kind, name, namespace)
    if document.is_item:
        raise UserError(f"{document.place()}: {kind.name} {name!r} is an item of a List.", "Edit it there.")
    edit(document.raw)
    lines = read_text(document.file).splitlines(keepends=True)
    start, end = document.node.start_mark, document.node.end_mark
    last = end.line + bool(end.column)
    while last > start.line and lines[last - 1].strip()[:1] in ("", "#"):
        last -= 1
    marker = "---\n" if lines[start.line].startswith("---") else ""
    text = [*lines[: start.line], marker, as_yaml(_tidy(document.raw)), *lines[last:]]
    document.file.write_text("".join(text), encoding="utf-8")
    return document.file


def _read() -> folders.Folder:
    folder = folders.read(folders.DEFAULT_FOLDER)
    folder.raise_errors()
    return folder


def find(kind: Kind[Any], name: str, namespace: str | None = None) -> Document:
    found = _named(_read(), kind.name, name, namespace)
    if len(found) != 1:
        where = "several times. Choose one with --namespace" if found else "nowhere. Create it with --spec"
        raise UserError(f"{kind.name} {name!r} is in {folders.DEFAULT_FOLDER} {where}.")
    return found[0]


def _named(folder: folders.Folder, kind: str, name: str, namespace: str | None) -> list[Document]:
    """With no namespace, in any."""
    same = (one for one in folder.resources if (one.raw["kind"], one.raw["metadata"]["name"]) == (kind, name))
    return [one for one in same if namespace in (None, one.raw["metadata"]["namespace"])]


def _tidy(raw: Json) -> Json:
    tidied = copy.deepcopy(raw)
    if "metadata" in tidied:
        tidied["metadata"] = {key: value for key, value in tidied["metadata"].items() if value}
    return tidied

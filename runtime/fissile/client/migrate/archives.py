"""Archive export and import: moves the Packages' code between two storage services, through a folder.

The folder holds each archive under its SHA-256, and an index from the URL that it had to that name. Either side
may be Fissile or Fission. Both directions can be repeated, and go on past an archive that fails.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from fissile.base.errors import UserError
from fissile.base.files import atomic_write, flush
from fissile.client.api import Api, view
from fissile.client.migrate.fission_storage import FissionStorage
from fissile.client.packaging.packing import Packed
from fissile.client.packaging.storage import Storage
from fissile.client.router import find_install
from fissile.http.blocking import Unreachable
from fissile.model import archives, names
from fissile.model.kinds import CONFIG_MAP, PACKAGE, REVISION
from fissile.model.schema.fields import Json

INDEX = "index.json"

Index = dict[str, str]  # each URL's SHA-256


class ArchiveReference(NamedTuple):
    kind: str  # Package or Revision
    namespace: str
    name: str
    side: str  # source, deployment or code
    url: str
    sha256: str  # empty if the Package states none

    def __str__(self) -> str:
        return f"The {self.side} of {self.kind} {self.namespace}/{self.name}"


@dataclass
class MigrationSummary:
    copied: int = 0
    failures: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def attempt(self, what: object, copy: Callable[[], int]) -> None:
        try:
            self.copied += copy()
        except Unreachable:
            raise
        except UserError as error:
            self.failures.append(f"{what}: {error}")


class _Fissile:
    def __init__(self, api: Api) -> None:
        self._api, self._namespace = api, find_install(api).namespace

    def download(self, ref: ArchiveReference) -> Iterator[bytes] | None:
        """None for a URL that is not the service's. Nothing is fetched until the result is read."""
        storage = Storage(self._api, ref.namespace)
        return storage.download(found) if (found := storage.named_by(ref.url)) else None

    def upload(self, namespace: str, packed: Packed) -> Json:
        return Storage(self._api, namespace).upload(packed).archive

    def lacks(self, ref: ArchiveReference) -> bool:
        """Whether the URL is plainly that of the other platform's service, so that no worker can fetch it."""
        stated = archives.id_in(ref.url, self._namespace)
        return stated is not None and archives.ArchiveId.parse(stated) is None


class _Fission:
    def __init__(self, api: Api) -> None:
        self._storage = FissionStorage(api)

    def download(self, ref: ArchiveReference) -> Iterator[bytes] | None:
        stated = None if self.lacks(ref) else self._storage.id_in(ref.url)
        return None if stated is None else self._storage.download(stated)

    def upload(self, namespace: str, packed: Packed) -> Json:
        return self._storage.upload(packed)

    def lacks(self, ref: ArchiveReference) -> bool:
        return archives.named_by(ref.url, self._storage.namespace) is not None


_Service = _Fissile | _Fission


def export_archives(api: Api, namespace: str | None, folder: Path) -> MigrationSummary:
    """No namespace means all."""
    service, index, summary = _service(api), _read_index(folder), MigrationSummary()
    if not (packages := list(_packages(api, namespace))):
        where = f"in namespace {namespace!r} of" if namespace else "on"
        raise UserError(f"There is no Package {where} {api.target.description}.", "Check the target and the namespace.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def save(ref: ArchiveReference) -> int:
        if (blocks := service.download(ref)) is None:
            if ref.kind == PACKAGE.name:
                summary.skipped.append(f"{ref} is not in the storage service, so it was not saved.")
            return 0
        saved = index.get(ref.url)
        if not saved or ref.sha256 not in ("", saved) or not _is_intact(folder / saved):
            index[ref.url] = _save(blocks, folder, ref.sha256)
        return 1

    try:
        for ref in chain(*packages, _revisions(api, namespace, service, packages)):
            summary.attempt(ref, partial(save, ref))
    finally:
        atomic_write(folder / INDEX, msgspec.json.format(msgspec.json.encode(index)))
        flush(folder)
    return summary


def import_archives(api: Api, namespace: str | None, folder: Path) -> MigrationSummary:
    if not (folder / INDEX).is_file():
        raise UserError(f"{folder} has no {INDEX}.", "Give --dir the folder that `fissile archive export` wrote.")
    service, index, summary = _service(api), _read_index(folder), MigrationSummary()

    def upload(ref: ArchiveReference) -> Json:
        if ref.url not in index:
            raise UserError(
                f"its {ref.side} is not in {folder}.", "Export it from the old platform, or upload it again."
            )
        if not _is_intact(path := folder / index[ref.url]):
            raise UserError(f"{path} is missing or damaged.", "Export it again, or upload the code again.")
        with path.open("rb") as file:
            return service.upload(ref.namespace, Packed(str(path), file))

    def move(refs: list[ArchiveReference]) -> int:
        moved = {ref: upload(ref) for ref in refs}

        # In one write: a new source beside the old build would be built again.
        def point(raw: Json) -> None:
            for ref, archive in moved.items():
                if (raw["spec"].get(ref.side) or {}).get("url") == ref.url:
                    raw["spec"][ref.side] |= archive

        api.update(PACKAGE, refs[0].namespace, refs[0].name, point)
        return len(moved)

    def restore(ref: ArchiveReference) -> int:
        # A Revision cannot be pointed elsewhere, but an id of ours is the same in every place.
        if upload(ref)["url"] != ref.url:
            summary.skipped.append(f"{ref} has a new URL. To run that code again, deploy {folder / index[ref.url]}.")
        return 1

    packages = list(_packages(api, namespace))
    for ref in _revisions(api, namespace, service, packages):
        if ref.url in index:
            summary.attempt(ref, partial(restore, ref))
    for refs in packages:
        if due := [ref for ref in refs if ref.url in index or service.lacks(ref)]:
            summary.attempt(f"Package {due[0].namespace}/{due[0].name}", partial(move, due))
    return summary


def _service(api: Api) -> _Service:
    return _Fissile(api) if api.find(CONFIG_MAP, *names.INSTALL_CONFIG_MAP) else _Fission(api)


def _packages(api: Api, namespace: str | None) -> Iterator[list[ArchiveReference]]:
    """Each Package's archives that are not held in the Package itself."""
    for package in (view(PACKAGE, raw) for raw in api.list(PACKAGE, namespace)):
        sides = {"source": package.spec.source, "deployment": package.spec.deployment}
        yield [
            ArchiveReference(PACKAGE.name, *package.key, side, archive.url, archive.checksum.sum.lower())
            for side, archive in sides.items()
            if archive.url and not archive.literal
        ]


def _revisions(
    api: Api, namespace: str | None, service: _Service, packages: list[list[ArchiveReference]]
) -> list[ArchiveReference]:
    """The archives that no Package names any more, which a rollback runs."""
    if not isinstance(service, _Fissile):
        return []
    refs = {
        revision.spec.code.url: ArchiveReference(REVISION.name, *revision.key, "code", revision.spec.code.url, "")
        for revision in (view(REVISION, raw) for raw in api.list(REVISION, namespace))
        if revision.sequence and revision.spec.code.url
    }
    named = {ref.url for ref in chain(*packages)}
    return [ref for url, ref in refs.items() if url not in named]


def _save(blocks: Iterator[bytes], folder: Path, expected: str) -> str:
    """The checksum is that of what reached the disk."""
    draft = folder / "archive.part"
    try:
        with draft.open("wb") as file:
            file.writelines(blocks)
        flush(draft)
        sha256 = _checksum(draft)
        if expected and sha256 != expected:
            raise UserError("what is stored does not have the Package's checksum.", "Upload that code again.")
        return draft.replace(folder / sha256).name
    finally:
        draft.unlink(missing_ok=True)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_intact(path: Path) -> bool:
    return path.is_file() and _checksum(path) == path.name


def _read_index(folder: Path) -> Index:
    if not (path := folder / INDEX).exists():
        return {}
    try:
        index = msgspec.json.decode(path.read_bytes(), type=Index)
    except (msgspec.DecodeError, UnicodeError):
        index = None
    if index is None or not all(re.fullmatch("[0-9a-f]{64}", name) for name in index.values()):
        raise UserError(f"{path} is not what `fissile archive export` writes.", "Export again, to an empty folder.")
    return index

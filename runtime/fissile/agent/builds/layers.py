"""Layers: the part of a result that seldom changes, such as its dependencies, packed once and kept as a zip.

A build script that is offered `$FISSILE_BUILD_LAYER` may make the folder `$FISSILE_BUILD_LAYER/KEY`, whose key changes
with its content. It leaves that empty if the key is in `$FISSILE_BUILD_LAYERS`. `$DEPLOY_PKG` is laid over it.
These calls block.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from fissile.protocol.builds import BuildFailed

FOLDER = "layer"  # in the workspace
KEPT_LAYERS = 8
KEPT_BYTES = 512 * 1024**2  # besides the newest

_KEY = re.compile(r"[A-Za-z0-9_-]{1,100}")


class Layers:
    """Those that one build may use. They are held open, as another build may prune them meanwhile."""

    def __init__(self, store: Path, made: Path, credentials: Iterable[str], *, fresh: bool) -> None:
        self._store, self._made = store, made
        # A layer is searched for credentials as it is packed, so it serves only builds that have the same ones.
        self._suffix = f".{hashlib.sha256(repr(sorted(credentials)).encode()).hexdigest()[:8]}.zip"
        self._held: dict[str, IO[bytes]] = {}
        store.mkdir(parents=True, exist_ok=True)
        for file in () if fresh else store.glob(f"*{self._suffix}"):
            with suppress(FileNotFoundError):
                self._held[file.name.removesuffix(self._suffix)] = file.open("rb")

    @property
    def keys(self) -> list[str]:
        return sorted(self._held)

    def close(self) -> None:
        for file in self._held.values():
            file.close()

    def chosen(self, pack: Callable[[Path, int, Path], None]) -> IO[bytes] | None:
        """The zip of the layer that the build made or named. `pack` takes a folder, its descriptor and a target."""
        if not os.path.lexists(self._made):
            return None
        with _opened(self._made) as folder:
            keys = os.listdir(folder)  # noqa: PTH208 (it is a descriptor)
            if len(keys) != 1 or not _KEY.fullmatch(key := keys[0]):
                raise BuildFailed("BadResult", "$FISSILE_BUILD_LAYER must hold one folder, named by the layer's key")
            kept = self._store / f"{key}{self._suffix}"
            if key not in self._held:
                with (
                    tempfile.TemporaryDirectory(prefix=".", dir=self._store) as scratch,
                    _opened(key, folder) as opened,
                ):
                    pack(self._made / key, opened, draft := Path(scratch, "draft"))
                    self._held[key] = draft.open("rb")
                    draft.replace(kept)
        with suppress(FileNotFoundError):
            os.utime(kept)
            self._prune()
        return self._held[key]

    def _prune(self) -> None:
        older = sorted(self._store.glob("*.zip"), key=lambda file: -file.stat().st_mtime)[1:]
        size = 0
        for count, file in enumerate(older, 2):
            if (size := size + file.stat().st_size) > KEPT_BYTES or count > KEPT_LAYERS:
                file.unlink()


@contextmanager
def _opened(path: Path | str, parent: int | None = None) -> Iterator[int]:
    """Follows no link, as the build may not read what the agent can."""
    opened = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield opened
    finally:
        os.close(opened)

"""Bounds the disk that a node's build caches take: one folder for each namespace."""

import asyncio
import os
import secrets
import subprocess
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from fissile.agent.builds import shell
from fissile.workers.base import Unrunnable
from fissile.workers.local.containers.engine import Engine
from fissile.workers.local.work_dirs import WorkerDirs

PAUSE_SECONDS = 60  # measuring reads every file's size


class Cache(NamedTuple):
    namespace: str
    size: int
    used_at: float
    is_in_use: bool = False


def beyond(limit: int, caches: Iterable[Cache]) -> list[str]:
    """The namespaces whose caches do not fit, when the latest used come first. One that is too large costs no other."""
    dropped = []
    for cache in sorted(caches, key=lambda each: (each.is_in_use, each.used_at), reverse=True):
        if cache.size <= limit:
            limit -= cache.size
        elif not cache.is_in_use:
            dropped.append(cache.namespace)
    return dropped


class BuildCaches:
    def __init__(self, root: Callable[[], Path], folders: Callable[[str], WorkerDirs]) -> None:
        self._root, self._folders = root, folders
        self._builders = Counter[str]()  # by namespace
        self._changed = asyncio.Event()

    @contextmanager
    def using(self, namespace: str) -> Iterator[None]:
        self._builders[namespace] += 1
        try:
            yield
        finally:
            self._builders -= Counter([namespace])
            with suppress(OSError):
                os.utime(self._root() / namespace)
            self._changed.set()

    async def run(self) -> NoReturn:
        while True:
            await self._changed.wait()
            self._changed.clear()
            caches = await asyncio.to_thread(_measure, self._root())
            caches = [each._replace(is_in_use=each.namespace in self._builders) for each in caches]
            # All are moved away before any wait, so that no build starts in one that is being deleted.
            discarded = [self._move_away(namespace) for namespace in beyond(shell.CACHE_KIB * 1024, caches)]
            for folders in discarded:
                await asyncio.to_thread(_delete, folders)
            await asyncio.sleep(PAUSE_SECONDS)

    def _move_away(self, namespace: str) -> WorkerDirs:
        folders = self._folders(f"cache-{secrets.token_hex(8)}")
        with suppress(OSError):
            folders.root.mkdir(mode=0o700)
            (self._root() / namespace).rename(folders.code)
        return folders


def _measure(root: Path) -> list[Cache]:
    caches = []
    for folder in root.glob("*"):
        with suppress(OSError, ValueError):
            # It gives a total even if it may not read some of a container's files.
            total = subprocess.run(["du", "-sk", folder], capture_output=True, check=False).stdout.partition(b"\t")[0]
            caches.append(Cache(folder.name, int(total) * 1024, folder.stat().st_mtime))
    return caches


def _delete(folders: WorkerDirs) -> None:
    folders.delete()
    with suppress(Unrunnable):
        Engine.find("").delete_files(folders)

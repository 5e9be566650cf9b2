"""Downloads and unpacks a revision's archive once for all its further workers on a node.

Each worker gets a copy, and not links or an overlay, so it may change its files as if it had unpacked them itself.
"""

import asyncio
import os
import secrets
import subprocess
import tempfile
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fissile.agent.layout import Fetch
from fissile.workers.local.work_dirs import WorkerDirs

CANCEL_SECONDS = 0.05


@dataclass
class _Original:
    """No worker can reach its folders."""

    holders: set[str] = field(default_factory=set)
    folders: WorkerDirs | None = None
    fetched: asyncio.Task[bool] | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)


class UnpackedCode:
    """An original lasts as long as any worker of its revision, so it takes no more disk than one more of them."""

    def __init__(self, folders: Callable[[str], WorkerDirs]) -> None:
        self._folders = folders
        self._originals: dict[Hashable, _Original] = {}
        self._held: dict[str, set[Hashable]] = {}  # by worker
        # The loop has few threads, and more copies at once would be no quicker.
        self._turns = asyncio.Semaphore(min(os.cpu_count() or 1, 4))

    async def install(self, worker: str, key: Hashable, fetch: Fetch, staging: Path, target: Path) -> bool:
        """Does what `fetch` does. A revision's only worker fetches for itself, which saves it the copy."""
        original = self._originals.setdefault(key, _Original())
        original.holders.add(worker)
        self._held.setdefault(worker, set()).add(key)
        cancelled = threading.Event()
        try:
            if len(original.holders) == 1 and not original.fetched:
                return await asyncio.to_thread(fetch, staging, target, cancelled)
            if not original.folders:
                original.folders = self._folders(f"unpacked-{secrets.token_hex(8)}")
                original.folders.create()
            source = original.folders.code / "code"
            if not original.fetched or (original.fetched.done() and original.fetched.exception()):
                fetching = asyncio.to_thread(fetch, original.folders.staging, source, original.cancelled)
                original.fetched = asyncio.create_task(fetching, name="fetch a revision's code")
            result = await asyncio.shield(original.fetched)
            async with self._turns:
                await asyncio.to_thread(_copy, source, staging, target, cancelled)
            return result
        finally:
            cancelled.set()

    async def release(self, worker: str) -> None:
        for key in self._held.pop(worker, ()):
            original = self._originals[key]
            original.holders.remove(worker)
            if not original.holders:
                del self._originals[key]
                original.cancelled.set()
                await asyncio.gather(*filter(None, [original.fetched]), return_exceptions=True)
                if original.folders:
                    await asyncio.to_thread(original.folders.delete)


def _copy(source: Path, staging: Path, target: Path, cancelled: threading.Event) -> None:
    """`cp` leaves the interpreter to the router, and shares the blocks where the filesystem can. Raises OSError."""
    with (
        tempfile.TemporaryDirectory(dir=staging) as scratch,
        subprocess.Popen(["cp", "-a", source, draft := Path(scratch, "copy")], stderr=subprocess.PIPE) as cp,
    ):
        while not cancelled.is_set():
            with suppress(subprocess.TimeoutExpired):
                _, errors = cp.communicate(timeout=CANCEL_SECONDS)
                if cp.returncode:
                    raise OSError(errors.decode(errors="replace").partition("\n")[0].rpartition(": ")[2])
                draft.replace(target)
                return
        cp.kill()

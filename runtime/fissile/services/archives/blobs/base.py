"""The Blobs interface, which stores archives' bytes. Every method blocks, so callers use `off_loop`."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_POOL = ThreadPoolExecutor(32, "storage")


class BlobsError(Exception):
    """The message names the cause and the fix."""


class StorageFull(BlobsError): ...


@dataclass(frozen=True)
class Blob:
    key: str
    size: int
    written: float  # Unix seconds


class Reader(Protocol):
    def read(self, size: int, /) -> bytes:
        """Empty only at the end. Raises BlobsError if the rest cannot be had."""

    def close(self) -> None: ...


class Blobs(Protocol):
    """A key is `FOLDER/NAME`. A blob is there whole or not at all, and every verb sees the writes before it."""

    staging: Path  # where to write a file that is to be `put`

    def put(self, key: str, file: Path) -> None:
        """May take the file away."""

    def write(self, key: str, content: bytes, *, replace: bool = True) -> None:
        """For a few bytes. Without `replace`, the first writer wins."""

    def open(self, key: str) -> tuple[int, Reader] | None:
        """The size and the content, unless it is missing."""

    def stat(self, key: str) -> Blob | None: ...

    def list(self, prefix: str = "") -> list[Blob]:
        """All whose keys start so, in order. Never a part of them."""

    def delete(self, key: str) -> None:
        """A missing blob is no error."""


async def off_loop(work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """In the service's own threads. On the embedded node, agents that wait for this service hold the loop's."""
    return await asyncio.get_running_loop().run_in_executor(_POOL, work, *arguments)

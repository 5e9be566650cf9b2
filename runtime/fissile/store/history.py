"""The watch cache of the SQLite store: the latest changes, in memory, for watches to resume from.

Resource versions are consecutive, so a change's version gives its place. A watch is only a position in the
one history: a slow watcher costs no memory, and expires when it falls off the end.
"""

from collections import deque
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from fissile.base.aio import Signal
from fissile.kube.errors import Expired, Unavailable
from fissile.kube.rest import Selector
from fissile.model.kinds import Kind
from fissile.store.base import Event
from fissile.store.semantics import selects

MAX_CHANGES = 4096
MAX_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class Change:
    kind: str
    namespace: str
    labels_before: dict[str, str] | None  # None where the object did not exist
    labels_after: dict[str, str] | None
    body: bytes
    body_before: bytes = b""  # if the labels changed: what a watch that the object has left is shown

    @property
    def size(self) -> int:
        return len(self.body) + len(self.body_before)


class History:
    def __init__(self, version: int, max_changes: int = MAX_CHANGES) -> None:
        self._version = version
        self._max_changes = max_changes
        self._changes: deque[Change] = deque()
        self._bytes = 0
        self._grown = Signal()
        self._closed = False

    def extend(self, changes: Iterable[Change]) -> None:
        for change in changes:
            self._changes.append(change)
            self._bytes += change.size
            self._version += 1
        while len(self._changes) > self._max_changes or self._bytes > MAX_BYTES:
            self._bytes -= self._changes.popleft().size
        self._grown.notify()

    def close(self) -> None:
        self._closed = True
        self._grown.notify()

    async def watch(
        self, kind: Kind[Any], namespace: str | None, since: int, labels: Selector | None
    ) -> AsyncGenerator[Event, None]:
        position, skipped, skipped_bytes = since, 0, 0
        while not self._closed:
            behind = self._version - position
            if not 0 <= behind <= len(self._changes):
                raise Expired(f"the changes after resource version {position} are not kept: list again")
            if not behind:
                await self._grown.wait()
                continue
            change = self._changes[-behind]
            position += 1
            ours = change.kind == kind.name and namespace in (None, change.namespace)
            before = ours and change.labels_before is not None and selects(labels, change.labels_before)
            after = ours and change.labels_after is not None and selects(labels, change.labels_after)
            skipped, skipped_bytes = skipped + 1, skipped_bytes + change.size
            if before or after:
                raw = msgspec.json.decode(change.body if after else change.body_before or change.body)
                yield Event("MODIFIED" if before and after else "ADDED" if after else "DELETED", raw)
            elif skipped > self._max_changes // 4 or skipped_bytes > MAX_BYTES // 4:
                # Keeps the watcher of a quiet kind able to resume.
                metadata = {"resourceVersion": str(position)}
                yield Event("BOOKMARK", {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata})
            else:
                continue
            skipped = skipped_bytes = 0
        raise Unavailable("the store is closed")

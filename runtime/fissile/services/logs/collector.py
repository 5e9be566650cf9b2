"""Collects functions' output from a node's log files into the spool. It blocks, so it runs in a thread.

Entries reach the spool before the offsets past them are saved. A crash between the two repeats some, which
InfluxDB then keeps once.
"""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from fissile.base.files import atomic_write
from fissile.model.pods.safety import AGENT
from fissile.protocol.log_lines import formats
from fissile.protocol.log_lines.joining import Joiner
from fissile.services.logs.influx import Source, point
from fissile.services.logs.spool import Spool
from fissile.services.logs.tail import Position, Tail

log = logging.getLogger(__name__)

QUIET_SECONDS = 0.5  # after which an entry is taken as whole
BATCH_BYTES = 1 << 20
_LINK = re.compile(r"([a-z0-9.-]+)_([a-z0-9-]+)_([a-z0-9-]+)-([0-9a-f]{64})\.log")

# From a namespace, a pod and a container to the name and uid of the function that runs there.
Identify = Callable[[str, str, str], tuple[str, str] | None]


class _Progress(msgspec.Struct):
    source: Source
    position: Position = msgspec.field(default_factory=Position)
    joiner: Joiner = msgspec.field(default_factory=Joiner)


class Collector:
    def __init__(self, links: Path, state: Path, spool: Spool, identify: Identify) -> None:
        self._links, self._saved, self._spool, self._identify = links, state / "offsets.json", spool, identify
        self._progress = self._load()
        self._tails: dict[str, Tail] = {}
        self._last_output: dict[str, float] = {}
        self._batch = bytearray()
        self._unsaved = False
        self.entries = self.unreadable = 0

    def collect(self, now: float) -> bool:
        """Gives each container one turn. True if any had something, so that more may be waiting."""
        self._flush_batch()  # what a full disk refused comes first, and nothing more is read until it fits
        self._discover()
        busy = False
        for name in list(self._progress):
            busy |= self._read_container(name, now)
        self._flush_batch()
        if self._unsaved:
            atomic_write(self._saved, msgspec.json.encode(self._progress))
            self._unsaved = False
        return busy

    def close(self) -> None:
        for tail in self._tails.values():
            tail.close()

    def _discover(self) -> None:
        for name in os.listdir(self._links):  # noqa: PTH208 (a Path for each would cost more than all the rest)
            if name not in self._progress and (found := _LINK.fullmatch(name)):
                pod, namespace, container, container_id = found.groups()
                if (function := self._identify(namespace, pod, container)) and (self._links / name).exists():
                    self._progress[name] = _Progress(Source(namespace, pod, container_id, *function))

    def _read_container(self, name: str, now: float) -> bool:
        progress = self._progress[name]
        lines, entries = self._read(name), []
        is_agent = name.endswith(f"_{AGENT}-{progress.source.container_id}.log")
        for line in lines or ():
            if not (piece := formats.parse(line)):
                self.unreadable += 1
            elif not is_agent or piece.data.startswith(formats.AGENT_NOTICE):
                entries += progress.joiner.feed(piece)
        if lines is None:
            entries += progress.joiner.flush(ended=True)
            del self._progress[name]
            self._last_output.pop(name, None)
            if tail := self._tails.pop(name, None):
                tail.close()
        elif lines:
            self._last_output[name] = now
        elif now - self._last_output.setdefault(name, now) >= QUIET_SECONDS:
            entries += progress.joiner.flush()
        self._batch += b"".join(point(progress.source, entry) for entry in entries)
        self.entries += len(entries)
        self._unsaved |= bool(entries) or lines != []
        if len(self._batch) >= BATCH_BYTES:
            self._flush_batch()
        return bool(lines)

    def _read(self, name: str) -> list[bytes] | None:
        try:
            if name not in self._tails:
                self._tails[name] = Tail(self._links / name, self._progress[name].position)
            return self._tails[name].read()
        except FileNotFoundError:
            # In the midst of a rotation the link leads nowhere.
            return [] if name in self._tails or (self._links / name).is_symlink() else None
        except OSError as error:
            if name not in self._last_output:
                log.warning("cannot read a log", extra={"file": name, "error": str(error)})
            return []

    def _flush_batch(self) -> None:
        if self._batch:
            self._spool.add(bytes(self._batch))
            self._batch.clear()

    def _load(self) -> dict[str, _Progress]:
        try:
            return msgspec.json.decode(self._saved.read_bytes(), type=dict[str, _Progress])
        except FileNotFoundError:
            return {}
        except msgspec.DecodeError as error:
            log.warning("the saved offsets are damaged, so every log is read again", extra={"error": str(error)})
            return {}

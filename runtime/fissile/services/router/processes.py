"""A router of several processes. The parent starts the children, and the kernel shares out the connections.

Each is a whole router, with its own watches and its own demand, so workers' slots hold as they do with more pods.
The parent alone has the internal port, and so the memory of used nonces; it alone may lead; and it gives the metrics.

Invariants:
- A child listens only once it has synced, and its first report says so.
- The metrics are the sum over all, or there are none. A part of the sum would look like a counter's reset.
- If a child ends unasked, so does the parent. Their counters then start again together.
"""

import asyncio
import os
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from msgspec import msgpack

from fissile.base.aio import Signal
from fissile.base.tasks import forever, run_together
from fissile.services.router.metrics import Reading, RouterMetrics
from fissile.settings.router import CHILD_VARIABLE

REPORT_SECONDS = 5
_REPORT, _STOP = b"r", b"s"
_decode = msgpack.Decoder(list[Reading]).decode


def is_child() -> bool:
    return CHILD_VARIABLE in os.environ


def own_command() -> list[str]:
    return [sys.executable, *sys.orig_argv[1:]]


class ProcessSupervisor:
    """Starts the child processes, collects their metrics, and drains them."""

    def __init__(self, count: int) -> None:
        self._all = [_ChildProcess() for _ in range(count)]

    @property
    def readings(self) -> list[Reading]:
        return [reading for child in self._all for reading in child.readings]

    async def run(self, ports: Sequence[int]) -> NoReturn:
        jobs = {f"router process {number}": child.run(ports) for number, child in enumerate(self._all, 2)}
        await run_together({"the parent": forever(), **jobs})

    async def ready(self) -> None:
        for child in self._all:
            await child.listens.wait()

    async def refresh(self) -> None:
        """Brings `readings` up to date, or raises TimeoutError."""
        async with asyncio.timeout(REPORT_SECONDS):
            await asyncio.gather(*(child.refresh() for child in self._all))

    async def drain(self) -> None:
        await asyncio.gather(*(child.drain() for child in self._all))


class _ChildProcess:
    def __init__(self) -> None:
        self.readings: list[Reading] = []
        self.listens = asyncio.Event()
        self._writer: asyncio.StreamWriter | None = None
        self._due, self._received = 1, 0  # reports; the first comes unasked
        self._is_stopping = self._has_ended = False
        self._changed = Signal()

    async def run(self, ports: Sequence[int]) -> NoReturn:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            # In a session of its own, or a terminal's Ctrl-C would end it before the parent asks it to.
            process = await asyncio.create_subprocess_exec(
                *own_command(),
                stdin=theirs.fileno(),
                env=os.environ | {CHILD_VARIABLE: " ".join(map(str, ports))},
                start_new_session=True,
            )
            try:
                theirs.close()
                await self._take_reports(ours)
                await process.wait()
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
        if not self._is_stopping:
            raise RuntimeError(f"the router's process {process.pid} ended with status {process.returncode}")
        self._has_ended = True
        self._changed.notify()
        await forever()

    async def refresh(self) -> None:
        if self.listens.is_set():
            wanted = self._due = self._due + 1
            self._send(_REPORT)
            await self._changed.wait_for(lambda: self._received >= wanted or self._has_ended)

    async def drain(self) -> None:
        self._is_stopping = True
        self._send(_STOP)
        await self._changed.wait_for(lambda: self._has_ended)

    def _send(self, command: bytes) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(command)

    async def _take_reports(self, sock: socket.socket) -> None:
        reader, self._writer = await asyncio.open_connection(sock=sock)
        try:
            if self._is_stopping:
                self._send(_STOP)
            while True:
                self.readings = _decode(await reader.readexactly(int.from_bytes(await reader.readexactly(4))))
                self.listens.set()
                self._received += 1
                self._changed.notify()
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            self._writer.close()


class ParentProcess:
    """A child's connection to the parent, on standard input. `stop` is called when it says so, or has gone."""

    def __init__(self, metrics: RouterMetrics, stop: Callable[[], None]) -> None:
        self.port, self.tls_port = map(int, os.environ[CHILD_VARIABLE].split())
        self._metrics = metrics
        self._stop = stop

    async def connect(self) -> None:
        self._reader, self._writer = await asyncio.open_connection(sock=socket.socket(fileno=os.dup(0)))

    async def handle_commands(self) -> NoReturn:
        with suppress(ConnectionError):
            while command := await self._reader.read(1):
                if command == _STOP:
                    self._stop()
                else:
                    await self.report()
        self._stop()
        await forever()

    async def report(self) -> None:
        if not self._writer.is_closing():
            self._writer.transport.set_write_buffer_limits(0)  # so that the last one is out before the process ends
            report = msgpack.encode(self._metrics.readings())
            self._writer.write(len(report).to_bytes(4) + report)
            with suppress(ConnectionError):
                await self._writer.drain()

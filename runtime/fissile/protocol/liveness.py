"""A router's liveness probe of an agent, whose node may be lost or frozen.

Its connections stay open and the cluster takes most of a minute to say so. From here it looks like a slow function,
so an agent that has held calls for a while without ending one is probed.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from fissile.http.client import NoReply, fetch
from fissile.http.proxy.pool import ConnectionPool
from fissile.http.sockets import Address

QUIET_SECONDS = 1.0
PROBE_SECONDS = 3.0


class LivenessProbe:
    """Probes one agent while it holds calls. `on_silence` is called for each probe that fails."""

    def __init__(self, address: Address, pool: ConnectionPool, on_silence: Callable[[], None]) -> None:
        self.is_silent = False
        self.task: asyncio.Task[None] | None = None
        self._address = address
        self._pool = pool
        self._on_silence = on_silence

    def start(self) -> None:
        """It lasts until the agent responds and holds no call."""
        self.task = asyncio.create_task(self._run(), name="watch an agent")

    def stop(self) -> None:
        if self.task:
            self.task.cancel()

    async def _run(self) -> None:
        heard = monotonic()
        while self._pool.busy or self.is_silent:
            if (early := max(heard, self._pool.last_used) + QUIET_SECONDS - monotonic()) > 0:
                await asyncio.sleep(early + 0.001)
                continue
            self.is_silent = not await self._probe()
            heard = monotonic()
            if self.is_silent:
                self._on_silence()
        self.task = None

    async def _probe(self) -> bool:
        with suppress(NoReply, TimeoutError):
            async with asyncio.timeout(PROBE_SECONDS):
                await fetch(self._address, b"GET", b"/healthz")
            return True
        return False

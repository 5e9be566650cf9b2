"""A router's client for a worker in another process, which it calls through that worker's agent."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from fissile.auth.keys import Keyring
from fissile.auth.tokens import RENEW_SECONDS, call_subject, sign
from fissile.http.client import NoReply, fetch
from fissile.http.heads import AGENT_HEADER
from fissile.http.proxy.calls import Call, Refusal
from fissile.http.proxy.pool import ConnectionPool
from fissile.http.sockets import Address, split_address

AGENT_IDLE_SECONDS = 120
SILENT_AGENT_SECONDS = 5
"""How long past a function's timeout its agent may take to report it."""
QUIET_SECONDS = 1.0
PROBE_SECONDS = 3.0


class AuthHeaderCache:
    """The signed header lines of calls to one worker. A token serves many calls, so a warm one costs no hashing."""

    def __init__(self, worker: str, address: str, keys: Keyring, *, names_worker: bool = False) -> None:
        """`names_worker` is for an address that several workers share."""
        self._worker, self._keys = worker, keys
        self._start = b"Host: %b\r\n%b: call " % (address.encode(), AGENT_HEADER)
        if names_worker:
            self._start += worker.encode() + b" "
        self._by_revision: dict[str, bytes] = {}
        self._renew_at = 0.0

    def fields(self, revision: str) -> bytes:
        now = time.time()
        if now >= self._renew_at:
            self._by_revision.clear()
            self._renew_at = now + RENEW_SECONDS
        fields = self._by_revision.get(revision)
        if fields is None:
            token = sign(self._keys, self._worker, call_subject(revision), now)
            fields = self._by_revision[revision] = b"%b%b %b\r\n" % (self._start, revision.encode(), token)
        return fields


class LivenessProbe:
    """Probes an agent that has held calls for a while without ending one. `on_silence` hears of each failed probe.

    When its node is lost or frozen, its connections stay open, and the cluster takes most of a minute to say so.
    From here that looks like a slow function.
    """

    def __init__(self, address: Address, pool: ConnectionPool, on_silence: Callable[[], None]) -> None:
        self.is_silent = False
        self.task: asyncio.Task[None] | None = None
        self._address = address
        self._pool = pool
        self._on_silence = on_silence

    def start(self) -> None:
        """It lasts until the agent responds and holds no call."""
        self.task = asyncio.create_task(self._run(), name="watch an agent")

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


class RemoteWorker:
    """A WorkerLink over HTTP. `address` is the agent's `host:port`; `keys` are `Keyring.for_agents(namespace)`.

    While the agent is silent, calls are refused and `on_silence` is called every few seconds.
    """

    def __init__(self, name: str, address: str, keys: Keyring, on_silence: Callable[[], None] = lambda: None) -> None:
        self._headers = AuthHeaderCache(name, address, keys)
        self._pool = ConnectionPool(split_address(address), reuse_seconds=AGENT_IDLE_SECONDS / 2, to_agent=True)
        self._liveness = LivenessProbe(split_address(address), self._pool, on_silence)

    def send(self, call: Call) -> Refusal | None:
        if self._liveness.task is None:
            self._liveness.start()
        elif self._liveness.is_silent:
            return "unreachable"
        self._pool.send(call, self._headers.fields(call.revision), call.timeout + SILENT_AGENT_SECONDS)
        return None

    def disconnect(self) -> None:
        if self._liveness.task:
            self._liveness.task.cancel()
        self._pool.close()

"""A router's client for a worker in another process, which it calls through that worker's agent."""

import asyncio
import time
from collections.abc import Callable
from time import monotonic

from fissile.auth.keys import Keyring
from fissile.auth.tokens import RENEW_SECONDS, call_subject, sign
from fissile.http.client import NoReply, fetch
from fissile.http.multiplex.pool import AgentPool
from fissile.http.proxy.calls import Call, Refusal
from fissile.http.sockets import split_address

AGENT_IDLE_SECONDS = 120
SILENT_AGENT_SECONDS = 5
"""How long past a function's timeout its agent may take to report it."""
QUIET_SECONDS = 1.0
PROBE_SECONDS = 3.0


class AuthHeaderCache:
    """The agent headers of calls to one worker. A token serves many calls, so a warm one costs no hashing."""

    def __init__(self, worker: str, keys: Keyring, *, names_worker: bool = False) -> None:
        """`names_worker` is for an address that several workers share."""
        self._worker, self._keys = worker, keys
        self._start = b"call %b " % worker.encode() if names_worker else b"call "
        self._by_revision: dict[str, bytes] = {}
        self._renew_at = 0.0

    def header(self, revision: str) -> bytes:
        now = time.time()
        if now >= self._renew_at:
            self._by_revision.clear()
            self._renew_at = now + RENEW_SECONDS
        header = self._by_revision.get(revision)
        if header is None:
            token = sign(self._keys, self._worker, call_subject(revision), now)
            header = self._by_revision[revision] = b"%b%b %b" % (self._start, revision.encode(), token)
        return header


class RemoteWorker:
    """A WorkerLink over HTTP. `address` is the agent's `host:port`; `keys` are the agent keys of its namespace.

    When the agent's node is lost or frozen, its connections stay open, and the cluster takes most of a minute to say
    so. From here that looks like a slow function, so an agent that has held calls for a while without ending one is
    probed. While it is silent, calls are refused, and `on_silence` hears of each failed probe.
    """

    def __init__(self, name: str, address: str, keys: Keyring, on_silence: Callable[[], None] = lambda: None) -> None:
        self._address = split_address(address)
        self._headers = AuthHeaderCache(name, keys)
        self.pool = AgentPool(self._address, reuse_seconds=AGENT_IDLE_SECONDS / 2)
        self._on_silence = on_silence
        self._probing: asyncio.Task[None] | None = None
        self._is_silent = False

    def send(self, call: Call) -> Refusal | None:
        if self._probing is None:
            self._probing = asyncio.create_task(self._probe_while_busy(), name="watch an agent")
        elif self._is_silent:
            return "unreachable"
        self.pool.send(call, self._headers.header(call.revision), call.timeout + SILENT_AGENT_SECONDS)
        return None

    def disconnect(self) -> None:
        if self._probing:
            self._probing.cancel()
        self.pool.close()

    async def _probe_while_busy(self) -> None:
        """It lasts until the agent responds and holds no call."""
        heard = monotonic()
        while self.pool.is_busy or self._is_silent:
            if (early := max(heard, self.pool.last_used) + QUIET_SECONDS - monotonic()) > 0:
                await asyncio.sleep(early + 0.001)
                continue
            try:
                async with asyncio.timeout(PROBE_SECONDS):
                    await fetch(self._address, b"GET", b"/healthz")
                self._is_silent = False
            except (NoReply, TimeoutError):
                self._is_silent = True
                self._on_silence()
            heard = monotonic()
        self._probing = None

"""A router's client for a worker in another process, which it calls through that worker's agent."""

import time
from collections.abc import Callable

from fissile.auth.keys import Keyring
from fissile.auth.tokens import RENEW_SECONDS, call_subject, sign
from fissile.http.heads import AGENT_HEADER
from fissile.http.proxy.calls import Call, Refusal
from fissile.http.proxy.pool import ConnectionPool
from fissile.http.sockets import split_address
from fissile.protocol.liveness import LivenessProbe

AGENT_IDLE_SECONDS = 120
SILENT_AGENT_SECONDS = 5
"""How long past a function's timeout its agent may take to report it."""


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
        self._liveness.stop()
        self._pool.close()

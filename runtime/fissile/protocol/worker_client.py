"""Calls to a worker in another process, through its agent."""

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
    """The header lines that prove a call to one worker. A proof serves many calls, so a warm one costs no hashing."""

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
            proof = sign(self._keys, self._worker, call_subject(revision), now)
            fields = self._by_revision[revision] = b"%b%b %b\r\n" % (self._start, revision.encode(), proof)
        return fields


class RemoteWorker:
    """A WorkerLink. `address` is the agent's `host:port`; `keys` are `Keyring.for_agents(namespace)`.

    While the agent is silent, calls are refused and `on_silence` is called every few seconds.
    """

    def __init__(self, name: str, address: str, keys: Keyring, on_silence: Callable[[], None] = lambda: None) -> None:
        self._introductions = AuthHeaderCache(name, address, keys)
        self._pool = ConnectionPool(split_address(address), reuse_seconds=AGENT_IDLE_SECONDS / 2, to_agent=True)
        self._vigil = LivenessProbe(split_address(address), self._pool, on_silence)

    def send(self, call: Call) -> Refusal | None:
        if self._vigil.task is None:
            self._vigil.begin()
        elif self._vigil.is_silent:
            return "unreachable"
        self._pool.send(call, self._introductions.fields(call.revision), call.timeout + SILENT_AGENT_SECONDS)
        return None

    def disconnect(self) -> None:
        self._vigil.end()
        self._pool.close()

"""Calls to a worker in another process, through its agent."""

import time

from fissile.wire.calls import Call, Refusal
from fissile.wire.heads import NOTE
from fissile.wire.keys import Keyring
from fissile.wire.pool import Pool, split_address
from fissile.wire.proofs import RENEW_SECONDS, call_subject, prove

AGENT_IDLE_SECONDS = 120
SILENT_AGENT_SECONDS = 5
"""How long past a function's timeout its agent may take to report it."""


class RemoteWorker:
    """A WorkerLink. `address` is the agent's `host:port`; `keys` are `Keyring.for_agents(namespace)`.

    Assign to `keys` after a rotation; the next renewal of the proof uses them.
    """

    def __init__(self, name: str, address: str, keys: Keyring) -> None:
        self.name = name
        self.keys = keys
        self._host = address.encode()
        self._pool = Pool(split_address(address), reuse_seconds=AGENT_IDLE_SECONDS / 2, to_agent=True)
        self._own_fields: dict[str, bytes] = {}
        self._renew_at = 0.0

    def send(self, call: Call) -> Refusal | None:
        now = time.time()
        if now >= self._renew_at:
            self._own_fields.clear()
            self._renew_at = now + RENEW_SECONDS
        own_fields = self._own_fields.get(call.revision) or self._introduce(call.revision, now)
        self._pool.send(call, own_fields, call.timeout + SILENT_AGENT_SECONDS)
        return None

    def disconnect(self) -> None:
        self._pool.close()

    def _introduce(self, revision: str, now: float) -> bytes:
        proof = prove(self.keys, self.name, call_subject(revision), now)
        fields = b"Host: %b\r\n%b: call %b %b\r\n" % (self._host, NOTE, revision.encode(), proof)
        self._own_fields[revision] = fields
        return fields

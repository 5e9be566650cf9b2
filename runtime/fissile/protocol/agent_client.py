"""Sealed and signed orders to an agent in another process."""

import asyncio
import hashlib
import json
import time
from collections.abc import Mapping
from typing import Any, cast

from fissile.auth import encryption
from fissile.auth.keys import Keyring
from fissile.auth.tokens import order_subject, prove
from fissile.http.client import NoReply, fetch
from fissile.http.heads import JSON, NOTE
from fissile.http.sockets import split_address
from fissile.protocol.agent import AgentState, AgentUnreachable, LoadFailed, Paused, RequestRejected, SpecializeRequest

SPECIALIZE, PRELOAD, STATE, RETIRE = b"/v1/specialize", b"/v2/preload", b"/v1/state", b"/v1/retire"
REPLY_SECONDS = 10


class RemoteAgent:
    """An AgentControl. `address` is the agent's `host:port`; `keys` are `Keyring.for_agents(namespace)`.

    It holds no connection, so it is cheap to make and needs no closing. Without `unseals`, the agent is of
    protocol 1: it is asked for its state and retired in the clear, and still is sent nothing else so.
    """

    def __init__(self, name: str, address: str, keys: Keyring, *, unseals: bool = True) -> None:
        self.name = name
        self.address = address
        self.keys = keys
        self._plain_paths = () if unseals else (STATE, RETIRE)

    async def specialize(self, order: SpecializeRequest) -> None:
        await self._load(SPECIALIZE, order)

    async def preload(self, order: SpecializeRequest) -> Paused:
        return cast(Paused, await self._load(PRELOAD, order))

    async def _load(self, path: bytes, order: SpecializeRequest) -> Any:
        reply = await self._order(path, order, order["load_timeout"] + REPLY_SECONDS)
        if "refused" in reply:
            raise RequestRejected(reply["refused"])
        if "error" in reply:
            raise LoadFailed(reply["error"])
        return reply

    async def state(self) -> AgentState:
        return cast(AgentState, await self._order(STATE, {}))

    async def retire(self, revision: str, if_idle_for: float = 0) -> AgentState:
        return cast(AgentState, await self._order(RETIRE, {"revision": revision, "if_idle_for": if_idle_for}))

    async def _order(self, path: bytes, content: Mapping[str, object], seconds: float = REPLY_SECONDS) -> Any:
        body, reply_key, content_type = json.dumps(content).encode(), None, JSON
        if path not in self._plain_paths:
            path, content_type = encryption.PREFIX + path, encryption.CONTENT_TYPE
            body, reply_key = encryption.seal(self.keys, self.name, path, body)
        digest = hashlib.sha256(body).hexdigest().encode()
        proof = prove(self.keys, self.name, order_subject(path, digest), time.time())
        fields = b"%b%b: order %b %b\r\n" % (content_type, NOTE, digest, proof)
        try:
            async with asyncio.timeout(seconds):
                status, reply = await fetch(split_address(self.address), b"POST", path, body, fields)
            if status != 200:
                raise NoReply(f"it answered {status} {reply[:200].decode(errors='replace').strip()}")
            return json.loads(reply_key.unseal(reply) if reply_key else reply)
        except (NoReply, TimeoutError, ValueError) as error:
            cause = str(error) or f"no answer in {seconds:g} s"
            raise AgentUnreachable(f"worker {self.name} at {self.address or 'no address'}: {cause}") from error

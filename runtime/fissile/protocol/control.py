"""Control requests: signed and encrypted JSON commands to an agent, a builder or a runner. Both ends are here."""

import asyncio
import hashlib
import json
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from fissile.auth import encryption
from fissile.auth.authenticator import RequestAuthenticator
from fissile.auth.keys import Keyring
from fissile.auth.tokens import control_header
from fissile.base.tasks import Background
from fissile.http.client import NoReply, fetch
from fissile.http.heads import AGENT_HEADER, JSON
from fissile.http.server.request import ClientGone, Request
from fissile.http.sockets import split_address
from fissile.protocol.agent import AgentUnreachable

log = logging.getLogger(__name__)

T = TypeVar("T")
Execute = Callable[[bytes, bytes], Awaitable[bytes]]
"""Takes a request's path and its content, and gives the content of the reply."""

MAX_REQUEST_BYTES = 32 * 1024 * 1024
REPLY_SECONDS = 10


class ControlPath(bytes, Generic[T]):
    """The path of a control request whose reply is a T."""


class UnknownRequest(NoReply):
    """The cause of an AgentUnreachable from an agent that is older than the request."""


class ControlClient:
    """Sends control requests to the agent at `address`, a `host:port`. It holds no connection, so needs no closing."""

    plain_paths: Collection[bytes] = ()  # signed, and not encrypted

    def __init__(self, name: str, address: str, keys: Keyring) -> None:
        self.name, self.address, self.keys = name, address, keys

    async def call(self, path: ControlPath[T], content: Mapping[str, object], seconds: float = REPLY_SECONDS) -> T:
        """Raises AgentUnreachable."""
        target, body, reply_key, fields = bytes(path), json.dumps(content).encode(), None, JSON
        if path not in self.plain_paths:
            target, fields = encryption.PREFIX + path, encryption.CONTENT_TYPE
            body, reply_key = encryption.encrypt(self.keys, self.name, target, body)
        fields += b"%b: %b\r\n" % (AGENT_HEADER, control_header(self.keys, self.name, target, body, time.time()))
        try:
            async with asyncio.timeout(seconds):
                status, reply = await fetch(split_address(self.address), b"POST", target, body, fields)
            if status != 200:
                kind = UnknownRequest if status == 404 else NoReply
                raise kind(f"it answered {status} {reply[:200].decode(errors='replace').strip()}")
            result: T = json.loads(reply_key.decrypt(reply) if reply_key else reply)
        except (NoReply, TimeoutError, ValueError) as error:
            cause = str(error) or f"no reply in {seconds:g} s"
            raise AgentUnreachable(f"worker {self.name} at {self.address or 'no address'}: {cause}") from error
        return result


@dataclass(frozen=True)
class ControlHandler:
    """Verifies, decrypts and executes the control requests for `paths`.

    Only a sender from before encryption, during an upgrade or after a rollback, sends plain ones. It gets plain
    replies, with the header lines that `plain_fields` makes from the request's digest and the reply.
    """

    authenticator: RequestAuthenticator
    paths: Collection[bytes]
    execute: Execute
    malformed: tuple[type[Exception], ...] = (ValueError, KeyError, TypeError)  # errors that are the sender's fault
    plain_fields: Callable[[bytes, bytes], bytes] = lambda _digest, _reply: b""
    background: Background = field(default_factory=Background)

    def accept(self, request: Request) -> bool:
        """False if its token is missing or not valid. The caller then responds."""
        digest = self.authenticator.verify_control(request.target, request.agent_header or b"")
        if digest:
            self.background.spawn("control request", self._serve(request, digest))
        return bool(digest)

    async def _serve(self, request: Request, digest: bytes) -> None:
        path = request.target.removeprefix(encryption.PREFIX)
        try:
            body = await request.read(MAX_REQUEST_BYTES)
            if hashlib.sha256(body).hexdigest().encode() != digest:
                request.respond(401, b"the body is not the one that was signed\n")
            elif path not in self.paths:
                request.respond(404, b"unknown control request\n")
            elif path == request.target:
                reply = await self.execute(path, body)
                request.respond(200, reply, JSON + self.plain_fields(digest, reply))
            else:
                content, reply_key = self.authenticator.decrypt(request.target, body)
                request.respond(200, reply_key.encrypt(await self.execute(path, content)), encryption.CONTENT_TYPE)
        except ClientGone:
            pass
        except Exception as error:
            is_malformed = isinstance(error, (encryption.DecryptionError, *self.malformed))
            status, what = (400, "is malformed") if is_malformed else (500, "failed")
            log.exception("a control request %s", what)
            # This response is not encrypted, and the error's text may quote the request.
            request.respond(status, f"the request {what} ({type(error).__name__}); see the server's log\n".encode())


def with_json(execute: Callable[[bytes, Any], Awaitable[object]]) -> Execute:
    """Adapts a function that takes and gives JSON values."""

    async def adapted(path: bytes, content: bytes) -> bytes:
        return json.dumps(await execute(path, json.loads(content))).encode()

    return adapted

"""A runner's port: calls for its workers, and the balancers' watches and messages. It takes nothing unproven."""

import asyncio
import hashlib
import ssl
import time
from collections.abc import Awaitable, Callable

import msgspec

from fissile.agent.core import Agent
from fissile.agent.sidecar import FAREWELL, LIMITS, RoutedCall, tell_router
from fissile.auth import encryption
from fissile.auth.certificates import Identity
from fissile.auth.keys import Keyring
from fissile.auth.tokens import call_subject, order_subject, valid_until
from fissile.base.tasks import Background
from fissile.http.heads import JSON
from fissile.http.server.connection import ServerConnection
from fissile.http.server.listener import Server
from fissile.http.server.request import ClientGone, Request
from fissile.http.server.tls import TlsOrPlain
from fissile.multinode import protocol
from fissile.multinode.runner.executor import Runner

MAX_REMEMBERED = 16_384


class _Upgradable(Server):
    """It also serves a balancer that is yet to be upgraded, and so speaks no TLS."""

    def _protocol(self) -> asyncio.Protocol:
        assert self.tls
        return TlsOrPlain(ServerConnection(self), self.tls, self.limits.head_seconds)


class RunnerServer:
    def __init__(
        self, runner: Runner, shared: Keyring, tls: ssl.SSLContext | None, answer: Callable[[bytes], Awaitable[bytes]]
    ) -> None:
        """With no `tls`, the certificate is derived from the secret."""
        self._keys = protocol.runner_keys(shared)
        server, tls = (Server, tls) if tls else (_Upgradable, Identity.of_nodes(self._keys).serving(runner.home))
        self.server = server(self._handle, LIMITS, farewell=FAREWELL, allows_half_close=False, tls=tls)
        self.background = Background()
        self._runner, self._answer = runner, answer
        self._agents: dict[str, Agent] = runner.workers.agents
        # A balancer sends the same proof for many calls, so a warm call costs no hashing.
        self._proven: dict[bytes, tuple[str, str, int]] = {}

    def _handle(self, request: Request) -> None:
        note = request.note or b""
        if note.startswith(b"call "):
            address, revision, until = self._proven.get(note) or self._check_call(note)
            agent = self._agents.get(address) if time.time() < until else None
            if refusal := agent.send(RoutedCall(request, revision)) if agent else "gone":
                tell_router(request, refusal)
            return
        digest, _, proof = note.removeprefix(b"order ").partition(b" ")
        if time.time() < valid_until(self._keys, protocol.ADDRESSEE, order_subject(request.target, digest), proof):
            self.background.spawn("order", self._obey(request, digest))
        else:
            request.respond(401, b"this is a runner, which serves only load balancers that have its secret\n")

    def _check_call(self, note: bytes) -> tuple[str, str, int]:
        """From `call WORKER REVISION PROOF`."""
        _, worker, revision, proof = (*note.decode(errors="replace").split(" ", 3), "", "")[:4]
        found = f"local:{worker}", revision, valid_until(self._keys, worker, call_subject(revision), proof.encode())
        if len(self._proven) >= MAX_REMEMBERED:
            self._proven.clear()
        if found[2]:
            self._proven[note] = found
        return found

    async def _obey(self, request: Request, digest: bytes) -> None:
        path = request.target.removeprefix(encryption.PREFIX).decode(errors="replace")
        try:
            body = await request.read(protocol.MAX_MESSAGE_BYTES)
            if hashlib.sha256(body).hexdigest().encode() != digest:
                request.respond(401, b"the order is not the one that was signed\n")
            elif path not in (protocol.WATCH, protocol.TELL, protocol.ASK):
                request.respond(404, b"this runner knows no such order\n")
            elif request.target.startswith(encryption.PREFIX):
                order, reply_key = encryption.unseal(self._keys, protocol.ADDRESSEE, request.target, body)
                request.respond(200, reply_key.seal(await self._carry_out(path, order)), encryption.CONTENT_TYPE)
            else:
                reply = await self._carry_out(path, body)
                proof = f"{protocol.REPLY_PROOF}: {protocol.reply_proof(self._keys, digest, reply)}\r\n"
                request.respond(200, reply, JSON + proof.encode())
        except ClientGone:
            pass
        except (msgspec.DecodeError, encryption.DecryptionError) as error:
            request.respond(400, f"the order is malformed: {error}\n".encode())
        except Exception:
            request.respond(500, b"the order failed; see the runner's log\n")
            raise

    async def _carry_out(self, path: str, order: bytes) -> bytes:
        if path == protocol.WATCH:
            return msgspec.json.encode(await self._runner.watch(msgspec.json.decode(order, type=protocol.Watch)))
        if path == protocol.ASK:
            return await self._answer(order)
        tell = msgspec.json.decode(order, type=protocol.CommandBatch)
        for message in tell.messages if tell.runner == self._runner.id else ():
            self._runner.take(message)
        return b""

"""A runner's HTTP server: calls for its workers, and the balancers' control requests. All must be signed."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable

import msgspec

from fissile.agent.core import Agent
from fissile.agent.sidecar import IDLE_CLOSE_RESPONSE, LIMITS, RoutedCall, respond_with_error
from fissile.auth.authenticator import RequestAuthenticator
from fissile.auth.certificates import Identity
from fissile.auth.keys import Keyring
from fissile.http.multiplex.server import MultiplexingServer
from fissile.http.server.connection import ServerConnection
from fissile.http.server.request import Request
from fissile.http.server.tls import TlsOrPlain
from fissile.multinode import protocol
from fissile.multinode.runner.executor import Runner
from fissile.protocol.control import ControlHandler


class _TlsOrPlainServer(MultiplexingServer):
    """A Server that also takes plain HTTP, from a balancer that is yet to be upgraded."""

    def _protocol(self) -> asyncio.Protocol:
        assert self.tls
        return TlsOrPlain(ServerConnection(self), self.tls, self.limits.head_seconds)


class RunnerServer:
    def __init__(
        self, runner: Runner, shared: Keyring, tls: ssl.SSLContext | None, query: Callable[[bytes], Awaitable[bytes]]
    ) -> None:
        """With no `tls`, the certificate is derived from the secret."""
        self._keys = protocol.runner_keys(shared)
        server, tls = (
            (MultiplexingServer, tls)
            if tls
            else (_TlsOrPlainServer, Identity.of_nodes(self._keys).server_context(runner.home))
        )
        self.server = server(
            self._handle, LIMITS, idle_close_response=IDLE_CLOSE_RESPONSE, allows_half_close=False, tls=tls
        )
        self._authenticator = RequestAuthenticator(protocol.ADDRESSEE, lambda: self._keys, "local:{}".format)
        paths = [path.encode() for path in (protocol.WATCH, protocol.COMMANDS, protocol.QUERY)]
        self._control = ControlHandler(self._authenticator, paths, self._execute, (msgspec.DecodeError,), self._sign)
        self.background = self._control.background
        self._runner, self._query = runner, query
        self._agents: dict[str, Agent] = runner.workers.agents

    def _handle(self, request: Request) -> None:
        header = request.agent_header or b""
        if header.startswith(b"call "):
            if (call := self._authenticator.verify_call(header)) is None or call.address not in self._agents:
                respond_with_error(request, "gone")
            elif rejection := self._agents[call.address].send(RoutedCall(request, call.revision)):
                respond_with_error(request, rejection)
        elif not (self.server.accept_offer(request, self._authenticator.verify_call) or self._control.accept(request)):
            request.respond(401, b"this is a runner, which serves only load balancers that have its secret\n")

    def _sign(self, digest: bytes, reply: bytes) -> bytes:
        return f"{protocol.REPLY_MAC_HEADER}: {protocol.reply_mac(self._keys, digest, reply)}\r\n".encode()

    async def _execute(self, path: bytes, content: bytes) -> bytes:
        if path.decode() == protocol.WATCH:
            return msgspec.json.encode(await self._runner.watch(msgspec.json.decode(content, type=protocol.Watch)))
        if path.decode() == protocol.QUERY:
            return await self._query(content)
        batch = msgspec.json.decode(content, type=protocol.CommandBatch)
        for message in batch.messages if batch.runner == self._runner.id else ():
            self._runner.handle(message)
        return b""

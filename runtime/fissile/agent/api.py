"""The function's way to the router's API: a socket of the worker's own, so its code needs no key and no address.

The agent says who is calling, which the code cannot change. docs/functions/sdk.md has the API.
"""

import asyncio
import contextlib
import hmac
import json
import socket
import ssl
import time
from collections.abc import Callable, Collection
from functools import lru_cache
from urllib.parse import urlsplit

from fissile.agent import files, lineage
from fissile.agent.layout import Layout
from fissile.agent.load import LoadConfig, LoadedRevision
from fissile.auth.encryption import DecryptionError
from fissile.auth.keys import Keyring, mac
from fissile.base.tasks import Background
from fissile.http.client import KeepAliveClient, NoReply, NotSent
from fissile.http.heads import JSON
from fissile.http.limits import Limits
from fissile.http.server.listener import Server
from fissile.http.server.request import ClientGone, Request
from fissile.http.sockets import CONNECT_SECONDS
from fissile.protocol import gateway, state

# On a node, all agents share one process's memory and descriptors.
MAX_CONNECTIONS = 256
MAX_BYTES_IN_FLIGHT = 4 * gateway.MAX_BODY_BYTES
_LIMITS = Limits(idle_seconds=60)


class _Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.status, self.body = status, json.dumps({"error": message, "code": code}).encode() + b"\n"
        # Nothing was done, so the caller may try again.
        self.fields = JSON + b"X-Fissile-Error: agent\r\n" + b"Retry-After: 1\r\n" * (status == 503)


class ApiProxy:
    """Until its first connection it holds only a listening socket, as most functions never use it."""

    def __init__(self, worker: str, layout: Layout, loads: Callable[[], Collection[LoadedRevision]]) -> None:
        self._worker, self._layout, self._loads = worker, layout, loads
        self._unix: socket.socket | None = None
        self._tcp: socket.socket | None = None
        self._servers: dict[socket.socket, Server] = {}
        self._tokens: list[str] = []
        self._bytes = 0
        self._background = Background()
        self._client = lru_cache(1)(self._connect)

    def open(self, config: LoadConfig) -> dict[str, str]:
        """Call it before the code runs. Gives the variables of Fission's state clients. Raises OSError."""
        layout = self._layout
        if not (layout.api_dir and config.router_url and (keys := layout.keys(config.namespace))):
            return {}
        if self._unix is None:
            (path := layout.api_dir / gateway.SOCKET).unlink(missing_ok=True)
            self._unix = self._listen(socket.socket(socket.AF_UNIX), str(path), self._handle)
            if layout.is_other_user or layout.state_dir:  # the folder decides who gets this far
                path.chmod(0o666)
        if not config.keyspace or config.shared:
            return {}
        if self._tcp is None:
            self._tcp = self._listen(socket.socket(), ("127.0.0.1", layout.state_port), self._handle_with_token)
            # Derived, so that it is the same after a restart of the agent. It ends with the worker.
            self._tokens = [mac(key, f"state {self._worker}".encode()) for key in (keys.current, keys.old) if key]
            content = {"namespace": config.namespace, "keyspace": config.keyspace, "token": self._tokens[0]}
            files.write_beside_code(layout, state.TOKEN_FILE, json.dumps(content).encode())
        return {
            state.URL_VARIABLE: f"http://127.0.0.1:{self._tcp.getsockname()[1]}",
            state.TOKEN_PATH_VARIABLE: str(layout.runtime_code_dir / state.TOKEN_FILE),
        }

    def close(self) -> None:
        for listener in filter(None, (self._unix, self._tcp)):
            if listener.fileno() >= 0:
                asyncio.get_running_loop().remove_reader(listener)
                listener.close()
        self._background.cancel()
        while self._servers:
            self._servers.popitem()[1].close()

    def _listen(
        self, listener: socket.socket, address: str | tuple[str, int], handler: Callable[[Request], None]
    ) -> socket.socket:
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
        except OSError:
            listener.close()
            raise
        listener.setblocking(False)
        self._watch(listener, handler)
        return listener

    def _watch(self, listener: socket.socket, handler: Callable[[Request], None]) -> None:
        if listener.fileno() >= 0:
            asyncio.get_running_loop().add_reader(listener, self._accept, listener, handler)

    def _accept(self, listener: socket.socket, handler: Callable[[Request], None]) -> None:
        if (server := self._servers.get(listener)) is None:
            server = self._servers[listener] = Server(handler, _LIMITS, allows_half_close=False)
        with contextlib.suppress(OSError):
            if len(server.connections) < MAX_CONNECTIONS:
                self._background.spawn("adopt a connection", server.adopt(listener.accept()[0]))
                return
        server.loop.remove_reader(listener)  # the rest wait in the kernel's queue
        server.loop.call_later(0.02, self._watch, listener, handler)

    def _handle_with_token(self, request: Request) -> None:
        """Other workers on a node can reach that port."""
        given = (request.get(b"authorization") or b"").removeprefix(b"Bearer ")
        if any(hmac.compare_digest(given, token.encode()) for token in self._tokens):
            is_state = request.target.startswith(state.PATH.encode())
            refusal = None if is_state else _Refusal(404, "no_such_path", "this port has only the state API")
        else:
            refusal = _Refusal(*((403, "forbidden") if given else (401, "unauthorized")), "the token is not this one's")
        if refusal:
            request.respond(refusal.status, refusal.body, refusal.fields)
        else:
            self._handle(request)

    def _handle(self, request: Request) -> None:
        request.on_gone = self._background.spawn("ask the API", self._serve(request)).cancel  # type: ignore[assignment]

    async def _serve(self, request: Request) -> None:
        size = request.length if request.length >= 0 else gateway.MAX_BODY_BYTES
        self._bytes += size
        try:
            if size > gateway.MAX_BODY_BYTES:
                raise _Refusal(413, "too_large", f"a function can send {gateway.MAX_BODY_BYTES} bytes at a time")
            if self._bytes > MAX_BYTES_IN_FLIGHT:
                raise _Refusal(503, "busy", "this worker is sending too many large bodies at once")
            status, fields, body = await self._ask(request, await request.read(gateway.MAX_BODY_BYTES))
            request.respond(status, body, fields)
        except _Refusal as refusal:
            request.respond(refusal.status, refusal.body, refusal.fields)
        except ClientGone:
            pass
        finally:
            self._bytes -= size

    async def _ask(self, request: Request, body: bytes) -> tuple[int, bytes, bytes]:
        load = self._caller(request)
        config, fields = load.config, lineage.with_parent(request, load.open_calls())
        if (keys := self._layout.keys(config.namespace)) is None:
            raise _Refusal(503, "unreachable", "the worker's key is not there")
        head = b"%b %b HTTP/1.1\r\nHost: localhost\r\n%b\r\n" % (request.method, request.target, fields.lines)
        holder = fields.call and f"{self._worker} {fields.call}"
        about = {"head": head.decode("latin-1"), "function": config.function_name, "worker": holder}
        about, content = gateway.unpack(await self._send(config, keys, gateway.pack(about, body)))
        return int(about["status"]), about["fields"].encode("latin-1"), content

    async def _send(self, config: LoadConfig, keys: Keyring, content: bytes) -> bytes:
        sealed, url = gateway.seal(keys, config.namespace, content, time.time()), urlsplit(config.router_url)
        head = f"POST {url.path.rstrip('/')}{gateway.AGENT_PATH} HTTP/1.1\r\nHost: {url.netloc}\r\n"
        message = b"%b%bContent-Length: %d\r\n\r\n%b" % (head.encode(), sealed.fields, len(sealed.body), sealed.body)
        try:
            reply = await self._client(config.router_url).send(message)
            if reply.status == 200:
                return sealed.reply_key.decrypt(reply.body)
        except NotSent as error:
            raise _Refusal(503, "unreachable", f"the router at {url.netloc} cannot be reached: {error}") from None
        except (NoReply, DecryptionError) as error:
            raise _Refusal(502, "no_reply", f"the router at {url.netloc} gave no valid reply: {error}") from None
        status = 503 if reply.status == 503 else 502
        raise _Refusal(status, "no_reply", f"the router at {url.netloc} responded {reply.status} to the worker")

    def _caller(self, request: Request) -> LoadedRevision:
        """The functions of a shared worker run in one process, so it is taken at its word."""
        loads, named = list(self._loads()), (request.get(b"x-fission-function-name") or b"").decode("latin-1")
        for candidates in (
            loads,
            [load for load in loads if load.config.function_name == named],
            [load for load in loads if load.calls or load.phase == "loading"],
        ):
            if len(candidates) == 1:
                return candidates[0]
        if not loads:  # a preloaded worker, whose import is paused before any code of the function's
            raise _Refusal(503, "unreachable", "the worker has no function yet")
        raise _Refusal(400, "bad_request", "the worker holds several functions; send X-Fission-Function-Name")

    def _connect(self, router_url: str) -> KeepAliveClient:
        url, tls = urlsplit(router_url), None
        if url.scheme == "https":
            tls = self._layout.router_tls or ssl.create_default_context(), url.hostname or ""
        address = url.hostname or "", url.port or (443 if tls else 80)
        return KeepAliveClient(address, CONNECT_SECONDS, tls, gateway.MAX_SEALED_BYTES)

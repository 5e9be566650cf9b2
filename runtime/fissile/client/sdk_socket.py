"""The SDK's socket outside a worker: it signs each request with the user's key, and sends it to the target's router."""

import json
import shutil
import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlencode

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.client.router import SignedClient
from fissile.client.services import NoEndpoint
from fissile.environments import catalog
from fissile.model.invoking import API_PREFIX
from fissile.protocol.gateway import MAX_BODY_BYTES, SOCKET, SOCKET_VARIABLE

NODE_MODULES = catalog.BUILTINS["node"].folder / "server" / "sdk"
_FRAMING = ("host", "connection", "content-length", "transfer-encoding", "expect", "keep-alive")


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads, request_queue_size = True, socket.SOMAXCONN
    client: SignedClient
    namespace: str


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def relay(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            self._refuse(413, "too_large", f"send a Content-Length, of {MAX_BODY_BYTES} bytes at most")
            return
        path, _, query = self.path.partition("?")
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _FRAMING}
        if path.startswith("/v1/call/"):  # its query is the function's
            query = urlencode({"query": query})
        target = f"{API_PREFIX}{path}?{query}&namespace={self.server.namespace}"
        try:
            with self.server.client.open(self.command, target, self.rfile.read(int(length)), headers, None) as reply:
                status, fields, body = reply.status, reply.headers.items(), reply.read()
        except UserError as error:
            self._refuse(*((503, "unreachable") if isinstance(error, NoEndpoint) else (502, "no_router")), str(error))
        else:
            self._send(status, fields, body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def log_message(self, format: str, *args: object) -> None:
        """The script owns the terminal."""

    def _refuse(self, status: int, code: str, message: str) -> None:
        fields = [("Content-Type", "application/json"), ("X-Fissile-Error", "client"), ("Retry-After", "1")]
        self._send(status, fields, json.dumps({"error": message, "code": code}).encode())

    def _send(self, status: int, fields: list[tuple[str, str]], body: bytes) -> None:
        with suppress(OSError):  # the script has stopped waiting
            self.send_response_only(status)
            for name, value in fields:
                if name.lower() not in _FRAMING:
                    self.send_header(name, value)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)


@contextmanager
def serving(api: Api, namespace: str) -> Iterator[dict[str, str]]:
    """Gives the variables that lead an SDK to it. Only this user can reach it."""
    client = SignedClient(api, namespace)
    folder = tempfile.mkdtemp(prefix="fissile-", dir="/tmp")  # a socket's path must be short
    try:
        with _Server(str(Path(folder, SOCKET)), _Handler) as server:
            server.client, server.namespace = client, namespace
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            try:
                yield {SOCKET_VARIABLE: str(Path(folder, SOCKET))}
            finally:
                server.shutdown()
    finally:
        shutil.rmtree(folder, ignore_errors=True)

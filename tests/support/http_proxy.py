"""An HTTP proxy on loopback that notes what it is asked for. It dials one host, whichever is named."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class _Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        with self._dial(f"//{self.path}") as far:
            self.send_response(200)
            self.end_headers()
            self._join(far)

    def do_GET(self):
        with self._dial(self.path) as far:
            far.sendall(
                f"GET {urlsplit(self.path).path or '/'} HTTP/1.0\r\nHost: {self.headers['Host']}\r\n\r\n".encode()
            )
            self._join(far)

    def log_message(self, *_):
        pass

    def _dial(self, url):
        self.asked.append((self.command, self.path, self.headers["Proxy-Authorization"]))
        return socket.create_connection((self.leads_to, urlsplit(url).port))

    def _join(self, far):
        other = {far: self.connection, self.connection: far}
        with suppress(ConnectionError):
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@contextmanager
def serving(handler, tls=None):
    """Gives the port on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def http_proxy(host="127.0.0.1"):
    """Gives its address, and the list of each request's method, target and login."""

    class Handler(_Handler):
        asked, leads_to = [], host

    with serving(Handler) as port:
        yield f"127.0.0.1:{port}", Handler.asked

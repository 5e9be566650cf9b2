"""An HTTPS proxy through which builds in the cluster install packages from this machine's indexes."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness import network


class _Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        host, _, port = self.path.rpartition(":")
        if port != "443":
            self.send_error(403)
            return
        try:
            with network.outside():
                far = socket.create_connection((host, 443), timeout=60)
        except OSError:
            self.send_error(502)
            return
        self.send_response(200)
        self.end_headers()
        other = {far: self.connection, self.connection: far}
        with far, suppress(OSError):
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 20):
                other[ready].sendall(data)
        self.close_connection = True

    def log_message(self, *_):
        pass


@contextmanager
def serving(address):
    """Gives the variables for the Secret `fissile-build`."""
    with ThreadingHTTPServer((address, 0), _Tunnel) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield {"HTTPS_PROXY": f"http://{address}:{server.server_port}"}
        finally:
            server.shutdown()

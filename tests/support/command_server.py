"""A server for tests of commands, with the standard library alone: `python3 server.py [HOST [PORT]]`."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SOURCE = Path(__file__).read_text()
meeting = threading.Barrier(3)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/crash":
            os._exit(3)
        elif self.path == "/hang":
            threading.Event().wait()
        elif self.path == "/meet":
            meeting.wait(60)
        elif self.path == "/hog":
            subprocess.run([sys.executable, "-c", "held = b'x' * (300 << 20); input()"], stdin=os.pipe()[0])
        seen = {"path": self.path, "host": self.headers["Host"], "port": self.server.server_port, "pid": os.getpid()}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(seen | {"files": sorted(os.listdir())}).encode())  # noqa: PTH208

    def log_message(self, *_):
        pass


def stop(*_):
    time.sleep(0.3)  # Its shell has gone by then.
    print("stopped in order", flush=True)
    os._exit(0)


def serve(host=None, port=None):
    host = os.environ["HOST"] if host is None else host
    ThreadingHTTPServer.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    signal.signal(signal.SIGTERM, stop)
    server = ThreadingHTTPServer((host, int(port or os.environ["PORT"])), Handler)
    print("listening on", server.server_port)
    server.serve_forever()


if __name__ == "__main__":
    serve(*sys.argv[1:])

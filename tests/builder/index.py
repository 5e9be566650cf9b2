"""A package index of the tests' own, as builder pods have no route out."""

import base64
import functools
import http.server
import io
import json
import os
import ssl
import subprocess
import sys
import tempfile
import threading
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.harness import install, network
from tests.harness.shell import CACHE, ROOT, locked

EXAMPLES = ROOT / "examples"
IMAGE_PYTHON = "3.11"  # that of the tests' base image


class _Handler(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.requests.append(self.path)
        if self.server.login and self.headers["Authorization"] != f"Basic {self.server.login}":
            return self.send_error(401)
        if self.path != "/npm/bytes":
            return super().send_head()
        release = {"name": "bytes", "version": "3.1.2", "dist": {"tarball": f"{self.server.url}/npm/bytes-3.1.2.tgz"}}
        body = json.dumps({"name": "bytes", "dist-tags": {"latest": "3.1.2"}, "versions": {"3.1.2": release}}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return io.BytesIO(body)

    def copyfile(self, source, target):
        with suppress(ConnectionError):  # uv hangs up once it has a wheel's metadata
            super().copyfile(source, target)

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, host, login="", tls=False):
    """Yields a server with `url` and `requests`. With `tls`, the folder holds tls.crt and tls.key."""
    with http.server.ThreadingHTTPServer((host, 0), functools.partial(_Handler, directory=folder)) as server:
        server.requests, server.login = [], base64.b64encode(login.encode()).decode()
        server.url = f"{'https' if tls else 'http'}://{host}:{server.server_port}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def write_wheel(folder, name, code):
    """In the layout of a simple index."""
    (folder / name).mkdir(parents=True)
    with zipfile.ZipFile(folder / name / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", code)
        wheel.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        wheel.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{name}-1.0.dist-info/RECORD", "")


def variables_for(url):
    """What sends each language's tool to a server of `real_packages`."""
    return {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": f"{url}/wheels/",
        "npm_config_registry": f"{url}/npm/",
        "GOPROXY": f"{url}/go/cache/download",
    }


def real_packages():
    """A folder with pandas and what the examples depend on, fetched once by each language's own tool."""
    install.require("npm", "go")
    pythons = sorted({IMAGE_PYTHON, "{}.{}".format(*sys.version_info)})
    folder = CACHE / f"index-{'-'.join(pythons)}"
    with locked("index"), network.outside():
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                _fetch(Path(scratch), pythons).rename(folder)
    return folder


def _fetch(scratch, pythons):
    def run(*command, cwd=scratch, **variables):
        done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stdout + done.stderr

    folder = scratch / "index"
    (folder / "npm").mkdir(parents=True)
    run(sys.executable, "-m", "venv", "venv")
    wanted = "pandas==2.2.3", "numpy==2.2.6", "-r", EXAMPLES / "python" / "sizes" / "requirements.txt"
    for python in pythons:
        options = f"--python-version={python}", "--only-binary=:all:", f"--dest={folder / 'wheels'}"
        run(scratch / "venv" / "bin" / "pip", "download", *options, *wanted)
    run("npm", "pack", "bytes@3.1.2", cwd=folder / "npm")
    run("go", "mod", "download", cwd=EXAMPLES / "go" / "sizes", GOMODCACHE=str(folder / "go"), GOFLAGS="-modcacherw")
    return folder

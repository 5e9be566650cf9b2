"""An environment's server as a child process, and a client for it."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

TIMEOUT_SECONDS = 90


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {TIMEOUT_SECONDS} s for {what}")
        time.sleep(0.01)


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        return json.loads(self.body)


class Client(http.client.HTTPConnection):
    """One connection, which is never opened a second time."""

    def __init__(self, address: Path | int) -> None:
        super().__init__("function", timeout=TIMEOUT_SECONDS)
        self.auto_open = 0
        self.sock = connect(address)

    def ask(
        self, method: str, target: str, body: bytes | Iterable[bytes] | None, headers: Mapping[str, str]
    ) -> Response:
        self.request(method, target, body, headers)
        response = self.getresponse()
        return Response(response.status, response.headers, response.read())


def connect(address: Path | int) -> socket.socket:
    if isinstance(address, int):
        return socket.create_connection(("127.0.0.1", address), TIMEOUT_SECONDS)
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.connect(str(address))
    except OSError:
        sock.close()
        raise
    sock.settimeout(TIMEOUT_SECONDS)
    return sock


class Server:
    """With `on_port`, the server is run the way Fission runs it: one TCP port, and no socket folder."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str] = {}, on_port: bool = False) -> None:
        self._scratch = tempfile.TemporaryDirectory(dir="/tmp")  # A socket's path holds about 100 bytes.
        self.folder = Path(self._scratch.name)
        self.calls: Path | int = self.folder / "call.sock"
        self.control: Path | int = self.folder / "control.sock"
        self._command = command
        # A worker is given neither, and the first would hide a log that is buffered.
        unset = {"PYTHONUNBUFFERED": "", "PYTHONDONTWRITEBYTECODE": ""}
        self._variables = {**os.environ, **unset, **variables, "TMPDIR": str(self.folder)}
        if on_port:
            with socket.create_server(("127.0.0.1", 0)) as free:
                self.calls = self.control = free.getsockname()[1]
            self._variables["PORT"] = str(self.calls)
        else:
            self._variables["FISSILE_SOCKET_DIR"] = str(self.folder)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._scratch.cleanup()

    def start(self) -> None:
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self._command,
                env=self._variables,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(self._listens, "the server to listen")

    def kill(self) -> None:
        if hasattr(self, "process"):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text("utf-8", errors="replace")

    def wait_for_log(self, text: str) -> None:
        wait_until(lambda: text in self.log, f"{text!r} in the log")

    def control_request(self, method: str, target: str, body: object = None) -> Response:
        payload = None if body is None else json.dumps(body).encode()
        with contextlib.closing(Client(self.control)) as client:
            return client.ask(method, target, payload, {"Content-Type": "application/json"} if payload else {})

    def specialize(self, code: Path, entry_point: str = "", uid: str = "uid-1", **fields: object) -> Response:
        metadata = {"name": "probe", "namespace": "default", "uid": uid}
        spec = {"filepath": str(code), "functionName": entry_point, "url": "", "FunctionMetadata": metadata}
        return self.control_request("POST", "/v2/specialize", {**spec, "envVersion": 2, **fields})

    def load(self, code: Path, entry_point: str = "", uid: str = "uid-1", **fields: object) -> None:
        response = self.specialize(code, entry_point, uid, **fields)
        if response.status != 200:
            raise AssertionError(f"specialization gave {response.status}: {response.text}\n{self.log}")

    def call(
        self,
        method: str = "GET",
        target: str = "/",
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] = {},
    ) -> Response:
        with contextlib.closing(Client(self.calls)) as client:
            return client.ask(method, target, body, headers)

    def _listens(self) -> bool:
        if self.process.poll() is not None:
            raise AssertionError(f"the server ended with status {self.process.returncode}:\n{self.log}")
        with contextlib.suppress(OSError), connect(self.control):
            return True
        return False

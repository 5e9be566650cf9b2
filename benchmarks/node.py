"""An embedded node in a home of its own, driven through the CLI as a user would."""

import contextlib
import http.client
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.load import Target
from benchmarks.processes import PATIENCE_SECONDS, BenchmarkError, free_port, running

FISSILE = str(Path(sys.executable).with_name("fissile"))


class Node:
    pid: int
    start_seconds: float

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = free_port()
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("FISSILE_")}
        self.variables["FISSILE_HOME"] = str(folder / "home")

    def deploy(self, name: str, source: str, *options: str) -> Target:
        code = self.folder / f"{name}.py"
        code.write_text(source)
        self.cli("fn", "create", "--name", name, "--env", "python", "--code", str(code), "--url", f"/{name}", *options)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (status := self.get(f"/{name}")[0]) != 200:
            if time.monotonic() > deadline:
                raise BenchmarkError(f"/{name} answers {status}")
            time.sleep(0.05)
        return Target(f"http://127.0.0.1:{self.port}/{name}", self.pid)

    def get(self, path: str) -> tuple[int, bytes]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE_SECONDS)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read()

    def is_ready(self) -> bool:
        try:
            return self.get("/readyz")[0] == 200
        except OSError:
            return False

    def cli(self, *arguments: str) -> None:
        result = subprocess.run([FISSILE, *arguments], env=self.variables, capture_output=True, text=True)
        if result.returncode:
            raise BenchmarkError(f"fissile {' '.join(arguments)} failed:\n{result.stderr}")


@contextlib.contextmanager
def embedded(folder: Path) -> Iterator[Node]:
    node, began = Node(folder), time.perf_counter()
    command = [FISSILE, "start", "--port", str(node.port), "--api-port", str(free_port())]
    with running(command, folder / "node.log", node.is_ready, node.variables) as node.pid:
        node.start_seconds = time.perf_counter() - began
        yield node

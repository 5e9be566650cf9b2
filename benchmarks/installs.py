"""What is measured: an embedded node, or anything with Fission's CLI. `cluster.py` has the third kind."""

import base64
import contextlib
import http.client
import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from benchmarks.load import Target
from benchmarks.processes import PATIENCE_SECONDS, BenchmarkError, children, family, free_port, pss_mb, running, settle
from fissile.client import manifests
from fissile.client.api import Api
from fissile.client.target import local_node
from fissile.model import kinds
from fissile.model.schema.fields import Json
from fissile.settings.home import Home

FISSILE = str(Path(sys.executable).with_name("fissile"))
ENVIRONMENT = "bench"
ONE_WARM_WORKER = {"requestsPerPod": 500, "concurrency": 1, "idletimeout": 3600}
_KINDS = {kind.name: kind for kind in kinds.FISSION_KINDS}


class Install:
    target: str
    namespace = "default"
    image = "builtin:python"
    api: Api | None = None
    """None for an external install, where the CLI is the only way in."""

    def __init__(self, folder: Path, url: str, command: Sequence[str], variables: dict[str, str]) -> None:
        self.folder, self.url, self.command, self.variables = folder, url.rstrip("/"), command, variables
        self._has_environment = False

    def deploy(self, name: str, source: str, **spec: object) -> Target:
        """A Python function at `/name`, once it answers. `spec` adds to the Function's."""
        self.create([*self.function(name, source, **spec), self.route(name, name)])
        self.wait_for(f"/{name}")
        return Target(f"{self.url}/{name}", self.processes(name))

    def function(self, name: str, source: str, **spec: object) -> list[Json]:
        """Its objects, for `create`. The first function's include the Environment, with a pool of three."""
        archive = {"type": "literal", "literal": base64.b64encode(source.encode()).decode()}
        package = {"environment": manifests.reference(self.namespace, ENVIRONMENT), "deployment": archive}
        function = manifests.function(self.namespace, ENVIRONMENT, name) | spec
        objects = [
            kinds.PACKAGE.manifest(self.namespace, name, spec=package),
            kinds.FUNCTION.manifest(self.namespace, name, spec=function),
        ]
        if not self._has_environment:
            self._has_environment = True
            runtime = {"version": 3, "poolsize": 3, "runtime": {"image": self.image}}
            objects.insert(0, kinds.ENVIRONMENT.manifest(self.namespace, ENVIRONMENT, spec=runtime))
        return objects

    def route(self, name: str, function: str, url: str = "") -> Json:
        spec = manifests.route(function, url or f"/{name}", methods=["GET", "POST"])
        return kinds.HTTP_TRIGGER.manifest(self.namespace, name, spec=spec)

    def create(self, objects: Sequence[Json]) -> None:
        """Returns when they are stored, which is before they are live."""
        assert self.api
        for each in objects:
            self.api.create(_KINDS[each["kind"]], each)

    def processes(self, function: str) -> dict[str, list[int]]:
        """The ids of those that a call to it passes through, by their job, where they are on this machine."""
        return {}

    def target_at(self, url: str, function: str) -> Target:
        """For a function whose workers come and go."""
        return Target(url, find=lambda: self.processes(function))

    def workers_started(self) -> int:
        """Those that have loaded a function, whether or not they still run. A deploy's trial is one."""
        return int(self.metric("fission_function_cold_starts_total"))

    def metric(self, name: str, label_value: str = "") -> float:
        """The sum of its series, or of those with that value in a label, in the executor's process."""
        series = re.findall(rf"^{name}({{.*}})? (\S+)$", self._executor_metrics(), re.MULTILINE)
        return sum(float(value) for labels, value in series if not label_value or f'"{label_value}"' in labels)

    def _executor_metrics(self) -> str:
        assert self.api
        with self.api.open("GET", "/metrics", None, {}) as reply:
            return reply.read().decode()

    def get(self, path: str) -> tuple[int, bytes]:
        """On a new connection."""
        url = urlsplit(self.url)
        connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        with contextlib.closing(connect(url.netloc, timeout=PATIENCE_SECONDS)) as connection:
            connection.request("GET", url.path + path)
            response = connection.getresponse()
            return response.status, response.read()

    def wait_for(self, path: str, pause: float = 0.05) -> None:
        deadline = time.monotonic() + 2 * PATIENCE_SECONDS
        while (answer := self.get(path))[0] != 200:
            if time.monotonic() > deadline:
                raise BenchmarkError(f"{path} answers {answer[0]}: {answer[1][:500]!r}")
            time.sleep(pause)

    def cli(self, *arguments: str) -> str:
        command = [*self.command, *arguments]
        result = subprocess.run(command, env=self.variables, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if result.returncode:
            raise BenchmarkError(f"{' '.join(command)} failed:\n{result.stderr}")
        return result.stdout


Installs = Callable[[], AbstractContextManager[Install]]
"""Lends an install with nothing deployed, once for each part."""


class Node(Install):
    target = "embedded"
    pid: int
    start_seconds: float

    def is_ready(self) -> bool:
        try:
            return self.get("/readyz")[0] == 200 and Home(self.folder / "home").address.exists()
        except OSError:
            return False

    def processes(self, function: str) -> dict[str, list[int]]:
        return {"node": [self.pid], "workers": children(self.pid)}

    def memory_at_rest(self) -> float:
        """In MB, with all its workers, once its pools have filled."""
        settle(lambda: family(self.pid))
        return pss_mb(family(self.pid))


@contextlib.contextmanager
def embedded(*arguments: str, **variables: str) -> Iterator[Node]:
    """A new `fissile start`, in an empty home."""
    with scratch() as folder:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("FISSILE_")}
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # With it, every start would compile all that it imports.
        variables = inherited | {"FISSILE_HOME": str(folder / "home")} | variables
        node = Node(folder, f"http://127.0.0.1:{(port := free_port())}", [FISSILE], variables)
        command = [FISSILE, "start", "--port", str(port), "--api-port", str(free_port()), *arguments]
        began = time.perf_counter()
        with running(command, folder / "node.log", node.is_ready, variables) as node.pid:
            node.start_seconds = time.perf_counter() - began
            target = local_node(Home(folder / "home"))
            assert target
            with Api(target) as node.api:
                yield node


class External(Install):
    """Objects go in by `spec apply`, which takes over none that exist, and out by `spec destroy`."""

    target = "external"

    def __init__(self, folder: Path, url: str, command: Sequence[str], image: str, namespace: str) -> None:
        super().__init__(folder, url, command, dict(os.environ))
        self.image, self.namespace = image, namespace
        self._specs = folder / "specs"

    def create(self, objects: Sequence[Json]) -> None:
        if not self._specs.exists():
            self._specs.mkdir()
            config = {"apiVersion": "fission.io/v1", "kind": "DeploymentConfig", "name": "bench"}
            (self._specs / "fission-deployment-config.yaml").write_text(
                yaml.safe_dump(config | {"uid": str(uuid.uuid4())})
            )
        with (self._specs / "objects.yaml").open("a") as file:
            yaml.safe_dump_all(objects, file, explicit_start=True)
        self.cli("spec", "apply", "--specdir", str(self._specs))

    def clear(self) -> None:
        if self._specs.exists():
            self.cli("spec", "destroy", "--specdir", str(self._specs))


@contextlib.contextmanager
def external(url: str, command: Sequence[str], image: str, namespace: str) -> Iterator[External]:
    with scratch() as folder:
        install = External(folder, url, command, image, namespace)
        try:
            yield install
        finally:
            install.clear()


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="fissile-bench-") as folder:
        yield Path(folder)

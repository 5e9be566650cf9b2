"""An embedded node for tests: a real `fissile start` in a home of its own, on free ports."""

import json
import os
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from email.message import Message
from functools import partial
from pathlib import Path
from typing import Any, Self

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.api import Api
from fissile.client.deploy import fdk, funcfile, projects, steps
from fissile.client.inspect import waiter
from fissile.client.router import router_url
from fissile.client.target import local_node
from fissile.http.blocking import Transport
from fissile.model.fn import stored
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER
from fissile.model.schema.fields import Json
from fissile.settings.home import Home

NAMESPACE = "default"
TIMEOUT_SECONDS = 90
PROGRAM = (sys.executable, "-P", "-m", "fissile.cli")
# A shell's own would point commands elsewhere, or start a node of another type or address.
_NOT_INHERITED = ("FISSILE_URL", "FISSILE_TOKEN", "FISSILE_HOST", "FISSION_DEFAULT_NAMESPACE", "FISSION_ROUTER_", "FN_")


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Message
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)


class Node:
    """A context manager. `variables` go to the node and to the CLI; `arguments` go to `fissile start`."""

    api: Api
    url: str  # the router's

    def __init__(self, home: Path, variables: Mapping[str, str] | None = None, arguments: Sequence[str] = ()) -> None:
        self.home, self._arguments = Home(home), arguments
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        # With no kubeconfig, a command cannot fall through to a real cluster once the node is gone.
        self.variables |= {"FISSILE_HOME": str(home), "KUBECONFIG": os.devnull, "KUBERNETES_SERVICE_HOST": ""}
        self.variables |= variables or {}
        self.process: subprocess.Popen[bytes] | None = None
        self._output = home / "node.log"

    def start(self) -> Self:
        """Returns once functions can be called. After a `stop` the state is the same, and the ports are new."""
        self.home.root.mkdir(parents=True, exist_ok=True)
        before = self._output.stat().st_size if self._output.exists() else 0
        with self._output.open("ab") as output:
            command = [*PROGRAM, "start", "--port", "0", "--api-port", "0", *self._arguments]
            self.process = subprocess.Popen(
                command, env=self.variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while b"Fissile is running" not in self._output.read_bytes()[before:]:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop(signal.SIGKILL)
                raise UserError(f"The node did not start:\n{self.output()}")
            time.sleep(0.02)
        if (target := local_node(self.home)) is None:
            raise UserError(f"The node ended:\n{self.output()}")
        self.api = Api(target)
        self.url = target.router_url or router_url(self.api)
        return self

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int | None:
        """Gives the node's exit status."""
        if hasattr(self, "api"):
            self.api.close()
        if self.process is None:
            return None
        self.process.send_signal(how)
        try:
            return self.process.wait(TIMEOUT_SECONDS)
        finally:
            self.process.kill()

    def deploy(
        self,
        path: str | Path,
        name: str | None = None,
        *,
        environment: str | None = None,
        entrypoint: str | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> str:
        """As `fissile deploy`. Gives the function's path, or raises with the traceback if it does not load."""
        edit = partial(_set_variables, variables or {})
        if func_file := funcfile.find(Path(path)):
            if name:
                raise UserError(f"{func_file} gives the name.", "Edit it, and leave out `name`.")
            fdk_project = funcfile.examine(func_file, None, environment, entrypoint, None, warnings.warn)
            name, routes, paths = fdk.deploy(self.api, NAMESPACE, fdk_project, edit)
        else:
            project = projects.examine(Path(path), environment, entrypoint)
            name = name or manifests.name_of_code(project.path)
            trigger = steps.deploy(self.api, NAMESPACE, name, project, edit=edit)
            routes, paths = [trigger["metadata"]["name"]], [manifests.path_of(trigger["spec"])]
        waiter.wait_for_function(self.api, NAMESPACE, name)
        for route in routes:
            waiter.wait_until_ready(self.api, HTTP_TRIGGER, NAMESPACE, route)
        return paths[0]

    def call(
        self,
        path: str,
        method: str | None = None,
        *,
        body: bytes | str | None = None,
        json_body: object = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> Reply:
        """Through the router. The method is GET, or POST if there is a body."""
        if json_body is not None:
            body, headers = json.dumps(json_body), {"Content-Type": "application/json", **(headers or {})}
        content = body.encode() if isinstance(body, str) else body
        router = Transport(self.url, "the node's router", "See the node's output.", keep_alive=False)
        with router.open(method or ("GET" if body is None else "POST"), path, content, headers, timeout) as reply:
            return Reply(reply.status, reply.headers, reply.read())

    def cli(self, *words: object, check: bool = True, **options: Any) -> "subprocess.CompletedProcess[str]":
        """Runs `fissile` against this node. `options`, such as `cwd` and `input`, go to `subprocess.run`."""
        options = {"env": self.variables, "timeout": TIMEOUT_SECONDS, **options}
        done = subprocess.run([*PROGRAM, *map(str, words)], capture_output=True, text=True, **options)
        if check and done.returncode:
            raise UserError(f"`fissile {' '.join(map(str, words))}` exited {done.returncode}:\n{done.stderr}")
        return done

    def output(self) -> str:
        """All that the node itself has printed."""
        return self._output.read_text(errors="replace")

    def logs(self, function: str, namespace: str = NAMESPACE) -> str:
        """All that a function's workers have printed."""
        from fissile.services.logs.formats import unmarked
        from fissile.workers.local.logfiles import function_logs

        live = self.api.find(FUNCTION, namespace, function) if self.process and self.process.poll() is None else None
        files = function_logs(self.home.root, namespace, function, live["metadata"]["uid"] if live else "")
        return unmarked("".join(path.read_text(errors="replace") for path in files))

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()


def _set_variables(variables: Mapping[str, str], function: Json) -> None:
    """An earlier test's variables are removed. Those from Fn's objects, such as a `func.yaml`'s config, stay."""
    annotations = function["metadata"].get("annotations") or {}
    staying = set(annotations.get(stored.VARIABLES, "").split()) - variables.keys()
    kept = [each for each in function["spec"].get("env") or () if each["name"] in staying]
    function["spec"]["env"] = kept + [{"name": name, "value": value} for name, value in variables.items()]

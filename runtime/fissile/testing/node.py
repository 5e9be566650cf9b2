"""An embedded node for tests: a real `fissile start` in a home of its own, on free ports."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Any, Self

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.client.deploy import config, sources, steps, urls
from fissile.client.deploy.deployment import Deployment
from fissile.client.inspect import waiter
from fissile.client.router import router_url
from fissile.client.target import local_node
from fissile.http.blocking import Transport
from fissile.model.kinds import FUNCTION
from fissile.settings.home import Home

NAMESPACE = "default"
TIMEOUT_SECONDS = 90
PROGRAM = (sys.executable, "-P", "-m", "fissile.cli")
# A shell's own would point commands elsewhere, or start a node of another type or address.
_NOT_INHERITED = (
    *("FISSILE_URL", "FISSILE_TOKEN", "FISSILE_HOST", "FISSILE_API_SOCKET"),
    *("FISSION_DEFAULT_NAMESPACE", "FISSION_ROUTER_", "FN_"),
)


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
        **settings: object,
    ) -> str:
        """As `fissile deploy`, with any key of a project file. Raises with the traceback if the code does not load.

        Gives what `call` takes: the route's path, or its URL if it has a host. That is empty with no route.
        """
        named = {"name": name, "environment": environment, "entrypoint": entrypoint, "variables": variables}
        try:
            given = config.parse({key: value for key, value in named.items() if value} | settings)
        except config.Invalid as invalid:
            raise invalid.error from None
        source = sources.read(Path(path), given, warnings.warn)
        name = sources.function_name(self.api, NAMESPACE, source)
        function = self.api.find(FUNCTION, NAMESPACE, name)
        deployment = Deployment(self.api, NAMESPACE, name, function, source, steps.ignore, warnings.warn, afresh=True)
        deployed = deployment.write(lambda: waiter.wait_for_function(self.api, NAMESPACE, name))
        for kind, trigger in deployed.triggers:
            waiter.wait_until_ready(self.api, kind, NAMESPACE, trigger)
        if not deployed.routes:
            return ""
        route = deployed.routes[0]
        return urls.route_url(self.url, route, has_ingresses=False) if route.host else route.path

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
        """Through the router, even if `path` is a URL with another host. The method is GET, or POST with a body."""
        if url := re.fullmatch(r"https?://([^/?]+)/?(.*)", path):
            path, headers = f"/{url[2]}", {"Host": url[1], **(headers or {})}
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
        from fissile.protocol.log_lines.formats import unmarked
        from fissile.workers.local.logfiles import function_logs

        live = self.api.find(FUNCTION, namespace, function) if self.process and self.process.poll() is None else None
        files = function_logs(self.home.root, namespace, function, live["metadata"]["uid"] if live else "")
        return unmarked("".join(path.read_text(errors="replace") for path in files))

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

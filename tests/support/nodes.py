"""Real nodes of each type, as one platform: on loopback, or wherever `place` starts them."""

import re
import signal
import socket
import subprocess
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

from fissile.auth.keys import Keyring
from fissile.http.blocking import Transport
from fissile.node import trust
from fissile.testing.node import PROGRAM, TIMEOUT_SECONDS, Reply
from tests.support.node import Node
from tests.support.waiting import wait_for

SECRET = "a secret that only these tests use"
MIB = 1024 * 1024


def free_ports(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def get(url, path, method="GET", body=None, headers=None):
    with (
        closing(Transport(url, url, "")) as server,
        server.open(method, path, body, headers, TIMEOUT_SECONDS) as reply,
    ):
        return Reply(reply.status, reply.headers, reply.read())


class Member:
    """A `fissile start` that is set up by variables alone. `metrics_url` is where its own figures are."""

    def __init__(self, home, variables, url="", metrics_url="", place=nullcontext, wrapper=()):
        self.home, self.url, self.metrics_url = home, url, metrics_url
        self.variables = Node(home, variables).variables
        self._place, self._wrapper, self._log = place, wrapper, home.with_suffix(".log")
        self.process = None

    def launch(self):
        with self._log.open("ab") as log, self._place():
            self._begins_at = log.tell()
            command = [*self._wrapper, *PROGRAM, "start"]
            self.process = subprocess.Popen(
                command, env=self.variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        return self

    def ready(self):
        self.says("Fissile is running")
        return self

    def says(self, words):
        def said():
            if words not in self._log.read_text()[self._begins_at :] and self.process.poll() is not None:
                raise RuntimeError(f"{self.home.name} ended:\n{self.output()}")
            return words in self._log.read_text()[self._begins_at :]

        wait_for(said, f"{self.home.name} to say {words!r}", TIMEOUT_SECONDS)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        try:
            return self.process.wait(TIMEOUT_SECONDS)
        finally:
            self.process.kill()

    def output(self):
        return self._log.read_text(errors="replace")

    def call(self, path, method="GET", body=None, headers=None):
        return get(self.url, path, method, body, headers)

    def figure(self, series):
        """The sum of the samples that start so."""
        file = self.variables.get("FISSILE_NODE_SECRET_FILE")
        secret = Path(file).read_text() if file else self.variables.get("FISSILE_NODE_SECRET")
        token = Keyring((secret or trust.secret_of_this_user(Path("/tmp"))).encode()).derive("metrics", "").current
        text = get(self.metrics_url, "/metrics", headers={"Authorization": f"Bearer {token.hex()}"}).text
        return sum(map(float, re.findall(rf"^{re.escape(series)}\S* (\S+)$", text, re.MULTILINE)))


def stop_all(members):
    for member in members:
        member.process.terminate()
    for member in members:
        try:
            member.process.wait(TIMEOUT_SECONDS)
        finally:
            member.process.kill()
        print(f"--- {member.home.name}\n{member.output()}")


@contextmanager
def on_loopback(folder, variables, runners):
    """An api node, a load balancer and that many runners. Each gets `variables`."""
    api_port, lb_port, metrics_port, *ports = free_ports(3 + 2 * runners)
    members = [
        Member(
            folder / f"runner{n}",
            variables | {"FN_NODE_TYPE": "pure-runner", "FN_GRPC_PORT": str(ports[n]), "FN_PORT": str(ports[~n])},
            metrics_url=f"http://127.0.0.1:{ports[~n]}",
        )
        for n in range(runners)
    ]
    own = {
        "FN_NODE_TYPE": "lb",
        "FN_PORT": str(lb_port),
        "FISSILE_METRICS_PORT": str(metrics_port),
        "FN_RUNNER_API_URL": f"{'https' if 'FN_NODE_CERT' in variables else 'http'}://127.0.0.1:{api_port}/v2",
        "FN_RUNNER_ADDRESSES": ",".join(f"127.0.0.1:{port}" for port in ports[:runners]),
    }
    lb = Member(folder / "lb", variables | own, f"http://127.0.0.1:{lb_port}", f"http://127.0.0.1:{metrics_port}")
    own = {"FN_NODE_TYPE": "api", "FN_PUBLIC_LB_URL": lb.url}
    api = Node(folder / "api", variables | own, ["--api-port", str(api_port)])
    with ExitStack() as stack:
        stack.callback(stop_all, [member.launch() for member in (lb, *members)])
        stack.enter_context(api)
        for member in (lb, *members):
            member.ready()
        wait_for(lambda: lb.figure("fissile_runner_up") == runners, "every runner")
        yield SimpleNamespace(api=api, lb=lb, runners=members, runner_port=ports[0], api_port=api_port, folder=folder)

"""Brokers among a tenant's own pods, where its NetworkPolicies apply to them."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path

from fissile.images import catalog
from fissile.model import kinds
from fissile.workers.pods.podspec import RESTRICTED
from tests.harness import install
from tests.harness.api import condition
from tests.harness.shell import run
from tests.support import brokers
from tests.support.waiting import wait_for

RELAY = """
import asyncio, sys

async def pipe(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
    finally:
        writer.close()

async def join(reader, writer):
    other = await asyncio.open_connection(sys.argv[1], int(sys.argv[2]))
    await asyncio.gather(pipe(reader, other[1]), pipe(other[0], writer), return_exceptions=True)

async def main():
    await (await asyncio.start_server(join, "0.0.0.0", 9092)).serve_forever()

asyncio.run(main())
"""


@contextmanager
def running_pod(api, namespace, name, image, command=None, port=None):
    """Gives its address, once it listens on `port`."""
    container = {"name": name, "image": image, "command": command, "securityContext": RESTRICTED}
    container |= {"readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1}} if port else {}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 1}
    path = api.path_of(api.create(kinds.POD.manifest(namespace, name, spec=spec)))
    try:
        wait_for(lambda: condition(api.get(path), "Ready") == "True", f"the pod {name}", 180)
        yield api.get(path)["status"]["podIP"]
    finally:
        api.delete(path)


class RedisPod:
    port, password = 6379, "a-redis-password"

    def __init__(self, cluster, namespace, host):
        self._cluster, self._namespace, self.host = cluster, namespace, host
        self.address = f"{host}:{self.port}"

    def ask(self, *command):
        """The lines of the answer. Only the pod's neighbours may connect, so this asks from inside it."""
        client = ["/redis-cli", "--no-auth-warning", "--pass", self.password, *map(str, command)]
        answer = self._cluster.kubectl("exec", f"--namespace={self._namespace}", "redis", "--", *client)
        return list(filter(None, answer.splitlines()))


@contextmanager
def redis_in(cluster, namespace):
    """The machine's own Redis, with the libraries that it loads."""
    install.require("redis-server")
    context = {}
    for name in ("redis-server", "redis-cli"):
        context[f"root/{name}"] = Path(program := shutil.which(name)).read_bytes()
        context |= {f"root{path}": Path(path).read_bytes() for path in re.findall(r"(/\S+) \(0x", run("ldd", program))}
    image = cluster.images.custom("redis", context | {catalog.RECIPE: b"FROM scratch\nCOPY --chmod=755 root /\n"})
    command = ["/redis-server", "--requirepass", RedisPod.password, "--save", ""]
    with running_pod(cluster.api, namespace, "redis", image, command, RedisPod.port) as host:
        yield RedisPod(cluster, namespace, host)


@contextmanager
def kafka_in(cluster, namespace, folder):
    """Gives a Kafka on this machine, and the address of a pod that relays to it.

    Whoever comes through the pod is told to use the pod for everything, as if the broker ran there.
    """
    server = brokers.Kafka(folder, cluster.host_address)
    (port,) = brokers.free_ports(1, server.host)
    command = ["python", "-c", RELAY, server.host, str(port)]
    with running_pod(cluster.api, namespace, "kafka", cluster.images.reference("platform"), command, 9092) as host:
        file = folder / "server.properties"
        settings = dict(line.split("=", 1) for line in file.read_text().splitlines())
        settings["advertised.listeners"] = f"{settings['listeners']},RELAYED://{host}:9092"
        settings["listeners"] += f",RELAYED://{server.host}:{port}"
        settings["listener.security.protocol.map"] += ",RELAYED:PLAINTEXT"
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        with server:
            yield server, f"{host}:9092"

"""Each language's two images, in a pod as restricted as a worker's: one builds the probe, the other serves it."""

from pathlib import Path

import httpx
import pytest

from fissile.environments.catalog import BUILTINS
from fissile.environments.conformance.checks import probe
from tests.harness.second_node import ELSEWHERE
from tests.support.marks import long_but
from tests.support.waiting import wait_for

PROBES = Path(__file__).parents[1] / "environments" / "probes"
SOURCES = {
    "python": ("probe.py", "main.py", {"requirements.txt": ""}),
    "node": ("probe.js", "index.js", {"package.json": "{}"}),
    "bash": ("probe.sh", "main.sh", {"build.sh": "cc --version"}),
    "ruby": ("probe.rb", "main.rb", {"Gemfile": ""}),
    "php": ("probe.php", "index.php", {"composer.json": '{"repositories": [{"packagist": false}]}'}),
    "go": ("probe.go", "main.go", {}),
}
# Stands where the agent does, and passes port 8000 to the call socket and 8001 to the control socket.
RELAY = """
import asyncio, functools
async def pipe(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()
async def relay(name, reader, writer):
    inner_reader, inner_writer = await asyncio.open_unix_connection(f"/shared/{name}.sock")
    await asyncio.gather(pipe(reader, inner_writer), pipe(inner_reader, writer))
async def main():
    for port, name in ((8000, "call"), (8001, "control")):
        await asyncio.start_server(functools.partial(relay, name), port=port)
    await asyncio.Event().wait()
asyncio.run(main())
"""


def container(name, image, variables, **fields):
    folders = {"source": "/source", "shared": "/shared", "tmp": "/tmp"}
    return {
        "name": name,
        "image": image,
        "env": [{"name": key, "value": value} for key, value in variables.items()],
        "volumeMounts": [{"name": volume, "mountPath": path} for volume, path in folders.items()],
        "securityContext": {"runAsNonRoot": True, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}},
        **fields,
    }


def answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("language", long_but(BUILTINS, "python"))
def test_the_images_build_serve_and_exit(language, images, api, kubectl, namespace):
    origin, name, manifests = SOURCES[language]
    metadata = {"name": language, "namespace": namespace}
    files = {name: (PROBES / origin).read_text(), **manifests}
    api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": files})
    folders = {"SRC_PKG": "/tmp/source", "DEPLOY_PKG": "/shared/code", "FISSILE_BUILD_CACHE": "/tmp/cache"}
    build = ["sh", "-c", "mkdir $SRC_PKG && cp /source/* $SRC_PKG && nice build"]
    spec = {
        "restartPolicy": "Never",
        "affinity": ELSEWHERE,
        "terminationGracePeriodSeconds": 0,
        "initContainers": [container("build", images.reference(f"{language}-builder"), folders, command=build)],
        "containers": [
            container("server", images.reference(language), {"FISSILE_SOCKET_DIR": "/shared"}),
            container("relay", images.reference("python"), {}, command=["python3", "-c", RELAY]),
        ],
        "volumes": [
            {"name": "source", "configMap": {"name": language}},
            *({"name": volume, "emptyDir": {}} for volume in ("shared", "tmp")),
        ],
    }
    path = api.path_of(api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))

    wait_for(lambda: api.get(path)["status"]["phase"] != "Pending", "the build", timeout=900)
    assert api.get(path)["status"]["phase"] == "Running", kubectl("logs", "-n", namespace, language, "-c", "build")
    calls, control = (f"http://{api.get(path)['status']['podIP']}:{port}" for port in (8000, 8001))
    wait_for(lambda: answers(f"{control}/info"), "the server", timeout=120)

    with httpx.Client(trust_env=False, timeout=60) as client:
        order = {"filepath": "/shared/code", "envVersion": 2, "variables": {"PROBE_VARIABLE": "set"}}
        client.post(f"{control}/v2/specialize", json=order).raise_for_status()
        assert client.get(calls, headers=probe("variable")).text == "set"
        client.get(calls, headers=probe("log", "one-logged-line"))
        wait_for(lambda: "one-logged-line" in kubectl("logs", "-n", namespace, language, "-c", "server"), "the log")
        client.post(f"{control}/exit")

    def server_ended():
        statuses = api.get(path)["status"]["containerStatuses"]
        return any(status["name"] == "server" and "terminated" in status["state"] for status in statuses)

    wait_for(server_ended, "the server to end", timeout=60)

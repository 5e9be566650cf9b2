"""The fixture `registry`: the address of a real, empty image registry."""

import json
import socket
import subprocess

import pytest

from tests.harness import install
from tests.harness.shell import run
from tests.support.waiting import wait_for


@pytest.fixture
def registry(tmp_path):
    install.require("docker-registry", "busybox", "buildah", "podman")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    config = {"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": address}}
    (tmp_path / "registry.yaml").write_text(json.dumps(config))
    command = ["docker-registry", "serve", tmp_path / "registry.yaml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: run("busybox", "wget", "-qO-", f"http://{address}/v2/", check=False), "the registry")
            yield address
        finally:
            server.kill()

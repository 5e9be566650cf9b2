"""Ids, and an FDK's socket, pod and container."""

import os
import socket
import tempfile
import time
from pathlib import Path

import pytest

from fissile.agent.runtime.listeners import LISTENER, Listener
from fissile.model.fn import ids
from fissile.settings.workers import WorkerSettings
from fissile.workers.base import Group, Template
from fissile.workers.local.logfiles import LogFile
from fissile.workers.local.process import Launch, ProcessGroup
from fissile.workers.pods.podspec import RESTRICTED, build_pod


def test_an_id_is_crockford_with_the_time_first():
    before = time.time_ns() // 10**6
    made = ids.new_id("team")
    milliseconds = sum("0123456789ABCDEFGHJKMNPQRSTVWXYZ".index(c) << 5 * n for n, c in enumerate(made[9::-1]))
    assert before <= milliseconds <= time.time_ns() // 10**6
    assert ids.is_id_in("team", made) and not ids.is_id_in("other", made)


def listen_at(path):
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(path))
    server.listen()
    server.settimeout(30)
    return server


@pytest.mark.full  # it needs Linux
def test_only_a_socket_in_the_functions_own_folder_is_its_listener():
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, listen_at(outside := Path(scratch, "outside.sock")):
        (folder := Path(scratch, "iofs")).mkdir()
        link, real = folder / LISTENER, folder / "real.sock"
        (folder / "hop").symlink_to(outside)
        (folder / "file").touch()
        for target in (outside, "../outside.sock", "hop", "file", "..", "absent"):
            link.symlink_to(target)
            assert Listener.find(folder) is None, target
            link.unlink()

        link.symlink_to(real.name)
        with listen_at(real) as server, socket.socket(socket.AF_UNIX) as client:
            found = Listener.find(folder)
            assert found.is_current()
            (folder / "hop").replace(real)
            assert not found.is_current()
            client.connect(found.address)
            server.accept()[0].close()
        address = found.address
        del found
        assert not os.path.lexists(address)


async def test_a_container_that_is_made_while_its_worker_ends_is_still_removed(tmp_path):
    """The command plays an engine that makes its container just after the first removal."""
    engine = "until [ -e removed ]; do sleep 0.01; done; touch container; exec sleep 600"
    removal = f"cd {tmp_path}; rm container || {{ touch removed; until [ -e container ]; do sleep 0.01; done; }}"
    launch = Launch(["sh", "-c", engine], {"PATH": os.defpath}, tmp_path, cleanup=["sh", "-c", removal])
    await ProcessGroup(launch, LogFile(tmp_path, "default", "worker")).close()
    assert (tmp_path / "removed").exists() and not (tmp_path / "container").exists()


def test_the_pod_is_confined_and_shares_only_the_sockets_folder_with_its_agent():
    variables = ({"name": "FN_LISTENER", "value": "unix:/elsewhere"},)
    podspec = {"containers": [{"name": "function", "image": "localhost/hello:1"}]}
    template = Template(
        purpose="container", is_fdk=True, container_name="function", podspecs=(podspec,), variables=variables
    )
    group = Group(namespace="team", name="pool", owner={"uid": "1"}, template=template, version="1", size=0)
    main, agent = build_pod(group, WorkerSettings(agent_image="localhost/platform:1"), ())["containers"]
    assert main["securityContext"] == RESTRICTED | {"runAsUser": 1000, "runAsGroup": 1000}
    assert "ports" not in main
    assert {one["name"]: one["value"] for one in main["env"]}["FN_LISTENER"] == "unix:/tmp/iofs/lsnr.sock"
    own, agents = ({one["mountPath"]: one["name"] for one in each["volumeMounts"]} for each in (main, agent))
    told = {one["name"]: one.get("value") for one in agent["env"]}
    assert list(own) == ["/tmp", "/tmp/iofs"] and own["/tmp/iofs"] == agents[told["FISSILE_FDK_DIR"]]
    assert told["FISSILE_UPSTREAM_PORT"] == "0" and "FISSILE_SOCKET_DIR" not in told

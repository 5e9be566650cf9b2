"""Other images and container functions on the embedded node, through podman."""

import base64
import io
import os
import shlex
import signal
import socket
import subprocess
import zipfile
from dataclasses import replace

import psutil
import pytest

from fissile.images import catalog
from fissile.images.engines import Buildah, ImageBuild
from fissile.workers.base import Autoscaling, Template
from fissile.workers.local.logfiles import LogFile
from tests.harness import images, install, network
from tests.harness.shell import run
from tests.support.node import Node
from tests.support.podman import podman, podman_variables
from tests.support.waiting import eventually
from tests.support.workers import EVALUATOR, PYTHON, local_site, order
from tests.workers.node import start_bare_node

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

IMAGE = "localhost/fissile-tests-other-env:latest"


def containers():
    return podman("ps", "--all", "--quiet", f"--filter=ancestor={IMAGE}").split()


@pytest.fixture(scope="module", autouse=True)
def image(tmp_path_factory):
    """Our Python environment under a name that is not built in, so it is run on a port like anyone's."""
    install.require("podman", "buildah")
    (built,) = Buildah("buildah", insecure=False).build(ImageBuild(catalog.context("python"), base=images.base()))
    podman("tag", built, IMAGE)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in podman_variables(tmp_path_factory.mktemp("podman")).items():
            patch.setenv(name, value)
        yield


@pytest.fixture
async def site(tmp_path):
    async with local_site(tmp_path) as site:
        yield site
    assert not containers()


async def test_another_environment_gets_fissions_paths_its_variables_and_its_memory_limit(site, monkeypatch, tmp_path):
    monkeypatch.setenv("NODE_ONLY", "secret")
    monkeypatch.setenv("no_proxy", "the-nodes-own")
    values = {"PLAIN": " a=b #c", "PEM": "two\nlines", "GOOGLE_KEY": "a key\nof lines", "tls.key": "so is\nthis key"}
    variables = tuple({"name": name, "value": value} for name, value in values.items())
    template = replace(
        PYTHON, image=IMAGE, variables=variables, resources={"limits": {"memory": "100Mi", "cpu": "1.5"}}
    )
    group = site.group(template=template)
    assert await site.workers.ensure(group) == []
    worker = await site.serving(group, secrets={"s": {"k": "dg=="}})
    await site.workers.remove(group.namespace, group.name)
    seen = await site.evaluate(worker, "print('hello') or dict(os.environ)")
    assert seen.items() >= values.items()
    commands = [word for process in psutil.process_iter(["cmdline"]) for word in process.info["cmdline"] or ()]
    assert not [word for word in commands if word.endswith(tuple(values.values()))]
    assert not {"NODE_ONLY", "no_proxy"} & seen.keys()
    assert await site.evaluate(worker, "Path('/secrets/default/s/k').read_text()") == "v"
    assert (await site.call(worker, "len(b'x' * (300 << 20))"))[0] == 502
    await eventually(lambda: "out of memory" in site.latest(worker).error)
    assert "hello" in LogFile(tmp_path, *worker.key).tail(10)


async def test_a_container_writes_beside_its_code_and_stops_in_order(site, tmp_path):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("main.py", f"{EVALUATOR}\nimport atexit; atexit.register(print, 'stopped in order')")
        archive.writestr("data/count", "1")
    group = site.group(template=replace(PYTHON, image=IMAGE))
    await site.workers.ensure(group)
    (worker,) = await site.filled(group)
    await site.specialize(worker, order() | {"code": {"literal": base64.b64encode(content.getvalue()).decode()}})
    written = "[Path(__file__).with_name('data').joinpath(name).write_text('2') for name in ('count', 'new')]"
    assert await site.evaluate(worker, written) == [1, 1]
    await site.workers.remove(group.namespace, group.name)
    await eventually(lambda: not site.workers.all())
    assert "stopped in order" in LogFile(tmp_path, *worker.key).tail(10)


async def test_a_container_function_runs_its_own_command_on_its_own_port(site):
    container = {
        "name": "web",
        "image": IMAGE.removeprefix("localhost/"),
        "command": ["python3", "-m"],
        "args": ["http.server", "$(PORT)"],
        "env": [{"name": "PORT", "value": "8000"}],
        "workingDir": "/opt/fissile",
        "ports": [{"containerPort": 8000}],
    }
    template = Template(purpose="container", container_name="web", podspecs=({"containers": [container]},))
    group = site.group(template=template, autoscaling=Autoscaling(minimum=1, maximum=1, metrics=()))
    await site.workers.ensure(group)
    (worker,) = await site.filled(group, having=lambda worker: worker.address)
    await site.specialize(worker, order(interface_version=0, code=""))
    status, listing = await site.call(worker)
    assert (status, b"serve.py" in listing) == (200, True)
    await site.workers.ensure(replace(group, size=0))
    await eventually(lambda: not site.workers.all())
    assert not containers()


async def test_a_value_that_only_a_command_line_could_carry_is_refused(site):
    template = replace(PYTHON, image=IMAGE, variables=({"name": "DOCKER_AUTH_CONFIG", "value": "{\n}"},))
    await site.workers.ensure(group := site.group(template=template))
    await eventually(lambda: "cannot pass the variable 'DOCKER_AUTH_CONFIG'" in site.state(group).error)


async def test_a_missing_image_is_a_problem(site):
    template = replace(PYTHON, image="localhost/absent", container={"imagePullPolicy": "Never"})
    await site.workers.ensure(group := site.group(template=template))
    await eventually(lambda: "localhost/absent" in site.state(group).error)


async def test_a_killed_node_leaves_no_container(tmp_path):
    with start_bare_node(tmp_path, "plain", IMAGE) as (node, _):
        assert len(containers()) == 1
        node.send_signal(signal.SIGKILL)
        await eventually(lambda: not containers())


def test_a_whole_node_runs_a_sandboxed_function_another_environment_and_a_container(start_node):
    install.require("bwrap")
    node = start_node(variables={"CONTAINERS_CONF": os.environ["CONTAINERS_CONF"]})
    node.cli("secret", "create", "--name", "s", "--from-literal", "WORD=pa$$word-$(HOME)")
    node.cli("env", "create", "--name", "other", "--image", IMAGE, "--poolsize", "1")
    code = "def main():\n    return open('/secrets/default/s/WORD').read()"
    for environment in ("python", "other"):
        path = node.function(environment, code, env=environment, secrets=[{"namespace": "default", "name": "s"}])
        assert node.call(path).text == "pa$$word-$(HOME)"

    script = "cd /tmp; printenv WORD > index.html; printenv MY_WORD | cat - /secrets/a/b/WORD >> index.html"
    command = ["--command", "sh -c", "--args", shlex.quote(f"{script}; exec python3 -m http.server 8000")]
    command += ["--port", "8000", "--env-from-secret", "s:MY_", "--secret-mount", "s=a/b"]
    node.cli("fn", "run-container", "--name", "web", "--image", IMAGE, "--secret", "s", *command)
    node.cli("route", "create", "--function", "web", "--url", "/web")
    assert node.call("/web").text.split("\n") == ["pa$$word-$(HOME)"] * 3
    node.stop()
    assert not containers()


@pytest.fixture
def own_network():
    install.require("ip")
    run("ip", "netns", "add", name := f"fissile-containers-{os.getpid()}")
    try:
        run("ip", "-netns", name, "link", "set", "lo", "up")
        with network.entered(name):
            yield
    finally:
        run("ip", "netns", "delete", name)


@pytest.mark.usefixtures("own_network")
def test_only_the_node_reaches_a_containers_port_and_the_container_reaches_out(tmp_path):
    code = """
        import socket
        from flask import request
        def main():
            with socket.create_connection((request.args["host"], int(request.args["port"])), 30) as out:
                return {"address": out.getsockname()[0], "bytes": len(request.get_data())}
    """
    with Node(tmp_path) as node, socket.create_server(("", 0)) as outside:
        node.cli("env", "create", "--name", "other", "--image", IMAGE, "--poolsize", "0")
        path = node.function("caller", code, env="other")
        bridge = subprocess.getoutput("ip -4 -brief address show type bridge").split()[2].partition("/")[0]
        reply = node.call(f"{path}?host={bridge}&port={outside.getsockname()[1]}", body=bytes(3 << 20)).json()
        assert reply["bytes"] == 3 << 20
        assert "->" not in podman("ps", f"--filter=ancestor={IMAGE}", "--format={{.Ports}}"), "it is published"
        with pytest.raises(OSError):
            socket.create_connection((reply["address"], 8888), 1).close()
    assert "fissile-poolmgr-other" not in podman("ps", "--all", "--format={{.Names}}")

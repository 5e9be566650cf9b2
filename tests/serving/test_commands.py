"""Command servers, orderly stops and the log's lines for broken calls, on the embedded node."""

import io
import signal
import sys
import zipfile

import pytest
from websockets.sync.client import connect

from fissile.agent.runtime import listeners
from fissile.agent.runtime.command import FRAMEWORK_PORTS
from fissile.base.errors import UserError
from fissile.model.kinds import ENVIRONMENT, FUNCTION, SECRET
from tests.agent.test_background import APP
from tests.support.command_server import SOURCE
from tests.support.waiting import wait_for

RUN = f"{sys.executable} server.py"
HANDLER = """
import atexit, os, time, flask

print("listening on a socket")
atexit.register(print, "stopped in order")

def main():
    if flask.request.path == "/crash":
        os._exit(3)
    held = b"x" * (300 << 20 if flask.request.path == "/hog" else 0)
    time.sleep(600 * (flask.request.path != "/"))
    return "ok"
"""
ECHO = """
import os
from websockets.sync.server import serve

serve(lambda socket: [socket.send(each) for each in socket], "127.0.0.1", int(os.environ["PORT"])).serve_forever()
"""


def project(source=SOURCE):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("server.py"), source)  # with no time, which would make it new code
    return content.getvalue()


def deploy(node, name, kind, **spec):
    if kind == "handler":
        return node.function(name, HANDLER, **spec)
    return node.function(name, project(), command=f"{RUN} && echo not the last command", **spec)


def stops_of(node, name):
    return node.logs(name).count("stopped in order")


@pytest.mark.parametrize("kind", ["handler", "command"])
def test_idleness_and_deletion_stop_a_worker_in_order(node, kind):
    path = deploy(node, name := f"idle-{kind}", kind, idletimeout=1)
    wait_for(lambda: stops_of(node, name) == 1)
    assert node.call(path).status == 200
    node.api.delete(FUNCTION, "default", name)
    wait_for(lambda: stops_of(node, name) == 2)


@pytest.mark.long
@pytest.mark.parametrize("sandbox", [True, False])
def test_a_deploy_and_the_nodes_stop_do_too(start_node, tmp_path, sandbox):
    for program in ("sh", "tee", "sleep", "rm"):
        (tmp_path / program).symlink_to(f"/bin/{program}")
    node = start_node(variables={} if sandbox else {"PATH": str(tmp_path)})
    assert ("without a sandbox" in node.output()) != sandbox
    for kind in ("handler", "command"):
        deploy(node, kind, kind)
        deploy(node, kind, kind, functionTimeout=30)
        wait_for(lambda kind=kind: stops_of(node, kind))
    assert node.stop(signal.SIGINT) == 0
    for kind in ("handler", "command"):
        assert stops_of(node, kind) == node.logs(kind).count("listening on") == 2


@pytest.mark.long
def test_a_server_that_ignores_sigterm_is_killed_and_a_second_signal_does_not_wait(start_node):
    node = start_node()
    stubborn = project(SOURCE.replace("    os._exit(0)\n", ""))
    for timeout in (30, 31):
        node.function("stubborn", stubborn, command=RUN, functionTimeout=timeout)
    wait_for(lambda: "still ran 10 s after SIGTERM" in node.logs("stubborn"))
    node.process.send_signal(signal.SIGINT)
    wait_for(lambda: stops_of(node, "stubborn") == 2)
    node.stop(signal.SIGINT)
    assert node.logs("stubborn").count("still ran") == 1


@pytest.mark.long
def test_background_work_that_outlasts_its_limit_is_cut_in_the_log(node):
    path = node.function("mailer", APP.replace('os.environ["GATE"]', "'never'"), style="app", functionTimeout=2)
    assert node.call(path).status == 200
    node.api.delete(FUNCTION, "default", "mailer")
    wait_for(lambda: any("cut" in line and "background" in line for line in node.logs("mailer").splitlines()))


@pytest.mark.parametrize("kind", ["handler", pytest.param("command", marks=pytest.mark.long)])
def test_the_log_says_what_broke_each_call(node, kind):
    path = deploy(node, name := f"broken-{kind}", kind, functionTimeout=4, resources={"limits": {"memory": "200Mi"}})
    for where, status, text in [
        ("/crash", 502, "crashed: the runtime exited with code 3"),
        ("/hog", 502, "was killed: the runtime ran out of memory: it used more than its limit of 200Mi"),
        ("/hang", 504, "timed out after 4 s"),
    ]:
        reply = node.call(path + where)
        assert reply.status == status
        line = f"fissile: request {reply.headers['X-Fission-Request-Id']} {text}"
        wait_for(lambda line=line: line in node.logs(name), line)
        wait_for(lambda: node.call(path).status == 200)


def test_a_failed_command_shows_its_output_without_secrets_and_the_old_one_serves(node):
    node.apply(SECRET.manifest("default", "db", stringData={"password": "correct-horse-battery"}))
    variables = [{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}]
    path = deploy(node, "shop", "command")
    with pytest.raises(UserError, match=r"(?s)exited with code 1.*cannot log in with") as failed:
        node.api.update(
            FUNCTION,
            "default",
            "shop",
            lambda live: live["spec"].update(env=variables, command="echo cannot log in with $PASSWORD; false"),
        )
        node.loaded("shop")
    assert "correct-horse" not in str(failed.value)
    assert node.call(path).json()["host"] == node.url.removeprefix("http://")


@pytest.mark.long
def test_another_port_is_named(node):
    port = max(FRAMEWORK_PORTS.keys() - {port for _, port in listeners.everywhere()})
    with pytest.raises(UserError, match=rf"(?s)listens on port {port}, not on \$PORT.*listening on {port}"):
        node.function("elsewhere", project(), command=f"{RUN} 127.0.0.1 {port}")


@pytest.mark.long
def test_a_websocket_reaches_it(node):
    path = node.function("echo", project(ECHO), command=RUN)
    with connect(node.url.replace("http", "ws") + path, proxy=None) as client:
        client.send("hello")
        assert client.recv() == "hello"


@pytest.mark.long
def test_other_ways_to_run_it(node):
    def ports(path):
        return len({node.call(path).json()["port"] for _ in range(2)})

    assert ports(deploy(node, "once", "command", onceOnly=True)) == 2
    strategy = {"ExecutionStrategy": {"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 1}}
    assert node.call(deploy(node, "scaled", "command", InvokeStrategy=strategy)).status == 200

    spec = {"version": 3, "runtime": {"image": "builtin:python"}, "allowedFunctionsPerContainer": "infinite"}
    node.apply(ENVIRONMENT.manifest("default", "shared", spec=spec))
    paths = [deploy(node, f"shared-{at}", kind, env="shared") for at, kind in enumerate(["handler", "command"] * 2)]
    assert [node.call(path).status for path in paths] == [200] * 4


@pytest.mark.long
def test_a_rollback_brings_the_command_back(node):
    path = deploy(node, "changing", "command")
    node.function("changing", HANDLER)
    assert node.call(path).text == "ok"
    node.cli("fn", "rollback", "--name", "changing")
    assert wait_for(lambda: (reply := node.call(path)).text != "ok" and reply.json())["host"] == node.url[7:]
    assert node.read(FUNCTION, "changing").call_settings.slots == 80

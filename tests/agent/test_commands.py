"""Command servers as a pod's agent sees them: through the socket folder and the network alone."""

import asyncio
import json
import os
import signal
import socket
import sys

import pytest

from fissile.agent.runtime import command, listeners
from fissile.protocol import agent as protocol
from fissile.protocol.agent import LoadFailed
from fissile.protocol.agent_client import RemoteAgent
from tests.agent.test_sidecar import pod  # noqa: F401
from tests.support.agents import KEYS, behind_sidecar, load_of, phase_is, running_agent
from tests.support.command_server import SOURCE
from tests.support.marks import long_but
from tests.support.proxy import Proxy, ScriptedFunction, make_request
from tests.support.waiting import eventually

RUN = f"{sys.executable} server.py"
WITH_ID = [("X-Fission-Request-Id", "id-1")]


def order(line=RUN, **changes):
    request = make_request(SOURCE, command=line, style="app", slots=80, **changes)
    request["code"]["filename"] = "server.py"
    return request


@pytest.fixture
async def agent(tmp_path, python):
    with running_agent(tmp_path, socket_dir=python.folder) as agent:
        yield agent


async def has_crashed(agent):
    return (await agent.state()).get("crashed")


async def failure_of(agent, request):
    with pytest.raises(LoadFailed) as failed:
        await agent.specialize(request)
    return failed.value.error


@pytest.mark.parametrize("host", long_but(["", "127.0.0.1", "::1", "localhost"], "", "::1"))
async def test_it_takes_every_path_and_calls_at_once_and_stops_in_order(agent, python, host):
    await agent.specialize(order(f"{RUN} {host}; echo not the last command", variables={"PORT": "3000"}))
    async with Proxy(agent) as proxy:
        seen = json.loads((await proxy.call("/v2/specialize", headers=[("X-Forwarded-Host", "shop.test:8443")])).body)
        assert (seen["path"], seen["host"], seen["files"]) == ("/v2/specialize", "shop.test:8443", ["server.py"])
        assert seen["port"] in command.PORTS
        assert [each.status for each in await asyncio.gather(*(proxy.call("/meet") for _ in range(3)))] == [200] * 3
    python.process.send_signal(signal.SIGTERM)
    await eventually(lambda: python.process.poll() is not None)
    assert (python.process.returncode, python.log.splitlines()[-1]) == (0, "stopped in order")


PRE_FORK = "import os, socket, time; s = socket.create_server(('127.0.0.1', int(os.environ['PORT']))); time.sleep(0.5)"


@pytest.mark.parametrize(
    ("line", "message", "output"),
    [
        ("seq 9000; echo no database >&2; exit 3", "exited with code 3", "8999\n9000\nno database"),
        ("no-such-program", "its program was not found", "not found"),
        (f"echo started; {RUN} 127.0.0.1 0 >/dev/null & sleep 600 &", "must keep running in the foreground", "started"),
        (f"{sys.executable} -c \"{PRE_FORK}; exit('no such app')\"", "exited with code 1", "no such app"),
    ],
    ids=["exits", "missing", "daemon", "listens before it loads"],
)
async def test_a_command_that_exits_fails_the_load_with_its_last_output(agent, python, line, message, output):
    error = await failure_of(agent, order(line))
    assert (error["type"], message in error["message"]) == ("CommandExited", True)
    assert error["traceback"].endswith(output)
    assert len(error["traceback"].splitlines()) <= command.OUTPUT_LINES + 1
    await eventually(lambda: python.process.poll() is not None)


async def test_a_command_that_never_listens_fails_the_load(agent, monkeypatch):
    monkeypatch.setattr(listeners, "everywhere", set)  # Other tests share this network.
    error = await failure_of(agent, order("echo thinking; sleep 600", load_timeout=3))
    assert (error["type"], error["traceback"]) == ("NotListening", "Its last output:\nthinking")


@pytest.mark.parametrize(("port", "seconds"), [(3000, 600), pytest.param(9090, 5, marks=pytest.mark.long)])
async def test_another_port_is_named(tmp_path, python, monkeypatch, port, seconds):
    monkeypatch.setitem(command.FRAMEWORK_PORTS, 3000, 0)

    async def find():
        return [("127.0.0.1", port)]

    with running_agent(tmp_path, socket_dir=python.folder, find_listeners=find) as agent:
        error = await failure_of(agent, order("sleep 600", load_timeout=seconds))
    assert (error["type"], f"port {port}, not on $PORT" in error["message"]) == ("WrongPort", True)


async def test_a_slow_server_may_open_a_port_for_metrics_first(tmp_path, python, monkeypatch):
    monkeypatch.setitem(command.FRAMEWORK_PORTS, 3000, 0)

    async def find():
        (tmp_path / "searched").touch()
        return {("127.0.0.1", 8000)} | {each for each in listeners.everywhere() if each[1] in command.PORTS}

    with running_agent(tmp_path, socket_dir=python.folder, find_listeners=find) as agent:
        await agent.specialize(order(f"until [ -e {tmp_path}/searched ]; do sleep 0.05; done; {RUN}"))
        assert agent.loaded


async def test_a_timeout_is_logged_and_ends_the_command(pod, python, capfd):  # noqa: F811
    await pod.start(socket_dir=python.folder)
    await pod.agent.specialize(order(call_timeout=1))
    await pod.start()  # The new agent finds it by the state file.
    async with Proxy(pod.link()) as proxy:
        assert (await proxy.call()).status == 200
        assert (await proxy.call("/hang", headers=WITH_ID)).status == 504
    await eventually(lambda: python.process.poll() is not None)
    await eventually(lambda: has_crashed(pod.agent))
    assert capfd.readouterr().out == "fissile: request id-1 timed out after 1 s fissile_request=id-1\n"


async def test_a_pod_is_not_kept_for_its_log_while_code_that_timed_out_still_runs(agent, python):
    await agent.specialize(make_request("def main(): pass", call_timeout=0.1))
    python.process.send_signal(signal.SIGSTOP)  # It is as deaf while a C library holds its lock.
    os.waitpid(python.process.pid, os.WUNTRACED)
    async with Proxy(agent) as proxy:
        assert (await proxy.call()).status == 504
    await eventually(lambda: phase_is(agent, "ended"))
    assert (await agent.state()).keys() & {"crashed", "exiting"} == {"exiting"}
    python.process.kill()
    await agent.until(lambda: not agent.listening)
    assert (await agent.state()).keys() & {"crashed", "exiting"} == {"crashed"}


async def test_a_crash_ends_the_load_and_is_logged_with_the_kubelets_cause(pod, python, capfd):  # noqa: F811
    await pod.start(socket_dir=python.folder)
    await pod.agent.specialize(order())
    async with Proxy(pod.link()) as proxy:
        assert (await proxy.call("/crash", headers=WITH_ID)).status == 502
    await eventually(lambda: phase_is(pod.agent, "ended"))
    await eventually(lambda: python.process.poll() == 3)
    assert (await load_of(pod.agent))["reason"] == "the runtime exited"
    await pod.agent.report_exit("container python ran out of memory")
    line = "fissile: request id-1 was killed: container python ran out of memory fissile_request=id-1\n"
    assert capfd.readouterr().out == line


@pytest.mark.parametrize("changes", [{"command": "true", "style": "app"}, {"style": "lambda-v1"}])
async def test_what_would_ignore_a_command_or_a_style_refuses_it(tmp_path, changes):
    async with ScriptedFunction() as image:
        with running_agent(tmp_path, upstream_port=image.port) as agent:
            assert (await failure_of(agent, make_request("x", **changes)))["type"] == "Unsupported"
        assert not image.requests


async def test_an_old_agent_is_given_no_app(agent, tmp_path, monkeypatch):
    monkeypatch.setattr("fissile.agent.core.PROTOCOL", protocol.PROTOCOL - 1)
    async with behind_sidecar(agent, tmp_path / "key") as (sidecar, _):
        old = RemoteAgent(agent.name, f"127.0.0.1:{await sidecar.server.listen('127.0.0.1', 0)}", KEYS)
        assert (await failure_of(old, make_request("x", style="app")))["type"] == "OutdatedAgent"


async def test_a_handler_does_not_get_the_callers_host(agent):
    await agent.specialize(make_request("import flask\ndef main(): return flask.request.host"))
    async with Proxy(agent) as proxy:
        assert (await proxy.call(headers=[("X-Forwarded-Host", "shop.test")])).body == b"localhost"


def test_a_port_that_is_reserved_or_in_use_is_not_chosen(monkeypatch):
    with command.reserve_port() as reserved, socket.create_server(("127.0.0.1", 0)) as listening:
        monkeypatch.setattr(command, "PORTS", [reserved.getsockname()[1], listening.getsockname()[1]] * 50)
        with pytest.raises(LoadFailed, match="NoFreePort"):
            command.reserve_port()


@pytest.mark.parametrize(
    ("bound", "hosts"),
    [("0.0.0.0", ["127.0.0.1"]), ("::", ["::1", "127.0.0.1"]), ("::1", ["::1"]), ("10.1.2.3", ["10.1.2.3"])],
)
def test_where_a_listener_is_reached(bound, hosts):
    assert command.addresses_for({(bound, 5), ("127.0.0.1", 6)}, 5) == [(host, 5) for host in hosts]


@pytest.mark.parametrize(("host", "family"), [("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)])
def test_a_pods_listeners_are_read_from_its_network(host, family):
    with socket.create_server((host, 0), family=family) as listening:
        endpoint = listening.getsockname()[:2]
        assert endpoint in listeners.everywhere()
    assert endpoint not in listeners.everywhere()

"""An agent in process, with the real Python environment."""

import asyncio
import base64

import pytest
import websockets

from fissile.protocol.agent import AgentUnreachable, LoadFailed, RequestRejected
from tests.support.agents import load_of, phase_is, running_agent
from tests.support.proxy import REVISION, Proxy, make_request
from tests.support.waiting import eventually

HELLO = "def main(): return 'hello'"
STEERED = """
import os, pathlib, time, flask

def main():
    arguments = flask.request.args
    if 'crash' in arguments:
        os._exit(3)
    if 'until' in arguments:
        gate = pathlib.Path(arguments['until'])
        gate.with_suffix('.reached').touch()
        while not gate.exists():
            time.sleep(0.01)
    return 'done'
"""


@pytest.fixture
async def agent(tmp_path, python):
    with running_agent(tmp_path, socket_dir=python.folder) as agent:
        yield agent


@pytest.fixture
async def proxy(agent):
    async with Proxy(agent) as proxy:
        yield proxy


async def begin_held_call(proxy, gate, **keywords):
    client = await proxy.begin(f"/?until={gate}", **keywords)
    await eventually(gate.with_suffix(".reached").exists)
    return client


async def rejection_of(agent, request):
    with pytest.raises(RequestRejected) as refused:
        await agent.specialize(request)
    return refused.value.reason


async def test_a_worker_is_specialized_once(agent, proxy, tmp_path):
    changes = []
    agent.on_change = lambda: changes.append(agent.loaded)
    source = f"""
import os
open({str(tmp_path / "imports")!r}, 'a').write('once')
GREETING = os.environ['GREETING']
def main(): return GREETING + open({str(tmp_path / "secrets/team/db/password")!r}).read()
"""
    secrets = {"db": {"password": base64.b64encode(b" secret").decode()}}
    request = make_request(source, variables={"GREETING": "hi"}, secrets=secrets)
    assert (await agent.state(), agent.accepting) == ({"protocol": 3, "loads": []}, True)

    await asyncio.gather(agent.specialize(request), agent.specialize(request))
    await agent.specialize(request)

    assert (await proxy.call()).body == b"hi secret"
    assert (tmp_path / "imports").read_text() == "once"
    assert (changes[0], changes[-1]) == (False, True)
    for other in ({"revision": "rev-2"}, {"inputs_digest": "new"}, {"revision": "rev-2", "shared": True, "uid": "2"}):
        assert await rejection_of(agent, make_request(HELLO, **other)) == "occupied"


async def test_a_failed_load_says_where_and_spends_the_worker(agent, proxy):
    for _ in range(2):
        with pytest.raises(LoadFailed) as failed:
            await agent.specialize(make_request("x = 1\nraise KeyError('oops')"))
        assert (failed.value.error["type"], failed.value.error["line"]) == ("KeyError", 2)
    assert "oops" in (await load_of(agent))["reason"]
    assert (agent.accepting, (await proxy.call()).status) == (False, 410)


async def test_a_crash_at_load_carries_the_cause_of_death(agent, python):
    loading = asyncio.create_task(agent.specialize(make_request("import os; os._exit(7)")))
    await asyncio.to_thread(python.process.wait)
    agent.runtime_ended("exit code 7")
    with pytest.raises(LoadFailed, match="RuntimeExited"):
        await loading
    assert "exit code 7" in (await load_of(agent))["reason"]
    with pytest.raises(AgentUnreachable, match="exit code 7"):
        await agent.ready()


async def test_an_import_that_hangs_is_stopped(agent, python):
    await agent.ready()
    with pytest.raises(LoadFailed, match="Timeout"):
        await agent.specialize(make_request("import time; time.sleep(600)", load_timeout=0.3))
    await eventually(lambda: python.process.poll() is not None)


async def test_code_that_timed_out_stops_after_the_other_calls_finish(agent, proxy, python, tmp_path):
    await agent.specialize(make_request(STEERED, shared=True, call_timeout=0.2))
    await agent.specialize(make_request(STEERED, shared=True, revision="patient", uid="uid-2"))
    patient = [("X-Revision", "patient"), ("X-Fission-Function-Uid", "uid-2")]
    other = await begin_held_call(proxy, tmp_path / "other", headers=patient)

    stuck = await proxy.call(f"/?until={tmp_path / 'never'}", headers=[("X-Fission-Function-Uid", "uid-1")])

    assert (stuck.status, (await proxy.call(headers=patient)).status) == (504, 410)
    assert [load["phase"] for load in (await agent.state())["loads"]] == ["ended", "draining"]
    assert (agent.accepting, python.process.poll()) == (False, None)
    (tmp_path / "other").touch()
    assert (await other.message()).body == b"done"
    await eventually(lambda: python.process.poll() is not None)
    assert (await load_of(agent, 1))["reason"] == "a call timed out after 0.2 s"


async def test_a_crash_costs_the_calls_it_held_and_says_why(agent, proxy, tmp_path):
    await agent.specialize(make_request(STEERED, slots=2))
    held = await begin_held_call(proxy, tmp_path / "gate")
    assert [(await proxy.call("/?crash")).status, (await held.message()).status] == [502, 502]
    await eventually(lambda: phase_is(agent, "ended"))
    agent.runtime_ended("out of memory")
    load = await load_of(agent)
    assert (load["calls"], load["reason"]) == (0, "out of memory")


async def test_a_restarted_runtime_gets_no_call(agent, proxy, python):
    await agent.specialize(make_request(HELLO))
    python.kill()
    python.start()  # Both block the loop, so the agent sees neither happen.
    assert (await proxy.call()).status in (410, 503)
    await eventually(lambda: phase_is(agent, "ended"))


async def test_clients_that_hang_up_leak_no_slot(agent, proxy):
    source = """
import itertools, flask
def main():
    if flask.request.path == '/stream':
        return (f'data: {n}\\n\\n' for n in itertools.count())
    return str(len(flask.request.get_data()))
"""
    await agent.specialize(make_request(source))
    for start in (b"GET /stream HTTP/1.1\r\n", b"POST / HTTP/1.1\r\nContent-Length: 9\r\n") * 2:
        client = await proxy.client()
        client.write(start + b"Host: a\r\n\r\n")
        if start.startswith(b"GET"):
            await client.reader.readuntil(b"data: 3")
        await eventually(lambda: agent.calls == 1)
        client.hang_up()
        await eventually(lambda: agent.calls == 0)
        assert (await proxy.call("/", "POST", body=b"a" * 1_000_000)).body == b"1000000"
    assert proxy.events == ["abandoned", "finished"] * 4


async def test_once_only_takes_one_call(agent, proxy, tmp_path):
    await agent.specialize(make_request(STEERED, once_only=True, slots=5))
    only = await begin_held_call(proxy, tmp_path / "gate")
    assert (agent.accepting, (await proxy.call()).status) == (False, 410)
    (tmp_path / "gate").touch()
    assert (await only.message()).body == b"done"
    await eventually(lambda: phase_is(agent, "ended"))  # once it has said that the call left no work


async def test_an_open_websocket_is_never_idle(agent, proxy):
    await agent.specialize(make_request("def main(ws, clients):\n  for message in ws: ws.send(message * 2)"))
    async with websockets.connect(f"ws://127.0.0.1:{proxy.port}/", proxy=None) as socket:
        [load] = (await agent.retire(REVISION, if_idle_for=1e-9))["loads"]
        assert (load["phase"], load["calls"], load["idle_seconds"]) == ("serving", 1, 0)
        await socket.send("ab")
        assert await socket.recv() == "abab"
    await eventually(lambda: agent.calls == 0)
    assert (await agent.retire(REVISION, if_idle_for=600))["loads"][0]["phase"] == "serving"
    assert (await agent.retire(REVISION, if_idle_for=1e-9))["loads"][0]["phase"] == "ended"


async def test_a_shared_worker_holds_one_revision_of_each_function(agent, proxy):
    def request(name, source=None, **changes):
        return make_request(source or f"def main(): return {name!r}", shared=True, revision=name, uid=name) | changes

    await asyncio.gather(agent.specialize(request("a")), agent.specialize(request("b")))
    with pytest.raises(LoadFailed, match="SyntaxError"):
        await agent.specialize(request("broken", "def"))
    stranger = {"name": "c", "uid": "c", "namespace": "other"}
    for refused in (request("a", revision="a2"), request("c", shared=False), request("c", function=stranger)):
        assert await rejection_of(agent, refused) == "occupied"
    await agent.retire("a")

    replies = [await proxy.call(headers=[("X-Revision", name), ("X-Fission-Function-Uid", name)]) for name in "ab"]
    assert [(reply.status, reply.body) for reply in replies] == [(410, b""), (200, b"b")]
    assert agent.accepting


async def test_another_functions_call_is_not_a_retired_loads_work(agent, proxy, tmp_path):
    await agent.specialize(make_request(STEERED, shared=True))
    await agent.specialize(make_request(STEERED, shared=True, revision="busy", uid="uid-2"))
    busy = [("X-Revision", "busy"), ("X-Fission-Function-Uid", "uid-2")]
    await begin_held_call(proxy, tmp_path / "held", headers=busy)

    assert [load["phase"] for load in (await agent.retire(REVISION))["loads"]] == ["ended", "serving"]


async def test_a_runtime_that_never_listens_fails_the_load(tmp_path):
    with running_agent(tmp_path, socket_dir=tmp_path) as agent, pytest.raises(LoadFailed, match="did not listen"):
        await agent.specialize(make_request(HELLO, load_timeout=0.05))

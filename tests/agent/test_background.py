"""Background work keeps a worker from stopping, for the function's timeout at most."""

import asyncio

import pytest

from tests.support.agents import load_of, phase_is, running_agent
from tests.support.proxy import REVISION, Proxy, make_request
from tests.support.waiting import eventually

APP = """
import asyncio, os
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import Response
from starlette.routing import Route

async def send_mail():
    while not os.path.exists(os.environ["GATE"]):
        await asyncio.sleep(0.01)

async def home(request):
    await asyncio.sleep(600 * ("hang" in request.query_params))
    return Response(background=BackgroundTask(send_mail))

main = Starlette(routes=[Route("/", home)])
"""

THREAD = """
import os, threading, time

def send_mail():
    while not os.path.exists(os.environ["GATE"]):
        time.sleep(0.01)

def main():
    threading.Thread(target=send_mail).start()
    return "sent"
"""

# As on a busy machine: the serving thread stalls when its reply is out, and before it notes that the call is over.
STALL = """
import socket, time

def stalling(plain):
    def send(self, data, *flags):
        sent = plain(self, data, *flags)
        time.sleep(0.3 * (b"Fissile-Agent" in bytes(data)))
        return sent
    return send

socket.socket.send, socket.socket.sendall = stalling(socket.socket.send), stalling(socket.socket.sendall)
"""


@pytest.fixture
async def agent(tmp_path, python):
    with running_agent(tmp_path, socket_dir=python.folder) as agent:
        yield agent


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


async def begin_work(agent, gate, code=APP, style="app", **changes):
    await agent.specialize(make_request(code, style=style, slots=80, variables={"GATE": str(gate)}, **changes))
    async with Proxy(agent) as proxy:
        assert (await proxy.call()).status == 200
    await eventually(lambda: not agent.calls)


async def phase_after_idle_check(agent):
    return (await agent.retire(REVISION, 0.001))["loads"][0]["phase"]


async def has_idled_out(agent):
    return await phase_after_idle_check(agent) == "ended"


async def test_a_worker_with_work_is_not_idle(agent, gate):
    await begin_work(agent, gate)
    assert [await phase_after_idle_check(agent) for _ in range(5)] == ["serving"] * 5
    gate.touch()
    await eventually(lambda: has_idled_out(agent))


async def test_a_worker_that_is_replaced_or_stopped_finishes_its_work(agent, gate):
    await begin_work(agent, gate)
    assert (await agent.retire(REVISION))["loads"][0]["phase"] == "draining"
    draining = asyncio.create_task(agent.drain())
    assert (await agent.retire(REVISION))["loads"][0]["phase"] == "draining"
    assert not draining.done()
    gate.touch()
    await draining
    assert await phase_is(agent, "ended")


@pytest.mark.parametrize(("code", "style"), [(APP, "app"), (THREAD, "")], ids=["task", "thread"])
async def test_work_counts_from_the_moment_that_the_reply_is_out(agent, gate, code, style):
    await begin_work(agent, gate, STALL + code, style)
    assert (await agent.retire(REVISION))["loads"][0]["phase"] == "draining"
    gate.touch()
    await eventually(lambda: phase_is(agent, "ended"))


async def test_a_call_that_leaves_no_work_ends_its_load_at_once(agent, gate, monkeypatch):
    monkeypatch.setattr("fissile.agent.runtime.server.WATCH_SECONDS", 30)
    await begin_work(agent, gate, STALL + "main = lambda: 'done'", "")
    assert (await agent.retire(REVISION))["loads"][0]["phase"] == "ended"


@pytest.mark.parametrize("why", ["idle", "replaced"])
async def test_work_has_the_functions_timeout(agent, gate, why):
    await begin_work(agent, gate, call_timeout=1)
    await (eventually(lambda: has_idled_out(agent)) if why == "idle" else agent.drain())
    load = await load_of(agent)
    assert (load["phase"], load["idle_seconds"] >= 0.99) == ("ended", True)


async def test_work_that_another_calls_timeout_cuts_is_logged(agent, gate, python, monkeypatch):
    monkeypatch.setattr(agent.call_log, "note", (notes := []).append)
    await begin_work(agent, gate, call_timeout=1)
    async with Proxy(agent) as proxy:
        assert (await proxy.call("/?hang")).status == 504
    await eventually(lambda: python.process.poll() is not None)
    assert [note.partition(":")[0] for note in notes] == ["background work was cut, as the worker must restart"]

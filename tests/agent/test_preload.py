"""Where a module's leading imports end, and an agent whose load is held there."""

import ast
import json
import socket

import pytest

from fissile.environments.python.server.loading.preloading import count_leading
from fissile.protocol.agent import LoadFailed, RequestRejected
from tests.support import heavy
from tests.support.agents import running_agent
from tests.support.proxy import Proxy, make_request
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('"Docs."\nimport json, frames as f\nfrom six import moves', 3),
        ("import os\nos.environ['A'] = '1'\nimport frames", 3),
        ("try:\n    import frames\nexcept ImportError:\n    frames = None", 1),
        ("N = 1\nlog = logging.getLogger(__name__)\ndef f(): print()\nimport frames", 4),
        ("@dataclasses.dataclass(frozen=True)\nclass C:\n    @property\n    def x(self): f()", 1),
        ("if __name__ == '__main__':\n    main()\nimport frames", 2),
        ("import six\nsix.patch()\nimport frames", 1),
        ("import six\nclass C:\n    x = setup()", 1),
        ("import six\n@register\ndef f(): pass", 1),
        ("import six\ndef f(now=time()): pass", 1),
        ("import six\nlog = getLogger(name())", 1),
        ("import six\nfor row in six.rows: pass", 1),
    ],
)
def test_leading_statements_run_no_code_of_the_functions_own(source, expected):
    assert count_leading(ast.parse(source).body) == expected


@pytest.fixture
async def agent(tmp_path, python):
    with running_agent(tmp_path, socket_dir=python.folder) as agent:
        await agent.ready()
        yield agent


def request_of(own=None, library=heavy.LIBRARY):
    files = heavy.installed("tables", {"tables/__init__.py": library}) | {"main.py": heavy.HANDLER.format("one")}
    return make_request(heavy.zipped(files | (own or {})))


def resuming(request, paused):
    return request | {"preloaded": {"key": paused["key"]}}


async def test_own_code_waits_for_the_request_that_the_worker_was_preloaded_with(agent, tmp_path):
    marks = tmp_path / "marks"
    mark = f"open({str(marks)!r}, 'a').write"
    own = {
        "main.py": f"from app import a\n{mark}('main ')\ndef main(): return a.tables.SAW",
        "app/a.py": f"'Docs.'\nfrom __future__ import annotations\nimport tables\n{mark}('own ')",
    }
    request = request_of(own, heavy.LIBRARY + f"{mark}('library ')")
    paused = await agent.preload(request)
    assert (paused["unfit"], marks.read_text()) == ("", "library ")

    exact = resuming(request, paused)
    others = {"revision": "rev-2"}, {"inputs_digest": "new"}, {"preloaded": {"key": "other"}}
    for other in (request, *(exact | change for change in others)):
        with pytest.raises(RequestRejected):
            await agent.specialize(other)
    with pytest.raises(RequestRejected):
        await agent.preload(request)
    await agent.specialize(exact)
    assert marks.read_text() == "library own main "
    async with Proxy(agent) as proxy:
        assert json.loads((await proxy.call()).body)["main_thread"]


async def test_a_worker_that_was_not_preloaded_refuses_to_resume(agent):
    with pytest.raises(RequestRejected):
        await agent.specialize(resuming(request_of(), {"key": "lost"}))


@pytest.mark.parametrize(
    "connecting",
    [
        "socket.create_connection(ADDRESS).close()",
        pytest.param("KEPT = _socket.socket(); KEPT.connect(ADDRESS)", id="from compiled code"),
    ],
)
async def test_a_library_that_connects_is_not_preloaded(agent, connecting):
    with socket.create_server(("127.0.0.1", 0)) as server:
        request = request_of(library=f"import socket, _socket\nADDRESS = {server.getsockname()}\n{connecting}")
        paused = await agent.preload(request)
    assert "network" in paused["unfit"]
    with pytest.raises(RequestRejected):
        await agent.specialize(resuming(request, paused))


@pytest.mark.long
async def test_nor_is_one_whose_thread_connects_later(agent, tmp_path):
    go, done = tmp_path / "go", tmp_path / "done"
    library = f"""
import os, socket, threading, time
PAIR = socket.socketpair()
def connect():
    while not os.path.exists({str(go)!r}):
        time.sleep(0.01)
    socket.getaddrinfo("127.0.0.1", 80)
    open({str(done)!r}, "w").close()
threading.Thread(target=connect, daemon=True).start()
"""
    paused = await agent.preload(request := request_of(library=library))
    assert not paused["unfit"]
    go.touch()
    await eventually(done.exists)
    with pytest.raises(LoadFailed, match="network"):
        await agent.specialize(resuming(request, paused))


@pytest.mark.long
async def test_with_no_leading_library_there_is_nothing_to_gain(agent):
    assert "no library" in (await agent.preload(request_of({"main.py": "print()\nimport tables"})))["unfit"]


@pytest.mark.long
async def test_a_library_that_fails_fails_the_preload(agent):
    with pytest.raises(LoadFailed, match="No module named 'missing'"):
        await agent.preload(request_of(library="import missing"))

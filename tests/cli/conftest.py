import asyncio
import itertools
import os
import shlex
import threading
from contextlib import AsyncExitStack
from typing import NamedTuple

import pytest

from fissile.cli.main import main
from fissile.client.api import Api
from fissile.client.target import remote_node
from fissile.node.api import api_app
from fissile.role.listening import listening
from fissile.store.sqlite import SqliteStore

TOKEN = "a-token-for-tests"
_namespaces = (f"space-{number}" for number in itertools.count())


class Ran(NamedTuple):
    status: int
    out: str
    err: str


class Shell:
    """Runs `fissile` in this process, which spares each test the cost of starting one."""

    def __init__(self, capture):
        self._capture = capture

    def run(self, line, *more):
        self._capture.readouterr()
        status = main([*shlex.split(line), *map(str, more)])
        out, err = self._capture.readouterr()
        return Ran(status, out.decode(errors="replace"), err.decode())

    def __call__(self, line, *more):
        ran = self.run(line, *more)
        assert ran.status == 0, ran.err
        return ran

    def refuses(self, line, *more):
        """The error, which must be the only thing said besides the target and warnings."""
        ran = self.run(line, *more)
        said = [one for one in ran.err.splitlines() if not one.startswith(("Target: ", "Warning: "))]
        assert (ran.status, ran.out, len(said)) == (1, "", 1), ran
        assert said[0].startswith("Error: ")
        return said[0]


@pytest.fixture
def fissile(capsysbinary, monkeypatch, tmp_path):
    """With no target until a fixture gives one, in an empty folder that holds `hi.py`."""
    for name in ("FISSILE_URL", "FISSILE_TOKEN", "FISSION_DEFAULT_NAMESPACE", "FISSION_ROUTER_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("FISSILE_HOME", str(tmp_path / "no-node"))
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    (tmp_path / "project" / "hi.py").write_text("def main():\n    return 'hi'\n")
    return Shell(capsysbinary)


@pytest.fixture(scope="session")
def bare_api_url(tmp_path_factory):
    """The node's real API and store with no service behind them, so that writing an object starts no worker."""
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    async def serve():
        store = await stack.enter_async_context(SqliteStore(tmp_path_factory.mktemp("store") / "resources.db"))
        return await stack.enter_async_context(listening(api_app(store, TOKEN), "127.0.0.1", 0))

    yield f"http://127.0.0.1:{asyncio.run_coroutine_threadsafe(serve(), loop).result()}"
    asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


class Space:
    """One namespace of the bare API."""

    def __init__(self, api, name):
        self.api, self.name = api, name

    def get(self, kind, name):
        return self.api.get(kind, self.name, name)

    def spec(self, kind, name):
        return self.get(kind, name)["spec"]

    def names(self, kind):
        return sorted(raw["metadata"]["name"] for raw in self.api.list(kind, self.name))


@pytest.fixture
def space(fissile, bare_api_url, monkeypatch):
    """Points `fissile` at a fresh namespace of the bare API. Routes are shared, so they go afterwards."""
    from fissile.model.kinds import HTTP_TRIGGER

    name = next(_namespaces)
    monkeypatch.setenv("FISSILE_URL", bare_api_url)
    monkeypatch.setenv("FISSILE_TOKEN", TOKEN)
    monkeypatch.setenv("FISSION_DEFAULT_NAMESPACE", name)
    with Api(remote_node(bare_api_url, TOKEN)) as api:
        yield Space(api, name)
        for route in api.list(HTTP_TRIGGER, None):
            api.delete(HTTP_TRIGGER, route["metadata"]["namespace"], route["metadata"]["name"])


@pytest.fixture
def live(fissile, node, monkeypatch):
    """Points `fissile` at the module's real node, which it gives."""
    monkeypatch.setenv("FISSILE_HOME", str(node.home.root))
    return node

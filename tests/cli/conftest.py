import asyncio
import itertools
import threading
from contextlib import AsyncExitStack

import pytest

from fissile.client.api import Api
from fissile.client.target import remote_node
from fissile.http.web import listening
from fissile.services.api.resources import api_app
from fissile.store.sqlite import SqliteStore

TOKEN = "a-token-for-tests"
_namespaces = (f"space-{number}" for number in itertools.count())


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
def run(fissile, space, monkeypatch):
    """A command that deploys to `space`, and does not wait."""
    monkeypatch.setenv("FISSION_ROUTER_URL", "http://127.0.0.1:1")
    return lambda line: fissile(f"{line} --wait=false")


@pytest.fixture
def live(fissile, node, monkeypatch):
    """Points `fissile` at the module's real node, which it gives."""
    monkeypatch.setenv("FISSILE_HOME", str(node.home.root))
    return node

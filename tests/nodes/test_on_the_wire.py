"""What the network sees between nodes that have no certificates: real ones, behind relays that record."""

import asyncio
import secrets
from contextlib import AsyncExitStack

import pytest

from fissile.model.errors import UserError
from fissile.model.kinds import CONFIG_MAP, FUNCTION, SECRET
from fissile.node import balancer, derived_tls, trust
from fissile.node.api import api_app
from fissile.role.listening import listening
from fissile.store.rest import RestStore
from fissile.store.sqlite import SqliteStore
from fissile.wire.keys import Keyring
from tests.support import nodes
from tests.support.node import Node
from tests.support.secrecy import readable
from tests.support.waiting import wait_for
from tests.support.wires import Wire

CODE = "import os\ndef main(): return os.environ['WORD'][::-1]"


async def test_no_secret_and_no_token_passes_in_the_clear(tmp_path):
    api_port, lb_port, runner_port, spare = nodes.free_ports(4)
    shared, word, url = {"FISSILE_NODE_SECRET": nodes.SECRET}, secrets.token_hex(12), f"http://127.0.0.1:{lb_port}"
    api = Node(tmp_path / "api", shared | {"FN_NODE_TYPE": "api", "FN_PUBLIC_LB_URL": url}, [f"--api-port={api_port}"])
    own = {"FN_NODE_TYPE": "pure-runner", "FN_GRPC_PORT": str(runner_port), "FN_PORT": str(spare)}
    runner = nodes.Member(tmp_path / "runner", shared | own)

    def deploy_and_call():
        lb.launch().ready()
        api.apply(SECRET.manifest("default", "db", stringData={"password": word}))
        variable = {"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}
        path = api.function("reverse", CODE, wait=False)
        api.api.patch(FUNCTION, "default", "reverse", {"spec": {"env": [variable]}})
        api.loaded("reverse")
        return wait_for(lambda: (reply := lb.call(path)).status == 200 and reply.text, "the function's answer")

    async with AsyncExitStack() as stack:
        stack.callback(nodes.stop_all, [runner.launch()])
        stack.enter_context(api)
        runner.ready()
        to_api, to_runner = [await stack.enter_async_context(Wire(port)) for port in (api_port, runner_port)]
        own = {"FN_RUNNER_API_URL": to_api.url, "FN_RUNNER_ADDRESSES": f"127.0.0.1:{to_runner.port}"}
        lb = nodes.Member(tmp_path / "lb", shared | own | {"FN_NODE_TYPE": "lb", "FN_PORT": str(lb_port)}, url)
        stack.push_async_callback(asyncio.to_thread, nodes.stop_all, [lb])
        assert await asyncio.to_thread(deploy_and_call) == word[::-1]

    assert readable(word[::-1].encode(), to_runner.streams), "calls are not encrypted, so the relay has this one"
    assert to_api.streams
    for value in (word, trust.api_token(Keyring(nodes.SECRET.encode())), nodes.SECRET):
        assert not readable(value.encode(), [*to_api.streams, *to_runner.streams])


@pytest.mark.parametrize("speaks_tls", [True, False], ids=["another secret", "no TLS"])
async def test_a_balancer_tells_nothing_to_a_node_that_lacks_its_certificate(tmp_path, monkeypatch, speaks_tls):
    async def without_signals(_process, jobs):
        await asyncio.gather(*jobs.values())

    monkeypatch.setattr(balancer, "live", without_signals)
    ours, theirs = Keyring(b"ours"), derived_tls.serving(Keyring(b"theirs"), tmp_path)
    async with (
        SqliteStore(tmp_path / "db") as store,
        listening(api_app(store, trust.api_token(ours)), "127.0.0.1", 0, tls=theirs if speaks_tls else None) as port,
        Wire(port) as wire,
        RestStore(balancer.api_access(wire.url, ours, None)) as api,
    ):
        with pytest.raises(UserError, match="upgrade it first, and give both the same FISSILE_NODE_SECRET"):
            await balancer._reach(api, wire.url)
    assert wire.sent and not readable(trust.api_token(ours).encode(), wire.streams)


async def test_a_silent_connection_holds_up_no_other_and_is_closed(tmp_path, monkeypatch):
    shared = Keyring(b"ours")
    tls, token = derived_tls.serving(shared, tmp_path), trust.api_token(shared)
    async with (
        SqliteStore(tmp_path / "db") as store,
        derived_tls.listening_for_both(api_app(store, token), "127.0.0.1", 0, option="", tls=tls) as port,
        RestStore(url := f"http://127.0.0.1:{port}", token) as plain,
        RestStore(balancer.api_access(url, shared, None)) as secured,
    ):
        _, waiting = await asyncio.open_connection("127.0.0.1", port)
        assert [(await each.list(CONFIG_MAP)).items for each in (plain, secured)] == [[], []]
        monkeypatch.setattr(derived_tls, "FIRST_BYTE_SECONDS", 0.01)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        assert await reader.read() == b""
        for each in (waiting, writer):
            each.close()


@pytest.mark.parametrize(("url", "used"), [("http://api", "https://api:80"), ("http://[::1]:443", "https://[::1]")])
def test_the_port_of_a_plain_url_is_kept(url, used):
    assert balancer.api_access(url, Keyring(b"ours"), None).url == used

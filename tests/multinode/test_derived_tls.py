"""A management port with certificates that are derived from the secret and from the token."""

import asyncio

import pytest

from fissile.auth.certificates import Identity
from fissile.auth.keys import Keyring
from fissile.base.errors import UserError
from fissile.client.target import node_transport
from fissile.http.blocking import Unreachable
from fissile.http.web import listening
from fissile.model.kinds import CONFIG_MAP
from fissile.node import derived_tls, trust
from fissile.node.types import balancer
from fissile.services.api.resources import api_app
from fissile.store.rest import RestStore
from fissile.store.sqlite import SqliteStore
from tests.support.secrecy import readable
from tests.support.tcp_relay import TcpRelay


@pytest.mark.parametrize("speaks_tls", [True, False], ids=["another token", "no TLS"])
async def test_the_cli_tells_nothing_to_a_node_that_lacks_its_token(tmp_path, speaks_tls):
    theirs, ours = derived_tls.server_tls(tmp_path, Identity.of_token("theirs")), "the token that we hold"
    async with (
        SqliteStore(tmp_path / "db") as store,
        listening(api_app(store, "theirs"), "127.0.0.1", 0, tls=theirs if speaks_tls else None) as port,
        TcpRelay(port) as wire,
    ):
        transport = node_transport(f"http://127.1:{wire.port}", ours, "the node", "")
        with pytest.raises(Unreachable, match=r"it was not sent\. Set FISSILE_TOKEN"):
            await asyncio.to_thread(transport.open("GET", "/", None, {"Authorization": f"Bearer {ours}"}).__enter__)
    assert wire.sent and not readable(ours.encode(), wire.streams)


@pytest.mark.parametrize("speaks_tls", [True, False], ids=["another secret", "no TLS"])
async def test_a_balancer_tells_nothing_to_a_node_that_lacks_its_certificate(tmp_path, monkeypatch, speaks_tls):
    async def without_signals(_process, jobs):
        await asyncio.gather(*jobs.values())

    monkeypatch.setattr(balancer, "run_until_signal", without_signals)
    ours, theirs = Keyring(b"ours"), derived_tls.server_tls(tmp_path, Identity.of_nodes(Keyring(b"theirs")))
    async with (
        SqliteStore(tmp_path / "db") as store,
        listening(api_app(store, trust.api_token(ours)), "127.0.0.1", 0, tls=theirs if speaks_tls else None) as port,
        TcpRelay(port) as wire,
        RestStore(balancer.api_access(wire.url, ours, None)) as api,
    ):
        with pytest.raises(UserError, match="upgrade it first, and give both the same FISSILE_NODE_SECRET"):
            await balancer._wait_for_api(api, wire.url)
    assert wire.sent and not readable(trust.api_token(ours).encode(), wire.streams)


async def test_a_silent_connection_holds_up_no_other_and_is_closed(tmp_path, monkeypatch):
    shared = Keyring(b"ours")
    tls, token = derived_tls.server_tls(tmp_path, Identity.of_nodes(shared)), trust.api_token(shared)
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


@pytest.mark.parametrize(
    ("url", "used"),
    [("http://api", "https://api:80"), ("http://[::1]:443", "https://[::1]:443"), ("http://[::1]", "https://[::1]:80")],
)
def test_the_port_of_a_plain_url_is_kept(url, used):
    assert balancer.api_access(url, Keyring(b"ours"), None).url == used

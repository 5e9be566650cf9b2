"""What only a multiplexed connection can get wrong. `test_links.py` has the contract that it shares with the others."""

import asyncio
import contextlib
import time

import h11
import pytest

from fissile.auth.keys import Keyring
from fissile.auth.tokens import LIFETIME_SECONDS
from fissile.http.client import fetch
from fissile.http.limits import HELD_BYTES, Limits
from fissile.http.multiplex import frames
from fissile.http.multiplex.pool import CALLS_BEFORE_OFFER, AgentPool
from fissile.protocol import worker_client
from fissile.protocol.worker_client import AuthHeaderCache, RemoteWorker
from tests.http.test_links import BLOCK, Rig, slot_is_freed
from tests.support.agents import KEYS, multiplex
from tests.support.proxy import REVISION, ProxiedCall
from tests.support.tcp_relay import TcpRelay
from tests.support.waiting import eventually

HEADER = AuthHeaderCache("worker-1", KEYS).header


@pytest.fixture
async def rig(request, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        yield Rig(getattr(request, "param", "multiplexed"), tmp_path, stack)


not_yet_multiplexed = pytest.mark.parametrize("rig", ["remote"], indirect=True)


async def call(proxy, function, **request):
    """Whether a call went on the multiplexed connection."""
    client = await proxy.begin(**request)
    peer, _ = await function.next_request()
    tunnel = proxy.links[0].pool.tunnel
    is_multiplexed = bool(tunnel and any(stream.call is proxy.last_call for stream in tunnel.streams.values()))
    peer.respond()
    assert (await client.message()).status == 200
    return is_multiplexed


async def hold(proxy, function, target="/"):
    client = await proxy.begin(target)
    return client, (await function.next_request())[0]


def agents_end(function):
    [tunnel] = function.sidecar.server.tunnels
    return tunnel


async def port_of(function):
    return await function.sidecar.server.listen("127.0.0.1", 0)


@not_yet_multiplexed
async def test_a_link_multiplexes_once_it_has_had_a_few_calls_and_again_after_a_close(rig):
    proxy, function = await rig.single()
    pool = function.link.pool
    for _ in range(2):
        for _ in range(CALLS_BEFORE_OFFER):
            assert not function.sidecar.server.tunnels
            assert not await call(proxy, function)
        await eventually(lambda: pool.tunnel and pool.tunnel.is_open)
        assert await call(proxy, function)
        agents_end(function).go_away()
        await eventually(lambda: not pool.tunnel.is_open)


@not_yet_multiplexed
async def test_an_agent_that_declines_serves_as_before_and_is_not_asked_each_time(rig):
    proxy, function = await rig.single()
    offers = []
    function.sidecar.server.accept_offer = lambda request, _: offers.append(request)
    for _ in range(3 * CALLS_BEFORE_OFFER):
        assert not await call(proxy, function)
    await eventually(lambda: offers and len(function.sidecar.server.connections) == 1)
    assert (len(offers), set(proxy.events)) == (1, {"finished"})


async def test_large_requests_and_upgrades_take_connections_of_their_own(rig):
    proxy, function = await rig.single({"head_bytes": 2 * HELD_BYTES})
    assert await call(proxy, function, method="POST", body=b"small")
    assert not await call(proxy, function, method="POST", body=b"x" * (HELD_BYTES + 1))
    assert not await call(proxy, function, headers=[("Cookie", "x" * HELD_BYTES)])
    assert not await call(proxy, function, headers=[("Connection", "Upgrade"), ("Upgrade", "websocket")])


async def test_replies_in_any_order_reach_their_own_callers(rig):
    proxy, function = await rig.single(slots=0)
    held = [await hold(proxy, function) for _ in range(40)]
    assert len(function.sidecar.server.connections) == 1
    for number, (_, peer) in reversed(list(enumerate(held))):
        peer.respond(b"%d" % number * 1000 * number)
    for number, (client, _) in enumerate(held):
        assert (await client.message()).body == b"%d" % number * 1000 * number


@pytest.mark.parametrize(("method", "status", "length"), [("HEAD", 200, "7"), ("GET", 304, "7"), ("GET", 204, None)])
async def test_a_response_with_no_body_keeps_its_length(rig, method, status, length):
    proxy, function = await rig.single()
    client = await proxy.begin(method=method)
    peer, _ = await function.next_request()
    peer.write(b"HTTP/1.1 %d \r\nContent-Length: 7\r\n\r\n" % status)
    reply = await client.message()
    assert (reply.status, reply.headers.get("content-length"), reply.body) == (status, length, b"")


async def test_a_client_that_does_not_read_delays_nobody_and_its_leaving_ends_its_call_alone(rig):
    proxy, function = await rig.single(slots=0)
    (slow, flood), (other, peer) = await hold(proxy, function), await hold(proxy, function)
    stream, _ = function.link.pool.tunnel.streams.values()
    flood.start_stream(b"first")

    async def write():
        with contextlib.suppress(ConnectionError):
            while True:
                flood.send(h11.Data(BLOCK))
                await flood.writer.drain()

    writing = asyncio.create_task(write())
    await eventually(lambda: stream.unacknowledged >= frames.WINDOW_BYTES, "the window to be used up")
    peer.respond(BLOCK * 8)
    assert (await other.message()).body == BLOCK * 8
    assert not await call(proxy, function), "a call that follows a large response avoids the connection"
    slow.hang_up()
    await writing
    await slot_is_freed(function)
    assert proxy.events == ["finished", "finished", "abandoned"]
    assert function.link.pool.tunnel.is_open


async def test_a_draining_agent_finishes_its_calls_and_refuses_one_that_crosses_its_notice(rig):
    first, second = await rig.worker(slots=0), await rig.worker()
    proxy = await rig.proxy(first.link, second.link)
    client, peer = await hold(proxy, first)

    def go_away_as_the_call_leaves(request):
        ProxiedCall(proxy, request).offer()
        agents_end(first).go_away()

    proxy.server.handler = go_away_as_the_call_leaves
    late = await proxy.begin(method="POST", body=b"once")
    assert (await second.answer()).body == b"once"
    draining = asyncio.create_task(first.sidecar.server.drain(3600))
    peer.respond(b"done")
    assert ((await late.message()).status, (await client.message()).body, len(first.requests)) == (200, b"done", 1)
    await draining


async def test_a_drain_does_not_wait_for_an_idle_connection(rig):
    proxy, function = await rig.single()
    await function.sidecar.server.drain(3600)
    assert ((await proxy.call()).status, proxy.events) == (503, ["unreachable"])


async def test_a_link_that_is_let_go_finishes_its_calls_and_closes(rig):
    proxy, function = await rig.single()
    client, peer = await hold(proxy, function)
    function.link.disconnect()
    peer.respond(b"done")
    assert (await client.message()).body == b"done"
    await eventually(lambda: not function.sidecar.server.connections)


@not_yet_multiplexed
@pytest.mark.parametrize("closer", ["router", "agent"])
async def test_an_idle_connection_is_closed(rig, closer):
    function = await rig.worker()
    server = function.sidecar.server
    pool = AgentPool(("127.0.0.1", await port_of(function)), reuse_seconds=0.05 if closer == "router" else 3600)

    def accept(request, verify, accept=server.accept_offer):
        server.limits = Limits(idle_seconds=0.05 if closer == "agent" else 3600)
        return accept(request, verify)

    server.accept_offer = accept
    await pool.open_tunnel(HEADER(REVISION))
    assert pool.tunnel
    await eventually(lambda: not (server.connections or server.tunnels or pool.tunnel.is_open))


async def test_when_the_connection_breaks_no_call_is_sent_again_and_each_keeps_its_slot(rig):
    first, second = await rig.worker(slots=2), await rig.worker()
    proxy = await rig.proxy(first.link, second.link)
    held = [await hold(proxy, first) for _ in range(2)]
    [connection] = first.sidecar.server.connections
    connection.transport.abort()
    assert [(await client.message()).status for client, _ in held] == [502, 502]
    assert (proxy.events, first.agent.calls, second.requests) == (["died", "died"], 2, [])
    for _, peer in held:
        peer.respond()
    await slot_is_freed(first)


async def test_a_slow_function_is_told_from_a_silent_connection_by_a_ping(rig):
    proxy, function = await rig.single(slots=0)
    tunnel, function.link.pool.quiet_seconds = function.link.pool.tunnel, 0
    await hold(proxy, function)
    heard = tunnel.heard
    assert not await call(proxy, function)
    await eventually(lambda: tunnel.heard > heard, "the answer to a ping")


async def test_a_connection_that_falls_silent_gets_no_more_calls(rig, monkeypatch):
    function = await rig.worker(slots=0)
    async with TcpRelay(await port_of(function)) as wire:
        await multiplex(link := RemoteWorker("worker-1", f"127.0.0.1:{wire.port}", KEYS))
        proxy, tunnel, link.pool.quiet_seconds = await rig.proxy(link), link.pool.tunnel, 0
        await hold(proxy, function)
        wire.freeze()
        assert [await call(proxy, function) for _ in range(2)] == [False, False]
        link.pool.quiet_seconds = 3600
        monkeypatch.setattr(worker_client, "SILENT_AGENT_SECONDS", 0)
        monkeypatch.setattr(ProxiedCall, "timeout", 0.01)
        assert ((await proxy.call()).status, tunnel.is_open) == (504, False)


async def test_each_call_needs_a_valid_token_as_the_offer_does(rig, monkeypatch):
    proxy, function = await rig.single()
    address = ("127.0.0.1", await port_of(function))
    upgrade = b"Connection: Upgrade\r\nUpgrade: %b\r\nFissile-Agent: multiplex %%b\r\n" % frames.UPGRADE
    for header in [AuthHeaderCache("worker-2", KEYS), AuthHeaderCache("worker-1", Keyring(b"other"))]:
        assert (await fetch(address, b"GET", b"/", fields=upgrade % header.header(REVISION)))[0] == 401

    assert await call(proxy, function)
    stale, now = HEADER(REVISION), time.time()
    monkeypatch.setattr(time, "time", lambda: now + LIFETIME_SECONDS + 1)
    assert await call(proxy, function), "with a renewed token"
    monkeypatch.setattr(AuthHeaderCache, "header", lambda *_: stale)
    assert ((await proxy.call()).status, len(function.requests)) == (410, 2)


@pytest.mark.parametrize(
    "head", [b"GET /a b\r\n", b"GET /\r\nContent-Length: 5\r\n", b"GET /\r\n\r\nPOST /specialize HTTP/1.1\r\n"]
)
async def test_a_malformed_call_gets_400_and_reaches_no_function(rig, head):
    proxy, function = await rig.single()
    pool = function.link.pool
    function.link.send = lambda call: pool.tunnel.send(call, HEADER(REVISION) + b"\r\n" + head, 60, time.monotonic())
    assert ((await proxy.call()).status, function.requests, pool.tunnel.is_open) == (400, [], True)


@pytest.mark.parametrize(
    ("kind", "status", "length", "head", "body"),
    [
        (frames.WHOLE_RESPONSE, 200, 2, b"", b"okHTTP/1.1 200 OK\r\n\r\n"),
        (frames.WHOLE_RESPONSE, 200, 3, b"", b"ok"),
        (frames.WHOLE_RESPONSE, 200, 2, b"A: 1\r\n\r\nB: 2\r\n", b"ok"),
        (frames.WHOLE_RESPONSE, 200, 2, b"Transfer-Encoding: chunked\r\n", b"ok"),
        (frames.WHOLE_RESPONSE, 101, 0, b"", b""),
        (frames.RESPONSE, 204, -1, b"", b"ok"),
        (frames.LAST_DATA, 0, 0, b"", b"ok"),
        (frames.ERROR, 0, 0, b"unheard of", b""),
    ],
)
async def test_a_malformed_response_fails_its_own_call_alone(rig, kind, status, length, head, body):
    proxy, function = await rig.single(slots=0)
    (bad, _), (good, peer) = await hold(proxy, function), await hold(proxy, function)
    agents_end(function).writer.add(kind, 1, status, length, head, body, True)
    assert (await bad.message()).status == 502
    peer.respond(b"fine")
    assert (await good.message()).body == b"fine"


@pytest.mark.parametrize("word", [frames.ERROR, frames.GOAWAY])
async def test_a_call_whose_response_has_begun_cannot_be_refused(rig, word):
    proxy, function = await rig.single()
    client, peer = await hold(proxy, function)
    peer.start_stream(b"half")
    await client.event()
    agents_end(function).writer.add(word, int(word == frames.ERROR), 0, 0, b"busy", b"", True)
    peer.hang_up()
    await eventually(lambda: proxy.events == ["died"])


async def test_an_agent_that_ignores_the_window_is_cut_off(rig):
    proxy, function = await rig.single()
    _, peer = await hold(proxy, function)
    peer.start_stream(b"first")
    [stream] = function.link.pool.tunnel.streams.values()
    await eventually(lambda: stream.has_begun)
    await eventually(lambda: agents_end(function).writer.add(frames.DATA, 1, 0, 0, b"", BLOCK, True) or proxy.events)
    assert proxy.events == ["died"]


@pytest.mark.parametrize("end", ["router", "agent"])
async def test_an_exception_in_one_call_spares_the_others(rig, monkeypatch, end):
    proxy, function = await rig.single(slots=0)
    bystander, peer = await hold(proxy, function)
    with monkeypatch.context() as patch:
        patch.setattr(*((ProxiedCall, "on_response") if end == "router" else (function.agent, "send")), None)
        client = await proxy.begin()
        if end == "router":
            await function.answer()
        assert (await client.message()).status == (502 if end == "router" else 500)
    peer.respond(b"fine")
    assert (await bystander.message()).body == b"fine"

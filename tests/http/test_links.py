"""One contract for each kind of WorkerLink, over real sockets. The test plays the client and the function."""

import asyncio
import contextlib
import hashlib
import itertools
import random
import socket

import h11
import pytest

from fissile.http.limits import Limits
from fissile.protocol import worker_client
from fissile.protocol.worker_client import RemoteWorker
from tests.support.agents import KEYS, behind_sidecar, load_of, multiplex, running_agent
from tests.support.proxy import REVISION, ProxiedCall, Proxy, ScriptedFunction, make_request
from tests.support.waiting import eventually

UPGRADE = [("Connection", "keep-alive, Upgrade"), ("Upgrade", "websocket")]
BLOCK = random.Random(1).randbytes(1 << 18)


class Rig:
    def __init__(self, kind, folder, stack):
        self._kind, self._stack = kind, stack
        self._folders = (folder / str(number) for number in itertools.count())

    async def worker(self, **config):
        function, folder = await self._stack.enter_async_context(ScriptedFunction()), next(self._folders)
        function.agent = function.link = self._stack.enter_context(running_agent(folder, upstream_port=function.port))
        await function.agent.specialize(make_request(interface_version=0, **config))
        if self._kind != "local":
            sidecar = behind_sidecar(function.agent, folder / "keys")
            function.sidecar, function.link = await self._stack.enter_async_context(sidecar)
        if self._kind == "multiplexed":
            await multiplex(function.link)
        return function

    async def proxy(self, *links, **limits):
        return await self._stack.enter_async_context(Proxy(*links, limits=Limits(**limits)))

    async def single(self, limits=None, **config):
        function = await self.worker(**config)
        return await self.proxy(function.link, **limits or {}), function


@pytest.fixture(params=["local", "remote", "multiplexed"])
async def rig(request, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        yield Rig(request.param, tmp_path, stack)


remote_only = pytest.mark.parametrize("rig", ["remote", "multiplexed"], indirect=True)


async def slot_is_freed(function):
    await eventually(lambda: function.agent.calls == 0, "the slot to be freed")


async def open_tunnel(proxy, function):
    client = await proxy.begin(headers=UPGRADE)
    peer, request = await function.next_request()
    assert (request.headers["connection"], request.headers["upgrade"]) == ("Upgrade", "websocket")
    peer.write(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhi")
    assert (await client.reader.readuntil(b"\r\n\r\nhi")).startswith(b"HTTP/1.1 101 ")
    return client, peer


async def test_calls_share_one_slot(rig):
    proxy, function = await rig.single()
    client = await proxy.client()
    for number in range(50):
        client.request("POST", "/a?b", [("X-A", "1"), ("Connection", "x-b"), ("X-B", "2")], b"%d" % number)
        request = await function.answer(b"ok", 201, [("Keep-Alive", "timeout=9")])
        reply = await client.message()
        assert (request.head.target, request.body) == (b"/a?b", b"%d" % number)
        assert sorted(request.headers) == ["content-length", "host", "x-a"]
        assert (reply.status, reply.body, reply.headers) == (201, b"ok", {"x-proxied": "yes", "content-length": "2"})
    assert proxy.events == ["finished"] * 50


async def test_refusals(rig):
    proxy, function = await rig.single(slots=2)
    assert (await proxy.call(headers=[("X-Revision", "another")])).status == 410
    clients = [await proxy.begin() for _ in range(2)]
    peers = [(await function.next_request())[0] for _ in clients]
    assert (await proxy.call()).status == 429
    await function.agent.retire(REVISION)
    assert (await proxy.call()).status == 410
    for peer in peers:
        peer.respond()
    assert [(await client.message()).status for client in clients] == [200, 200]
    assert proxy.events == ["gone", "busy", "gone", "finished", "finished"]
    assert len(function.requests) == 2


@pytest.mark.parametrize("size", [10, 100_000, 5_000_000])
@pytest.mark.parametrize("style", ["length", "chunked", "expect"])
async def test_a_refused_body_reaches_the_next_worker_whole(rig, size, style):
    busy, free = await rig.worker(), await rig.worker()
    await (await rig.proxy(busy.link)).begin()
    await busy.next_request()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = RemoteWorker("nobody", f"127.0.0.1:{closed.getsockname()[1]}", KEYS)
        proxy, body = await rig.proxy(nobody, busy.link, free.link), random.Random(size).randbytes(size)
        client = await proxy.client()
        framing = ("Transfer-Encoding", "chunked") if style == "chunked" else ("Content-Length", str(size))
        client.start_request(headers=[framing, *[("Expect", "100-continue")] * (style == "expect")])
        if style == "expect":
            assert (await client.event()).status_code == 100
        client.send(h11.Data(body), h11.EndOfMessage())
        assert (await free.answer()).body == body
    assert (await client.message()).status == 200
    assert proxy.events == ["unreachable", "busy", "finished"]
    assert len(busy.requests) == 1


@pytest.mark.parametrize("word", ["busy", "gone", "timeout"])
async def test_a_function_cannot_pass_for_its_agent(rig, word):
    first, second = await rig.worker(), await rig.worker()
    proxy = await rig.proxy(first.link, second.link)
    client = await proxy.begin(headers=[("Fissile-Agent", "order x y")])
    request = await first.answer(b"mine", 503, [("Fissile-Agent", word), ("fissile-AGENT", word)])
    reply = await client.message()
    assert (reply.status, reply.body, proxy.events) == (503, b"mine", ["finished"])
    assert "fissile-agent" not in request.headers | reply.headers


@pytest.mark.parametrize(
    "last_words", [b"", b"HTTP/1.1 200 OK\r\nContent-", b"nonsense\r\n\r\n", b"HTTP/1.1 101 \r\n\r\n"]
)
async def test_a_call_that_may_have_arrived_is_not_sent_again(rig, last_words):
    first, second = await rig.worker(), await rig.worker()
    proxy = await rig.proxy(first.link, second.link)
    client = await proxy.begin()
    await first.answer()
    await client.message()
    client.request()
    peer, _ = await first.next_request()
    peer.write(last_words)
    peer.writer.close()
    assert (await client.message()).status == 502
    assert (proxy.events, second.requests) == (["finished", "died"], [])
    await slot_is_freed(first)


async def test_a_response_that_breaks_off_does_not_look_whole(rig):
    proxy, function = await rig.single()
    client = await proxy.begin()
    peer, _ = await function.next_request()
    peer.start_stream(b"half")
    await client.event()
    peer.hang_up()
    with pytest.raises(h11.RemoteProtocolError):
        await client.body()
    assert (proxy.events, function.agent.calls) == (["died"], 0)


@pytest.mark.parametrize("breaks", [False, True])
async def test_an_http10_client_gets_a_stream_that_ends_by_closing(rig, breaks):
    proxy, function = await rig.single()
    client = await proxy.client()
    client.write(b"GET / HTTP/1.0\r\n\r\n")
    peer, _ = await function.next_request()
    peer.start_stream(b"one")
    await client.reader.readuntil(b"Connection: close\r\n\r\none")
    if breaks:
        peer.hang_up()
        with pytest.raises(ConnectionResetError):
            await client.reader.read()
    else:
        peer.send(h11.Data(b"two"), h11.EndOfMessage())
        assert await client.reader.read() == b"two"


async def test_a_connection_that_the_function_closed_is_not_used(rig):
    proxy, function = await rig.single()
    for _ in range(3):
        client = await proxy.begin()
        peer, _ = await function.next_request()
        peer.respond()
        assert (await client.message()).status == 200
        peer.writer.write_eof()
        await peer.closed()


@remote_only
async def test_a_call_that_crosses_the_agents_idle_close_is_refused_not_lost(rig):
    first, second = await rig.worker(), await rig.worker()
    proxy = await rig.proxy(first.link, second.link)
    client = await proxy.begin()
    await first.answer()
    await client.message()

    def close_as_the_call_leaves(request):
        ProxiedCall(proxy, request).offer()
        server = first.sidecar.server
        [connection] = server.connections
        next(iter(server.tunnels)).go_away() if server.tunnels else connection.close_idle()

    proxy.server.handler = close_as_the_call_leaves
    client.request("POST", body=b"once")
    assert (await second.answer()).body == b"once"
    assert (await client.message()).status == 200
    assert len(first.requests) == 1


async def test_an_abandoned_call_holds_its_slot_until_the_function_answers(rig):
    proxy, function = await rig.single({"half_closed_seconds": 0.05})
    client = await proxy.begin()
    peer, _ = await function.next_request()
    client.hang_up()
    await eventually(lambda: not proxy.server.connections)
    assert (await proxy.call()).status == 429
    peer.respond(b"too late")
    await eventually(lambda: proxy.events == ["busy", "abandoned"])
    assert function.agent.calls == 0


async def test_a_client_that_leaves_mid_upload_is_not_taken_to_have_finished(rig):
    proxy, function = await rig.single()
    client = await proxy.client()
    client.start_request(headers=[("Transfer-Encoding", "chunked")])
    client.send(h11.Data(b"half"))
    peer, _ = await function.next_head()
    client.hang_up()
    with pytest.raises(h11.RemoteProtocolError):
        await peer.body()
    assert function.agent.calls == 1
    peer.hang_up()
    await slot_is_freed(function)
    await eventually(lambda: proxy.events == ["abandoned"])


async def test_events_pass_one_by_one_and_a_silent_stream_ends_when_its_client_leaves(rig):
    proxy, function = await rig.single({"half_closed_seconds": 0.05})
    client = await proxy.begin()
    peer, _ = await function.next_request()
    peer.start_stream(b"data: 0\n\n")
    assert (await client.event()).status_code == 200
    for number in range(3):
        assert (await client.event()).data == b"data: %d\n\n" % number
        peer.send(h11.Data(b"data: %d\n\n" % (number + 1)))
    await client.event()
    assert (await proxy.call()).status == 429
    client.writer.close()
    await peer.closed()
    peer.hang_up()
    await slot_is_freed(function)


async def test_an_early_answer_reaches_a_client_that_is_still_sending(rig):
    proxy, function = await rig.single()
    client = await proxy.begin(method="POST", body=BLOCK * 100)
    peer, _ = await function.next_head()
    peer.respond(b"too big for me", 413)
    reply = await client.message()
    assert (reply.body, reply.headers["connection"], function.agent.calls) == (b"too big for me", "close", 0)


async def test_a_streamed_body_past_the_limit_is_refused(rig):
    proxy, function = await rig.single({"body_bytes": len(BLOCK)})
    client = await proxy.client()
    client.start_request(headers=[("Transfer-Encoding", "chunked")])
    peer, _ = await function.next_head()
    client.send(h11.Data(BLOCK + b"!"), h11.EndOfMessage())
    with pytest.raises(h11.RemoteProtocolError):
        await peer.body()
    assert (await client.message()).status == 413


@pytest.mark.parametrize("direction", ["up", "down"])
async def test_a_slow_reader_holds_the_writer_back(rig, direction):
    proxy, function = await rig.single()
    blocks = 2048  # The kernel's buffers grow by themselves, to over 100 MiB on three hops.
    length = [("Transfer-Encoding", "chunked")]
    client = await proxy.client()
    if direction == "up":
        client.start_request(headers=length)
        writer, (reader, _) = client, await function.next_head()
    else:
        client.request()
        (writer, _), reader = await function.next_request(), client
        writer.send(h11.Response(status_code=200, headers=length))
        await client.event()
    written, expected, received = 0, hashlib.md5(), hashlib.md5()

    async def write():
        nonlocal written
        while written < blocks and not has_stalled:
            written += 1
            writer.send(h11.Data(BLOCK))
            expected.update(BLOCK)
            await writer.writer.drain()
        writer.send(h11.EndOfMessage())

    has_stalled = False
    writing = asyncio.create_task(write())
    seen = []
    await eventually(lambda: seen.append(written) or seen[-5:] == [written] * 5, "the writer to stall")
    has_stalled = True
    assert written < blocks
    while isinstance(event := await reader.event(), h11.Data):
        received.update(event.data)
    await writing
    assert received.digest() == expected.digest()


@pytest.mark.parametrize("closer", ["client", "function"])
async def test_a_tunnel_carries_bytes_both_ways_and_holds_its_slot(rig, closer):
    proxy, function = await rig.single({"body_bytes": 10})
    client, peer = await open_tunnel(proxy, function)
    for one, other in [(client, peer), (peer, client)]:
        one.write(BLOCK * 8)
        assert await other.reader.readexactly(len(BLOCK) * 8) == BLOCK * 8
    assert (await function.agent.retire(REVISION, if_idle_for=1e-9))["loads"][0]["phase"] == "serving"
    assert (await proxy.call()).status == 429
    first, second = (client, peer) if closer == "client" else (peer, client)
    first.write(b"bye")
    first.writer.close()
    assert await second.closed() == b"bye"
    second.writer.close()
    await slot_is_freed(function)


async def test_a_declined_upgrade_leaves_an_ordinary_connection(rig):
    proxy, function = await rig.single()
    client = await proxy.begin(headers=UPGRADE)
    await function.answer(status=403)
    assert (await client.message()).status == 403
    client.request()
    await function.answer()
    assert (await client.message()).status == 200


async def test_the_timeout_spares_streams_tunnels_and_slow_uploads(rig):
    proxy, function = await rig.single(slots=0, call_timeout=1.5)
    tunnel, tunnel_peer = await open_tunnel(proxy, function)
    stream = await proxy.begin()
    stream_peer, _ = await function.next_request()
    stream_peer.start_stream(b"one")
    upload = await proxy.client()
    upload.start_request(headers=[("Content-Length", "1")])
    upload_peer, _ = await function.next_head()

    assert (await proxy.call()).status == 504

    load = await load_of(function.agent)
    assert (load["phase"], load["calls"], load["reason"]) == ("draining", 3, "a call timed out after 1.5 s")
    upload.send(h11.Data(b"!"), h11.EndOfMessage())
    assert await upload_peer.body() == b"!"
    upload_peer.respond(b"thanks")
    stream_peer.send(h11.Data(b"two"), h11.EndOfMessage())
    tunnel_peer.write(b"still open")
    tunnel_peer.writer.close()
    assert [(await upload.message()).body, (await stream.message()).body] == [b"thanks", b"onetwo"]
    assert await tunnel.closed() == b"still open"
    assert (await load_of(function.agent))["phase"] == "ended"


@remote_only
async def test_a_silent_agent_is_given_up(rig, monkeypatch):
    monkeypatch.setattr(worker_client, "SILENT_AGENT_SECONDS", 0.05)
    monkeypatch.setattr(ProxiedCall, "timeout", 0.05)
    proxy, function = await rig.single()
    function.sidecar.server.handler = lambda request: None
    assert (await proxy.call()).status == 504

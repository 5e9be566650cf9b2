"""The server's limits and its drain, over real sockets."""

import asyncio
import contextlib
import socket

import h11
import pytest

from fissile.http.limits import Limits
from fissile.http.server.listener import Server
from fissile.http.server.request import ClientGone
from tests.support.proxy import Peer
from tests.support.waiting import eventually

POST = b"POST /echo HTTP/1.1\r\nHost: a\r\n"


class Site:
    def __init__(self, limits):
        self.server = Server(self.handle, limits)
        self.held = asyncio.Queue()
        self.handled = 0
        self.tasks, self.peers = [], []

    def handle(self, request):
        self.handled += 1
        if request.target == b"/echo":
            self.tasks.append(asyncio.create_task(self.echo(request)))
        elif request.target == b"/hold":
            self.held.put_nowait(request)
        elif request.target == b"/raise":
            raise RuntimeError("a secret")
        else:
            request.respond(200, b"x" * 1_000_000 if request.target == b"/big" else request.peer)

    async def echo(self, request):
        with contextlib.suppress(ClientGone):
            request.respond(200, await request.read(200_000))

    async def client(self, raw=b""):
        self.peers.append(await Peer.connect(self.port))
        self.peers[-1].write(raw)
        return self.peers[-1]


@contextlib.asynccontextmanager
async def serving(**limits):
    site = Site(Limits(**limits))
    site.port = await site.server.listen("127.0.0.1", 0)
    try:
        yield site
    finally:
        site.server.close()
        for peer in site.peers:
            peer.hang_up()
    await asyncio.gather(*site.tasks)


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01\x02\x00\x01", 400),
        (b"GET / HTTP/1.1\nHost: a\n\n", 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n1;" + b"a" * 2_000_000, 400),
        (b"GET / HTTP/1.1\r\nHost: a\r\nA: " + b"a" * 70_000 + b"\r\n\r\n", 431),
        (b"GET /" + b"a" * 70_000, 431),
        (POST + b"Content-Length: 300001\r\n\r\n", 413),
        (POST + b"Content-Length: 200001\r\nExpect: 100-continue\r\n\r\n", 413),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n" + (b"ffff\r\n" + b"a" * 0xFFFF + b"\r\n") * 50, 413),
        (b"GET /raise HTTP/1.1\r\nHost: a\r\n\r\n", 500),
    ],
    ids=lambda value: str(value)[-30:],
)
async def test_a_bad_request_is_refused_and_harms_no_other_connection(sent, status):
    async with serving(body_bytes=300_000) as site:
        bystander = await site.client()
        reply = await (await site.client(sent)).closed()
        assert reply.startswith(b"HTTP/1.1 %d " % status)
        assert b"secret" not in reply
        bystander.request()
        assert (await bystander.message()).body == b"127.0.0.1"


@pytest.mark.parametrize(
    ("limit", "start"), [("head_seconds", POST + b"A: "), ("stall_seconds", POST + b"Content-Length: 99999\r\n\r\n")]
)
async def test_a_client_that_drips_is_timed_out(limit, start):
    async with serving(**{limit: 0.2}) as site:
        client = await site.client(start)
        reply = asyncio.create_task(client.closed())
        await eventually(lambda: client.write(b"a") or reply.done())
        assert reply.result().startswith(b"HTTP/1.1 408 ")


async def test_an_idle_connection_is_closed_but_a_waiting_one_is_not():
    async with serving(idle_seconds=0.5) as site:
        waiting = await site.client()
        waiting.request(target="/hold")
        held = await site.held.get()
        assert await (await site.client()).closed() == b""
        held.respond(200)
        assert (await waiting.message()).status == 200


async def test_a_client_that_pipelines_without_reading_is_held_back_and_then_dropped():
    async with serving(stall_seconds=0.2) as site:
        await site.client(b"GET /big HTTP/1.1\r\nHost: a\r\n\r\n" * 1000)
        await eventually(lambda: site.handled and not site.server.connections)
        assert site.handled < 50


async def test_a_deep_pipeline_is_answered_in_full():
    async with serving() as site:
        client = await site.client(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n" * 5000)
        client.writer.write_eof()
        assert (await client.closed()).count(b"200 OK") == 5000


async def test_a_crowd_is_accepted_within_a_few_turns_of_the_loop():
    async with serving() as site:
        with contextlib.ExitStack() as crowd:
            for _ in range(40):
                crowd.enter_context(socket.create_connection(("127.0.0.1", site.port)))
            for _ in range(15):
                await asyncio.sleep(0)
            assert len(site.server.connections) == 40


async def test_the_body_is_invited_only_when_it_is_read():
    async with serving() as site:
        headers = [("Content-Length", "100000"), ("Expect", "100-continue")]
        client = await site.client()
        client.start_request("POST", "/echo", headers)
        assert (await client.event()).status_code == 100
        client.send(h11.Data(b"a" * 100_000), h11.EndOfMessage())
        assert (await client.message()).body == b"a" * 100_000
        client.start_request("POST", "/", headers)
        early = await client.event()
        assert (early.status_code, dict(early.headers)[b"connection"]) == (200, b"close")


async def test_http10_is_kept_alive_only_on_request():
    async with serving() as site:
        client = await site.client(b"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n" + b"HEAD / HTTP/1.0\r\n\r\n" * 2)
        assert await client.closed() == (
            b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\nConnection: keep-alive\r\n\r\n127.0.0.1"
            b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\nConnection: close\r\n\r\n"
        )


async def test_a_client_that_left_is_told_from_one_that_half_closed():
    async with serving(half_closed_seconds=0.05) as site:
        stays, leaves = await site.client(), await site.client()
        stays.request(target="/hold")
        stays.writer.write_eof()
        kept = await site.held.get()
        leaves.request(target="/hold")
        dropped, gone = await site.held.get(), asyncio.Event()
        dropped.on_gone = gone.set
        leaves.writer.close()
        await gone.wait()
        kept.respond(200, b"still here")
        assert (await stays.message()).body == b"still here"


async def test_drain_finishes_open_requests_and_takes_no_more():
    async with serving() as site:
        idle, busy = await site.client(), await site.client()
        busy.request(target="/hold")
        held = await site.held.get()
        draining = asyncio.create_task(site.server.drain(60))
        assert await idle.closed() == b""
        with pytest.raises(ConnectionRefusedError):
            await site.client()
        assert not draining.done()
        held.respond(200, b"done")
        reply = await busy.message()
        assert (reply.body, reply.headers["connection"]) == (b"done", "close")
        busy.hang_up()
        await draining


async def test_drain_cuts_what_outlasts_it():
    async with serving() as site:
        client = await site.client(b"GET /hold HTTP/1.1\r\nHost: a\r\n\r\n")
        held = await site.held.get()
        await site.server.drain(0.05)
        assert await client.closed() == b""
        await eventually(lambda: held.gone)

"""The dispatcher's router client, against a server that sends whatever bytes a test gives it."""

import asyncio
import random
from contextlib import asynccontextmanager, suppress

import pytest

from fissile.auth.keys import Keyring
from fissile.dispatch.client import RouterClient, prepare_request
from fissile.http import client
from fissile.http.client import IncompleteReply, NoReply, NotSent
from fissile.http.heads import RequestHead
from tests.support.waiting import eventually

KEYS = Keyring(b"key")
WORK = prepare_request(KEYS, "shop", "work")
OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"


class Peer:
    def __init__(self, reply, closes):
        self.reply, self.closes, self.connections, self.open = reply, closes, 0, 0
        self.chance = random.Random(3)

    async def serve(self, reader, writer):
        self.connections += 1
        self.open += 1
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                await reader.readexactly(RequestHead(await reader.readuntil(b"\r\n\r\n")).length)
                rest = self.reply
                while rest:
                    size = self.chance.randint(1, len(rest))
                    writer.write(rest[:size])
                    rest = rest[size:]
                    await asyncio.sleep(0.001)
                if self.closes:
                    break
        self.open -= 1
        writer.close()


@asynccontextmanager
async def answering(reply, closes=False):
    peer = Peer(reply, closes)
    async with (
        await asyncio.start_server(peer.serve, "127.0.0.1", 0) as server,
        RouterClient(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as caller,
    ):
        yield caller, peer


@pytest.mark.parametrize(
    ("method", "reply", "body", "closes"),
    [
        ("POST", HELLO, b"hello", False),
        ("POST", b"HTTP/1.1 100 Continue\r\n\r\n" + HELLO, b"hello", False),
        ("POST", OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n", b"hello", False),
        ("POST", b"HTTP/1.1 204 No Content\r\n\r\n", b"", False),
        ("HEAD", OK + b"Content-Length: 5\r\n\r\n", b"", False),
        ("POST", OK + b"\r\nhello", b"hello", True),
        ("POST", OK + b"Connection: close\r\nContent-Length: 5\r\n\r\nhello", b"hello", True),
    ],
)
async def test_every_framing_is_read_however_it_is_split(method, reply, body, closes):
    async with answering(reply, closes) as (caller, peer):
        answers = [await caller.call(prepare_request(KEYS, "shop", "work", method=method), b"x") for _ in range(8)]
    assert {(answer.ok, answer.body) for answer in answers} == {(True, body)}
    assert peer.connections == (8 if closes else 1)


@pytest.mark.parametrize(
    "reply",
    [b"", HELLO[:-1], OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n", b"SSH-2.0\r\n\r\n", OK + b"x" * 200_000],
    ids=["nothing", "short", "no last chunk", "not HTTP", "endless head"],
)
async def test_half_a_response_is_none_and_the_call_may_have_arrived(reply):
    async with answering(reply, closes=True) as (caller, _):
        with pytest.raises(NoReply) as raised:
            await caller.call(WORK)
    assert type(raised.value) is (IncompleteReply if reply.startswith(OK) and b"\r\n\r\n" in reply else NoReply)


async def test_a_refused_connect_sent_nothing():
    async with answering(HELLO) as (caller, _):
        pass
    with pytest.raises(NotSent, match="no response from the router"):
        await caller.call(WORK)


@pytest.mark.parametrize(("most", "is_truncated"), [(5, False), (4, True)])
async def test_a_response_past_the_limit_is_truncated(monkeypatch, most, is_truncated):
    monkeypatch.setattr(client, "MAX_REPLY_BYTES", most)
    async with answering(OK + b"\r\nhello", closes=True) as (caller, _):
        answer = await caller.call(WORK)
    assert (answer.body, answer.is_truncated) == (b"hello"[:most], is_truncated)


async def test_idle_silent_and_abandoned_connections_are_closed(monkeypatch):
    async with answering(b"") as (caller, peer):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(caller.call(WORK), 0.05)
        await eventually(lambda: not peer.open)
        monkeypatch.setattr(client, "REUSE_SECONDS", 0.02)
        peer.reply = HELLO
        await caller.call(WORK)
        await eventually(lambda: not peer.open)
        monkeypatch.setattr(client, "SILENT_SECONDS", 0.1)
        peer.reply = b""
        with pytest.raises(NoReply, match="nothing came"):
            await caller.call(WORK)


@pytest.mark.parametrize("given", [{"subpath": "../other"}, {"subpath": "../work2"}, {"method": "GET / HTTP/1.1\r\n"}])
def test_a_users_text_cannot_steer_the_call(given):
    with pytest.raises(NotSent):
        prepare_request(KEYS, "shop", "work", **given)


def test_a_subpath_is_escaped():
    assert prepare_request(KEYS, "shop", "work", subpath="/é b\x00?q=1 2").target.endswith("/work/%C3%A9%20b%00?q=1+2")

"""The limits on a response that has begun, over each kind of link."""

import asyncio
import math
from types import SimpleNamespace

import h11
import pytest

from tests.http.test_links import BLOCK, UPGRADE, rig  # noqa: F401
from tests.support.proxy import ProxiedCall
from tests.support.waiting import eventually

IDLE = 0.5


@pytest.fixture
def limits(monkeypatch):
    monkeypatch.setattr(ProxiedCall, "streaming", limits := SimpleNamespace(idle_seconds=IDLE, max_seconds=math.inf))
    return limits


async def stream(rig):  # noqa: F811
    proxy, function = await rig.single()
    client = await proxy.begin()
    peer, _ = await function.next_request()
    peer.start_stream(b"first")
    return proxy, function, client, peer


async def keep_writing(write, seconds=math.inf):
    """The pauses are the stream's own pace."""
    loop = asyncio.get_running_loop()
    until = loop.time() + seconds
    while loop.time() < until:
        write()
        await asyncio.sleep(0.01)


@pytest.mark.long
async def test_a_stream_outlasts_its_idle_timeout_until_it_falls_silent(rig, limits):  # noqa: F811
    proxy, _, client, peer = await stream(rig)
    await keep_writing(lambda: peer.send(h11.Data(b".")), 2 * IDLE)
    assert proxy.events == []
    await client.closed()
    assert proxy.events == ["idle"]


async def test_a_silent_stream_is_cut_and_its_function_is_told(rig, limits):  # noqa: F811
    limits.idle_seconds = 0.05
    proxy, _, client, peer = await stream(rig)
    assert not (await client.closed()).endswith(b"0\r\n\r\n"), "it must not look whole"
    assert proxy.events == ["idle"]
    await peer.closed()


async def test_a_busy_stream_is_cut_at_its_maximum(rig, limits):  # noqa: F811
    limits.idle_seconds, limits.max_seconds = 60, 0.1
    proxy, _, client, peer = await stream(rig)
    writing = asyncio.create_task(keep_writing(lambda: peer.send(h11.Data(b"."))))
    await client.closed()
    writing.cancel()
    assert proxy.events == ["too_long"]


@pytest.mark.long
async def test_a_client_that_does_not_read_makes_no_stream_idle(rig, limits):  # noqa: F811
    proxy, _, client, peer = await stream(rig)
    peer.send(*[h11.Data(BLOCK)] * 128, h11.EndOfMessage())
    await eventually(lambda: proxy.last_call.request.connection.backlogged)
    await asyncio.sleep(2 * IDLE)  # the client's own pace
    assert len((await client.message()).body) == len(b"first") + 128 * len(BLOCK)
    assert proxy.events == ["finished"]


@pytest.mark.long
async def test_a_websocket_is_closed_once_neither_side_sends(rig, limits):  # noqa: F811
    proxy, function = await rig.single()
    client = await proxy.begin(headers=UPGRADE)
    peer, _ = await function.next_request()
    peer.write(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
    await client.reader.readuntil(b"\r\n\r\n")
    for side in (client, peer):
        await keep_writing(lambda side=side: side.write(b"."), 1.5 * IDLE)
    assert proxy.events == []
    await asyncio.gather(client.closed(), peer.closed())
    assert proxy.events == ["idle"]

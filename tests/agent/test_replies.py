"""Whatever a runtime writes, and however long its code runs, the next caller is not touched. The test plays it."""

import asyncio
import contextlib
import json

import h11
import pytest

from tests.support.agents import behind_sidecar, load_of, phase_is, running_agent
from tests.support.proxy import Peer, Proxy, ScriptedFunction, make_request
from tests.support.waiting import eventually

STALE = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstale"


class OwnServer(ScriptedFunction):
    """It has our two sockets, and these features."""

    def __init__(self, folder, features):
        super().__init__()
        self.running, self.control_paths = set(), []
        self.is_dying = False
        self._folder, self._features = folder, features

    async def __aenter__(self):
        self._listener = await asyncio.start_unix_server(self._accept, self._folder / "call.sock")
        self._control = await asyncio.start_unix_server(self._obey, self._folder / "control.sock")
        return self

    def stop_listening(self):
        super().stop_listening()
        self._control.close()

    async def _obey(self, reader, writer):
        peer = Peer(h11.SERVER, reader, writer)
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            if isinstance(head := await peer.event(), h11.Request) and not self.is_dying:
                await peer.body()
                self.control_paths.append(head.target)
                peer.respond(json.dumps({"features": self._features, "calls": list(self.running)}).encode())


class FdkServer(ScriptedFunction):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder

    async def __aenter__(self):
        self._listener = await asyncio.start_unix_server(self._accept, self._folder / "lsnr.sock")
        return self


@pytest.fixture
async def start(tmp_path_factory):
    async with contextlib.AsyncExitStack() as stack:

        async def start(kind, remote=False, **config):
            folder = tmp_path_factory.mktemp("w")
            features = {"older": [], "ours": ["echo", "running"]}.get(kind)
            server = {"port": ScriptedFunction(), "fdk": FdkServer(folder)}.get(kind) or OwnServer(folder, features)
            await stack.enter_async_context(server)
            places = {"socket_dir": folder, "fdk_dir": folder, "upstream_port": server.port or None}
            agent = link = stack.enter_context(running_agent(folder, **places))
            await agent.specialize(make_request(interface_version=0, **config))
            if remote:
                _, link = await stack.enter_async_context(behind_sidecar(agent, folder / "keys"))
            return await stack.enter_async_context(Proxy(link)), server, agent

        yield start


def echo(request, *words):
    token = request.headers.get("fissile-agent")
    return [("Fissile-Agent", " ".join([token, *words]))] if token else []


async def answered(proxy, server, *words, method="GET", status=200, body=b"own"):
    """Returns the reply, and the server's end of the connection."""
    client = await proxy.begin(method=method)
    peer, request = await server.next_request()
    if "more" in words:
        server.running.add(request.headers["fissile-agent"])
    peer.respond(body, status, echo(request, *words))
    server.keep_alive(peer)
    return await client.message(), peer


async def left_stream(proxy, server):
    client = await proxy.begin()
    peer, request = await server.next_request()
    peer.send(h11.Response(status_code=200, headers=echo(request)), h11.Data(b"one"))
    if token := request.headers.get("fissile-agent"):
        server.running.add(token)
    await client.reader.readuntil(b"one")
    ended = proxy.events.count("abandoned")
    proxy_end_of(proxy, client).transport.abort()
    await eventually(lambda: proxy.events.count("abandoned") > ended)
    return peer


def proxy_end_of(proxy, client):
    """A client that closes its own end is waited for, as it may only have stopped sending."""
    address = client.writer.get_extra_info("sockname")
    return next(each for each in proxy.server.connections if each.transport.get_extra_info("peername") == address)


async def is_busy(proxy, server):
    """Without waiting for an answer that a call which was let in would never get."""
    seen, refused = len(server.requests), proxy.events.count("busy")
    await proxy.begin()
    await eventually(lambda: len(server.requests) > seen or proxy.events.count("busy") > refused)
    return len(server.requests) == seen


FIRST_CALLS = {"a second reply": {}, "a body on HEAD": {"method": "HEAD"}, "a body on 204": {"status": 204}}


@pytest.mark.parametrize(("kind", "remote"), [("port", False), ("port", True), ("fdk", False), ("older", False)])
async def test_late_bytes_from_a_server_that_echoes_nothing_reach_nobody(start, kind, remote):
    proxy, server, _ = await start(kind, remote)
    for first in FIRST_CALLS.values():
        _, old = await answered(proxy, server, body=b"", **first)
        client = await proxy.begin()
        peer, request = await server.next_request()
        if not old.writer.is_closing():
            old.write(STALE)
        peer.respond(b"own")
        assert (await client.message()).body == b"own"
        assert "fissile-agent" not in request.headers


@pytest.mark.parametrize("header", [b"", b"Fissile-Agent: %b\r\n", b"Fissile-Agent: refused\r\n"])
async def test_a_reply_without_its_calls_token_is_not_relayed(start, header):
    proxy, server, _ = await start("ours", slots=2)
    reply, old = await answered(proxy, server)
    assert (reply.body, "fissile-agent" in reply.headers) == (b"own", False)
    earlier = server.requests[0].headers.get("fissile-agent", "").encode()
    client = await proxy.begin()
    peer, _ = await server.next_request()
    assert peer is old
    peer.write(STALE.replace(b"Content", header.replace(b"%b", earlier) + b"Content"))
    assert (await client.message()).status == 502
    await peer.closed()
    assert (await answered(proxy, server))[0].body == b"own"


async def test_only_a_connection_that_echoed_and_then_kept_quiet_is_used_again(start):
    proxy, server, _ = await start("ours")
    client = await proxy.begin()
    await server.answer(b"from its library", 400)
    assert (await client.message()).body == b"from its library"
    peers = [(await answered(proxy, server))[1] for _ in range(3)]
    assert server.peers[1:] * 3 == peers
    peers[0].write(b"stray")
    await eventually(peers[0].writer.is_closing)
    assert (await answered(proxy, server))[0].body == b"own"


async def test_a_204_is_relayed_without_a_length(start):
    proxy, server, _ = await start("port")
    client = await proxy.begin()
    peer, _ = await server.next_request()
    peer.write(b"HTTP/1.1 204 No Content\r\nContent-Length: 5\r\n\r\nstale")
    assert "content-length" not in (await client.message()).headers


async def test_past_a_limit_connections_are_reset_so_that_ports_do_not_run_out(start, monkeypatch):
    monkeypatch.setattr("fissile.agent.runtime.pool.PORTS_LEFT_WAITING", 2)
    proxy, server, _ = await start("port")
    peers = [(await answered(proxy, server))[1] for _ in range(4)]
    await eventually(lambda: all(peer.reader.at_eof() or peer.reader.exception() for peer in peers))
    assert [isinstance(peer.reader.exception(), ConnectionResetError) for peer in peers] == [False, False, True, True]


async def test_an_upgrade_gets_a_new_connection_whose_first_head_needs_no_token(start):
    proxy, server, _ = await start("ours")
    await answered(proxy, server)
    client = await proxy.begin(headers=[("Connection", "Upgrade"), ("Upgrade", "websocket")])
    peer, _ = await server.next_request()
    peer.write(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
    assert (await client.event()).status_code == 101


async def test_our_servers_slot_is_free_when_it_no_longer_lists_the_call(start):
    proxy, server, agent = await start("ours")
    peer = await left_stream(proxy, server)
    await peer.closed()
    assert await is_busy(proxy, server)
    assert (await load_of(agent))["idle_seconds"] == 0
    server.running.clear()
    await eventually(lambda: agent.calls == 0)

    assert (await answered(proxy, server, "more"))[0].body == b"own"
    assert await is_busy(proxy, server)
    server.running.clear()
    await eventually(lambda: agent.calls == 0)
    assert (await answered(proxy, server))[0].body == b"own"


@pytest.mark.parametrize("kind", ["port", "fdk", "older"])
@pytest.mark.parametrize("sign", ["writes", "closes"])
async def test_another_servers_slot_is_free_when_its_code_moves_on(start, kind, sign):
    proxy, server, agent = await start(kind)
    peer = await left_stream(proxy, server)
    assert await is_busy(proxy, server)
    peer.send(h11.Data(b"two")) if sign == "writes" else peer.hang_up()
    await eventually(lambda: agent.calls == 0)
    assert (await answered(proxy, server))[0].body == b"own"


async def test_a_stream_in_answer_to_head_keeps_its_slot_too(start):
    proxy, server, agent = await start("port")
    client = await proxy.begin(method="HEAD")
    peer, _ = await server.next_request()
    peer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    assert (await client.message()).status == 200
    assert await is_busy(proxy, server)
    peer.hang_up()
    await eventually(lambda: agent.calls == 0)


@pytest.mark.parametrize(("running", "phase"), [((), "serving"), (("a1",), "ended")])
async def test_a_restarted_agent_gives_out_no_slot_that_code_still_holds(tmp_path, running, phase):
    async with OwnServer(tmp_path, ["echo", "running"]) as server:
        (state := tmp_path / "state").mkdir()
        with running_agent(tmp_path, socket_dir=tmp_path, state_dir=state) as first:
            await first.specialize(make_request(interface_version=0))
            server.running.update(running)
            with running_agent(tmp_path, socket_dir=tmp_path, state_dir=state) as second:
                await second.resume()
                assert await phase_is(second, phase)


async def test_a_server_whose_only_thread_is_stuck_gets_no_call_whatever_its_slots(start):
    proxy, server, agent = await start("port", slots=5)
    server.is_stuck = True
    known = len(server.peers)
    peer = await left_stream(proxy, server)
    peer.send(h11.Data(b"two"))
    assert await is_busy(proxy, server)
    await eventually(lambda: len(server.peers) > known + 1)
    server.is_stuck = False
    for each in server.peers:
        each.hang_up()
    await eventually(lambda: agent.calls == 0)


@pytest.mark.parametrize("kind", ["port", "ours"])
async def test_code_that_never_ends_costs_its_worker_after_the_timeout(start, kind):
    proxy, server, agent = await start(kind)
    agent._loads["rev-1"].pool._timeout = 0  # The call itself keeps the whole of it.
    await left_stream(proxy, server)
    await eventually(lambda: phase_is(agent, "ended"))
    assert "still running" in (await load_of(agent))["reason"]
    await eventually(lambda: kind == "port" or b"/exit" in server.control_paths)


async def test_with_no_limit_on_slots_that_waits_for_other_calls_up_to_a_limit(start, monkeypatch):
    monkeypatch.setattr("fissile.agent.runtime.pool.MAX_LINGERING_CALLS", 2)
    proxy, server, agent = await start("ours", slots=0)
    pool = agent._loads["rev-1"].pool
    pool._timeout = 0
    await proxy.begin()
    await server.next_request()
    await left_stream(proxy, server)
    await eventually(lambda: pool._overdue)
    assert (await answered(proxy, server))[0].body == b"own"
    await left_stream(proxy, server)
    await eventually(lambda: phase_is(agent, "draining"))


async def test_a_server_that_says_it_is_unfit_is_retired_with_its_reply(start):
    proxy, server, _ = await start("ours")
    assert (await answered(proxy, server, "retire"))[0].body == b"own"
    assert (await proxy.call()).status == 410
    await eventually(lambda: b"/exit" in server.control_paths)


@pytest.mark.parametrize("was_read", [False, True])
async def test_a_call_that_a_server_could_not_take_goes_to_another_worker(start, was_read):
    (proxy, full, agent), (_, other, spare) = await start("ours"), await start("ours")
    proxy.links.append(spare)
    if was_read:
        await answered(proxy, full)
    client = await proxy.begin(method="POST", body=b"once")
    peer, request = await full.next_request()
    peer.respond(b"", 503, echo(request, "refused") if was_read else [("Fissile-Agent", "refused")])
    assert (await other.answer(b"own")).body == b"once"
    assert ((await client.message()).body, agent.accepting) == (b"own", False)


async def test_a_server_that_hangs_up_on_every_connection_is_retired(start):
    proxy, server, agent = await start("port")
    client = await proxy.begin()
    peer, _ = await server.next_request()
    server.keep_alive = Peer.hang_up
    peer.hang_up()
    assert (await client.message()).status == 502
    assert (await proxy.call()).status in (410, 503)  # Either is a refusal, after which a router tries another worker.
    await eventually(lambda: phase_is(agent, "ended"))


async def test_the_call_after_a_crash_is_not_lost_in_the_dying_listener(start):
    proxy, server, _ = await start("ours")
    client = await proxy.begin()
    peer, _ = await server.next_request()
    server.is_dying = True
    peer.hang_up()
    assert (await client.message()).status == 502
    server.keep_alive = Peer.hang_up
    assert (await proxy.call()).status in (410, 503)

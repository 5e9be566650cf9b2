"""A router that ends TLS itself."""

import asyncio
import itertools
import os
import socket
import ssl

import aiohttp
import pytest

from fissile.base.errors import UserError
from fissile.http.limits import Limits
from fissile.http.server.listener import Server
from fissile.http.server.timeouts import ConnectionTimeouts
from fissile.settings.router import RouterLimits, TlsListener
from tests.support.certificates import trusting, write_pair
from tests.support.waiting import eventually


@pytest.fixture
async def start(site, tmp_path):
    async def start(**limits):
        (folder := tmp_path / "certificate").mkdir()
        trust, tls = trusting(write_pair(folder)), TlsListener(port=0, cert_dir=str(folder), reload_seconds=0.05)
        router = await site.start_router(tls=tls, limits=RouterLimits(**limits))
        router.folder, router.trust = folder, trust
        await site.route("/hello")
        await site.deploy(slots=20)
        return router

    return start


def connect(port, trust):
    raw = socket.create_connection(("127.0.0.1", port), timeout=30)
    return trust.wrap_socket(raw, server_hostname="127.0.0.1", suppress_ragged_eofs=False)


def until_closed(client):
    return b"".join(iter(lambda: client.recv(1 << 20), b""))


async def test_a_function_is_told_the_scheme_whatever_the_caller_says(start):
    router = await start()
    forged = {"X-Forwarded-Proto": "http", "X_Forwarded_Proto": "http"}
    async with router.session.get(router.tls_url("/hello"), ssl=router.trust, headers=forged) as response:
        seen = (await response.json())["headers"]
    assert [one for one in seen if one[0].lower().endswith(("proto", "for"))] == [
        ["X-Forwarded-Proto", "https"],
        ["X-Forwarded-For", "127.0.0.1"],
    ]
    assert (await router.ask("/hello")).seen("X-Forwarded-Proto") == []


async def test_streams_and_websockets(site, start):
    router = await start()
    async with router.session.get(router.tls_url("/hello?do=stream&hold=a"), ssl=router.trust) as events:
        assert await events.content.readline() == b"data: first\n"
        site.release("a")
        assert await events.content.read() == b"\ndata: last\n\n"
    async with router.session.ws_connect(router.tls_url("/hello?do=socket"), ssl=router.trust) as websocket:
        await websocket.send_str("hi" * 100_000)
        assert await websocket.receive_str() == "HI" * 100_000
    assert websocket.close_code == 1000
    body = os.urandom(1 << 20) * 8

    async def pieces():
        for start in range(0, len(body), 100_000):
            yield body[start : start + 100_000]

    async with router.session.post(router.tls_url("/hello?do=mirror"), data=pieces(), ssl=router.trust) as response:
        assert await response.read() == body
    await router.holds(0)


async def test_a_renewal_fails_no_call_and_a_broken_pair_keeps_the_old(start, caplog):
    router, served = await start(), []
    old = ssl.PEM_cert_to_DER_cert((router.folder / "tls.crt").read_text())
    (staged := router.folder / "next").mkdir()
    router.trust.load_verify_locations(cadata=(renewed := write_pair(staged)))

    def call():
        with connect(router.service.tls_port, router.trust) as client:
            certificate = client.getpeercert(binary_form=True)
            client.sendall(b"GET /hello HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
            assert until_closed(client).startswith(b"HTTP/1.1 200")
            served.append(certificate)

    async def call_until(is_done):
        async with asyncio.timeout(30):
            while not (served and is_done()):
                await asyncio.to_thread(call)

    async with router.session.ws_connect(router.tls_url("/hello?do=socket"), ssl=router.trust) as websocket:
        (staged / "tls.crt").replace(router.folder / "tls.crt")  # which the old key does not match
        await call_until(lambda: caplog.messages.count("certificate not reloaded") > 1)
        (staged / "tls.key").replace(router.folder / "tls.key")
        await call_until(lambda: served[-1] != old)
        await websocket.send_str("still here")
        assert await websocket.receive_str() == "STILL HERE"
    assert [one for one, _ in itertools.groupby(served)] == [old, ssl.PEM_cert_to_DER_cert(renewed)]


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion:DeprecationWarning")
async def test_only_tls_1_2_and_later_is_spoken(start, caplog):
    router = await start()

    def version(newest):
        trust = trusting((router.folder / "tls.crt").read_text())
        trust.set_ciphers("DEFAULT:@SECLEVEL=0")
        trust.minimum_version, trust.maximum_version = ssl.TLSVersion.TLSv1, newest
        trust.set_alpn_protocols(["h2", "http/1.1"])
        with connect(router.service.tls_port, trust) as client:
            return client.version(), client.selected_alpn_protocol()

    assert await asyncio.to_thread(version, ssl.TLSVersion.TLSv1_2) == ("TLSv1.2", "http/1.1")
    assert await asyncio.to_thread(version, ssl.TLSVersion.TLSv1_3) == ("TLSv1.3", "http/1.1")
    with pytest.raises(ssl.SSLError, match="ALERT_PROTOCOL_VERSION"):
        await asyncio.to_thread(version, ssl.TLSVersion.TLSv1_1)
    with pytest.raises(aiohttp.ClientError):
        await router.session.get(router.tls_url("/hello").with_scheme("http"))
    assert [record.message for record in caplog.records if record.levelname in ("WARNING", "ERROR")] == []


@pytest.mark.parametrize("sent", [b"", b"\x16\x03\x01\x02\x00\x01"])
async def test_a_handshake_has_a_time_limit(start, sent):
    router = await start(header_seconds=0.2)
    reader, writer = await asyncio.open_connection("127.0.0.1", router.service.tls_port)
    writer.write(sent)
    async with asyncio.timeout(30):  # an idle connection lasts longer
        assert await reader.read() == b""
    writer.close()


async def test_a_caller_that_is_still_sending_reads_its_error(start):
    router, size = await start(body_bytes=1000), 32 << 20

    def send_it_all():
        with connect(router.service.tls_port, router.trust) as client:
            client.sendall(b"POST /hello HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%b" % (size, bytes(size)))
            return until_closed(client)

    assert (await asyncio.to_thread(send_it_all)).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("size", [50_000, 32 << 20])  # too little to pause the writer, and enough
async def test_a_slow_reader_gets_the_end_of_a_last_response(tmp_path, size):
    def answer(request):
        request.connection.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, buffer)
        request.respond(200, body)

    trust, tls, body = trusting(write_pair(tmp_path)), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), bytes(size)
    tls.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    server, raw, buffer = Server(answer, Limits(linger_seconds=1), tls=tls), socket.socket(), size // 16
    try:
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer)
        raw.settimeout(30)
        raw.connect(("127.0.0.1", await server.listen("127.0.0.1", 0)))
        with await asyncio.to_thread(trust.wrap_socket, raw, server_hostname="127.0.0.1") as client:
            client.sendall(b"GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
            [connection] = await eventually(lambda: [one for one in server.connections if one.closing])
            timeouts = ConnectionTimeouts(connection)
            for seconds in (0, 2):
                timeouts.check(server.loop.time() + seconds)
            assert len((await asyncio.to_thread(until_closed, client)).partition(b"\r\n\r\n")[2]) == size
        await eventually(lambda: not server.connections)
    finally:
        server.close()


async def test_a_drain_lets_a_call_end(site, start):
    router = await start()
    call = asyncio.ensure_future(router.session.post(router.tls_url("/hello?hold=a"), ssl=router.trust))
    await router.holds(1)
    drained = asyncio.gather(*(drain() for drain in router.context.drains))
    site.release("a")
    async with await call as response:
        assert (response.status, response.headers["Connection"]) == (200, "close")
    await drained


async def test_without_a_certificate_it_says_what_to_mount(site, tmp_path):
    with pytest.raises(UserError, match=r"The router cannot load .* tls\.crt and tls\.key"):
        await site.start_router(tls=TlsListener(port=0, cert_dir=str(tmp_path)))

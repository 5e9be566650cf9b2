"""HTTP over a forwarded port, with a WebSocket server on loopback in place of the API server and the kubelet.

tests/cluster/test_forwarding.py has the real ones.
"""

import asyncio
import hashlib
import socket
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest
from aiohttp import web

from fissile import relay
from fissile.client.api import Api
from fissile.client.services import NoEndpoint, Pod, Service
from fissile.client.target import remote_node
from fissile.http.blocking import Unreachable
from fissile.http.web import listening
from fissile.kube import portforward
from fissile.kube.errors import Forbidden, NotFound
from fissile.model import relay as relay_names


async def echo(request):
    digest = hashlib.sha256(await request.content.read()).hexdigest()
    return web.Response(text=f"{request.raw_path} {request.headers.get('Authorization')} {digest}")


async def stall(request):
    await (response := web.StreamResponse()).prepare(request)
    await response.write(b"first\n")
    await asyncio.Event().wait()


async def forward(request, port):
    """`port` is None for one that is closed."""
    await (websocket := web.WebSocketResponse(protocols=[portforward.SUBPROTOCOL])).prepare(request)
    for channel in (b"\x00", b"\x01"):
        await websocket.send_bytes(channel + int(request.query["ports"]).to_bytes(2, "little"))
    if port is None:
        await websocket.send_bytes(b"\x01dial tcp4: connect: connection refused, and IPv6 failed too")
        return websocket
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def respond():
        while block := await reader.read(65536):
            await websocket.send_bytes(b"\x00" + block)
        await websocket.close()

    responding = asyncio.create_task(respond())
    try:
        async for message in websocket:
            writer.write(message.data[1:])
    finally:
        responding.cancel()
        writer.close()
    return websocket


@pytest.fixture
async def cluster(monkeypatch):
    """The pod `open` serves HTTP. The user may not read Services, so those are reached through a real relay."""

    async def port_forward(request):
        assert request.headers["Authorization"] == "Bearer token"
        name = request.match_info["pod"]
        if name not in ports:
            return web.Response(status=403 if name == "private" else 404)
        return await forward(request, ports[name])

    async def get(request):
        if (name := request.match_info["name"]) != relay_names.PODS[0]:
            return web.Response(status=403)
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        return web.json_response({"metadata": {"name": name}, "status": ready})

    def run_relay():
        with suppress(OSError):
            relay.serve(listener, {f"127.0.0.1:{port}".encode()})

    server, api_server = web.Application(), web.Application()
    server.add_routes([web.get("/stall", stall), web.put("/{path:.*}", echo)])
    pods = "/api/v1/namespaces/team"
    api_server.add_routes([web.get(pods + "/pods/{pod}/portforward", port_forward), web.get(pods + "/{_}/{name}", get)])
    monkeypatch.setattr(relay_names, "host_port", lambda _namespace, _name, port: f"127.0.0.1:{port}")
    async with listening(server, "127.0.0.1", 0) as port, listening(api_server, "127.0.0.1", 0) as api_port:
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            Api(remote_node(f"http://127.0.0.1:{api_port}", "token")) as api,
        ):
            threading.Thread(target=run_relay, daemon=True).start()
            ports = {"open": port, "closed": None, relay_names.PODS[0]: listener.getsockname()[1]}
            yield SimpleNamespace(api=api, port=port, other_port=api_port)


async def put(peer, body=b""):
    def send():
        with peer.open("PUT", "/a/../b?c=%2f", body) as response:
            return response.read().decode()

    return await asyncio.to_thread(send)


@pytest.mark.parametrize("peer", [Pod, Service])
async def test_a_large_request_arrives_whole_and_without_the_clusters_credentials(cluster, peer):
    body = bytes(range(256)) * 8192
    seen = await put(peer(cluster.api, "team", "open", cluster.port), body)
    assert seen == f"/a/../b?c=%2f None {hashlib.sha256(body).hexdigest()}"


@pytest.mark.parametrize(
    ("pod", "error", "message"),
    [
        ("closed", Unreachable, "Cannot reach Pod team/closed: connection refused. Try again."),
        ("private", Forbidden, "403"),
        ("deleted", NoEndpoint, "Cannot reach Pod team/deleted: .*404.* See `kubectl get pods"),
    ],
)
async def test_a_pod_that_cannot_be_reached_says_why(cluster, pod, error, message):
    with pytest.raises(error, match=message):
        await put(Pod(cluster.api, "team", pod, cluster.port))


async def test_a_service_that_the_relay_does_not_lead_to_is_not_found(cluster):
    with pytest.raises(NotFound, match="open to deployers"):
        await put(Service(cluster.api, "team", "other", cluster.other_port))


async def test_a_silent_response_times_out_through_the_pings(cluster, monkeypatch):
    monkeypatch.setattr(portforward, "PING_SECONDS", 0.1)
    lines = []

    def follow():
        with Pod(cluster.api, "team", "open", cluster.port).open("GET", "/stall", timeout=2) as response:
            lines.extend(iter(response.readline, b""))

    with pytest.raises(Unreachable, match="No response came from Pod team/open in 2 s"):
        await asyncio.to_thread(follow)
    assert lines == [b"first\n"]

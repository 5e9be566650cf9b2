"""Probes of what crosses a socket: calls, uploads, downloads and reviews."""

import asyncio
import json
import socket
import threading
from contextlib import AsyncExitStack, suppress

import httpx
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from fissile.client.router import call_function
from fissile.http.download import DownloadError, download
from fissile.model.kinds import FUNCTION
from fissile.services.archives.blobs.folder import FolderBlobs
from fissile.settings.webhook import validate_path
from tests.archives.fission import FissionCli, form
from tests.archives.test_api import ID, SECRET, replica, request, started
from tests.http.test_links import Rig
from tests.limits.table import probes
from tests.support.certificates import trusting, write_pair
from tests.support.objects import build
from tests.support.webhooks import webhook

FUNCTIONS = {
    "length": """
        from flask import request
        def main():
            return "", {"X-Read": len(request.get_data())}
        """,
    "socket": """
        def main(ws, clients):
            ws.send(str(len(ws.receive())))
        """,
}


def head_of_answer(rig, path="/length", fields="", size=0):
    """`size` fills the request's head up."""
    head = f"GET {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n{fields}X-Fill: ".ljust(size - 4, "x") + "\r\n\r\n"
    with socket.create_connection((rig.router.host, rig.router.port), 60) as connection:
        connection.sendall(head.encode())
        return connection.makefile("rb").read().partition(b"\r\n\r\n")[0].decode()


def unless_served(head):
    return None if head.startswith("HTTP/1.1 200") else head[:12]


@probes("Request line and headers", "431")
def _(rig, size):
    return unless_served(head_of_answer(rig, size=size))


@probes("Path", "414")
def _(rig, size):
    return unless_served(head_of_answer(rig, "/length/".ljust(size, "x")))


@probes("Signed body", "413")
def _(rig, size):
    with call_function(rig.node.api, "default", "length", method="POST", body=bytes(size)) as reply:
        return None if reply.getheader("X-Read") == str(size) else str(reply.status)


@probes("Response headers", "502")
def _(rig, size):
    async def call():
        async with AsyncExitStack() as stack:
            proxy, function = await Rig("remote", rig.folder, stack).single()
            client = await proxy.begin()
            peer, _ = await function.next_request()
            peer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nX-Fill: ".ljust(size - 4, b"x") + b"\r\n\r\n")
            return (await client.reader.readline()).decode()

    return unless_served(asyncio.run(call()))


@probes("WebSocket message to a Python function", "1009")
def _(rig, size):
    with connect(f"ws://{rig.router.netloc.decode()}/socket", proxy=None, compression=None) as tunnel:
        try:
            tunnel.send(bytes(size))
            assert tunnel.recv(60) == str(size)
        except ConnectionClosed as closed:
            return str(closed)
    return None


@probes("A request to the webhook", "413")
def _(rig, size):
    review = json.dumps({"request": {"uid": "1", "object": build(FUNCTION, "default")}}).ljust(size)

    async def ask():
        authority = trusting(write_pair(rig.folder))
        async with webhook(rig.folder) as url, httpx.AsyncClient(verify=authority, trust_env=False) as http:
            return await http.post(url + validate_path(FUNCTION), content=review, timeout=60)

    return None if (reply := asyncio.run(ask())).is_success else str(reply.status_code)


def upload_that_breaks_off(rig, make, size):
    """Only its length is at fault at once. Any other upload is waited for, which a short silence ends."""
    rig.patch.setattr("fissile.services.archives.api.IDLE_TIMEOUT_SECONDS", 0.05)
    with replica(FolderBlobs(rig.folder)) as url, started(make(url), size) as connection:
        status = connection.recv(12).decode().split()[1]
    return None if status in ("408", "507") else status


@probes("An archive", "413")
def _(rig, size):
    return upload_that_breaks_off(rig, lambda url: request(url, "a", "PUT", ID), size)


@probes("An upload signed as Fission's CLI does, which can be checked only once it has arrived", "413")
def _(rig, size):
    options = form(b"") | {"headers": {"X-File-Size": str(size)}}
    return upload_that_breaks_off(rig, lambda url: FissionCli(url, SECRET).signed("POST", **options), size)


@probes("A package's download", "larger than the limit")
def _(rig, size):
    rig.patch.setattr("fissile.http.download.RETRY_PAUSES", ())
    with socket.create_server(("127.0.0.1", 0)) as server:

        def promise():
            with server.accept()[0] as connection, suppress(OSError):
                connection.recv(65536)
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)

        threading.Thread(target=promise, daemon=True).start()
        try:
            download(f"http://127.0.0.1:{server.getsockname()[1]}/", rig.folder / "code", threading.Event())
        except DownloadError as error:
            return None if "broke off after 0 bytes" in str(error) else str(error)
    raise AssertionError("nothing was sent, so the download cannot have ended well")

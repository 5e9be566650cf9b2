"""A runner's download of an archive from the api node, and what a worker is told when that fails."""

import hashlib
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler

import aiohttp
import pytest

from fissile.auth.certificates import Identity
from fissile.auth.keys import Keyring
from fissile.base.tasks import running
from fissile.model.archives import ArchiveId
from fissile.multinode.runner.archives import ArchiveCache
from tests.support.http_proxy import serving

CODE = b"the code"
ARCHIVE = ArchiveId("team", hashlib.sha256(CODE).hexdigest())


@asynccontextmanager
async def fetched(folder, status, body, length, secret=b"ours"):
    """Yields the cache's response to a worker, when the api node has this secret and gives this response."""

    class ApiNode(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, length, body))

    cache = ArchiveCache(folder / "cache", Keyring(b"ours"), None, set)
    with serving(ApiNode, Identity.of_nodes(Keyring(secret)).server_context(folder)) as port:
        cache.api_url = f"http://127.0.0.1:{port}"
        async with running({"cache": cache.run()}), aiohttp.ClientSession() as session:
            await cache.listens.wait()
            async with session.get(cache.url_of("team", ARCHIVE)) as response:
                yield response


def files_in(folder):
    return [path.name for path in (folder / "cache").rglob("*") if path.is_file()]


async def test_an_archive_comes_over_the_derived_tls_and_is_kept(tmp_path):
    async with fetched(tmp_path, 200, CODE, len(CODE)) as response:
        assert await response.read() == CODE
    assert files_in(tmp_path) == [f"team.{ARCHIVE.sha256}"]


@pytest.mark.parametrize(
    ("served", "reason"),
    [
        ((404, b"", 0), "answered 404"),
        ((200, b"other", 5), "sent other bytes than were stored"),
        ((200, CODE[:3], len(CODE)), "cannot be reached from this runner"),
        ((200, CODE, len(CODE), b"theirs"), "is not trusted by this runner"),
    ],
)
async def test_a_failed_download_says_why_and_keeps_nothing(tmp_path, served, reason):
    async with fetched(tmp_path, *served) as response:
        assert (response.status, reason in response.reason, files_in(tmp_path)) == (502, True, [])


RUNNER = """
import asyncio, pathlib, sys, aiohttp
from fissile.auth.keys import Keyring
from fissile.base.tasks import running
from fissile.model.archives import ArchiveId
from fissile.multinode.runner import archives

async def main(folder, api_url):
    archives.READ_SECONDS = 3600
    cache = archives.ArchiveCache(pathlib.Path(folder), Keyring(b"ours"), None, set)
    cache.api_url = api_url
    async with running({"cache": cache.run()}), aiohttp.ClientSession() as session:
        await cache.listens.wait()
        async with running({"worker": session.get(cache.url_of("team", ArchiveId("team", "0" * 64)))}):
            await asyncio.to_thread(sys.stdin.read)

asyncio.run(main(*sys.argv[1:]))
"""


def test_a_frozen_api_node_does_not_keep_the_runner_from_exiting(tmp_path):
    asked, thawed = threading.Event(), threading.Event()

    class ApiNode(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.set()
            thawed.wait()

    with serving(ApiNode, Identity.of_nodes(Keyring(b"ours")).server_context(tmp_path)) as port:
        command = [sys.executable, "-c", RUNNER, tmp_path / "cache", f"http://127.0.0.1:{port}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as runner:
            try:
                assert asked.wait(60)
                runner.stdin.close()
                assert runner.wait(20) == 0
            finally:
                thawed.set()

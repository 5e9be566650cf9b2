"""The service over HTTP, as Fission's CLI, a tenant and a worker use it."""

import asyncio
import errno
import io
import os
import resource
import shutil
import socket
import threading
import time
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from aiohttp import web

from fissile.auth import presigned
from fissile.auth.keys import Keyring
from fissile.client.api import Api
from fissile.client.packaging.packing import Packed
from fissile.client.packaging.storage import Storage
from fissile.client.target import remote_node
from fissile.http.web import listening
from fissile.kube.errors import ApiError
from fissile.model.archives import MAX_ARCHIVE_BYTES
from fissile.services.archives.api import MAX_UNVERIFIED_BYTES, ArchiveApi
from fissile.services.archives.auth import ArchiveAuthenticator
from fissile.services.archives.blobs.base import BlobsError, StorageFull
from fissile.services.archives.blobs.staging import disk_errors
from fissile.services.archives.store import ArchiveStore
from fissile.settings.storage import StorageSettings
from tests.archives.fission import FissionCli, form, send
from tests.archives.helpers import sha256
from tests.support.metrics import sample_sum
from tests.support.waiting import wait_for

SECRET = b"the master secret"
CODE = os.urandom(600_000)
ID = f"a/{sha256(CODE)}"
ACTIONS = {"GET": "read", "HEAD": "read", "PUT": "write", "POST": "write", "DELETE": "delete"}


async def no_users(*_):
    return []


@contextmanager
def replica(blobs, bucket="", **settings):
    app, loop = web.Application(), asyncio.new_event_loop()
    access = ArchiveAuthenticator(Keyring(SECRET), "token")
    api = ArchiveApi(ArchiveStore(blobs, "test"), access, no_users, StorageSettings(**settings), bucket)

    async def metrics(_):
        return web.Response(text=api.metrics.exposition())

    app.add_routes([*api.routes(), web.get("/metrics", metrics)])
    server = listening(app, "127.0.0.1", 0)
    port = loop.run_until_complete(server.__aenter__())
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(server.__aexit__(None, None, None))
        loop.close()


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *arguments, **settings: stack.enter_context(replica(*arguments, **settings))


@pytest.fixture
def url(serve, folder_blobs):
    return serve(folder_blobs)


def request(url, tenant, method, archive=None, path="", query=None, **options):
    """As one who holds that tenant's key, and signs whatever it likes with it."""
    keys = presigned.namespace_keys(presigned.install_keys(Keyring(SECRET)), tenant)
    action = "list" if method == "GET" and not archive else ACTIONS[method]
    params = {"namespace": tenant, "grant": presigned.sign(keys, action, archive or "", time.time())}
    params |= ({"id": archive} if archive else {}) | (query or {})
    return httpx.Request(method, f"{url}/v1/archive{path}", params=params, **options)


def ask(*arguments, **options):
    return send(request(*arguments, **options))


@contextmanager
def started(built, length, sent=b""):
    """A request that promises `length` bytes and has sent these."""
    headers = "".join(f"{name}: {value}\r\n" for name, value in built.headers.items() if name != "content-length")
    head = f"{built.method} {built.url.raw_path.decode()} HTTP/1.1\r\n{headers}Content-Length: {length}\r\n\r\n"
    with socket.create_connection((built.url.host, built.url.port), 60) as connection:
        connection.sendall(head.encode() + sent)
        yield connection


def drafts(blobs):
    return list(blobs.staging.glob("*"))


def test_fissions_cli_uploads_to_one_replica_and_reads_from_another(serve, blobs):
    bucket = "ours" if hasattr(blobs, "client") else ""
    one, other = (FissionCli(serve(blobs, bucket), SECRET) for _ in range(2))
    archive = one.upload(CODE)
    assert other.send("GET").json() == [archive]
    assert other.send("GET", params={"id": archive}).content == CODE
    assert other.url_of(archive).startswith("https://ours.s3." if bucket else "http://storagesvc.")
    answers = [other.send(method, params={"id": archive}).status_code for method in ("DELETE", "DELETE", "GET", "HEAD")]
    assert answers == [200, 400, 404, 404]
    assert (blobs.list(), drafts(blobs)) == ([], [])


def test_a_request_that_is_not_rightly_signed_changes_nothing(url, folder_blobs):
    right, wrong = FissionCli(url, SECRET), FissionCli(url, b"another secret")
    signed = right.signed("POST", **form(b"code"))
    altered = httpx.Request(
        "POST", signed.url, headers=signed.headers, content=signed.content.replace(b"code", b"evil")
    )
    for refused in (
        httpx.Request("GET", f"{url}/v1/archive"),
        httpx.Request("GET", f"{url}/v1/archive", headers={"Authorization": "Bearer"}),
        wrong.signed("GET"),
        wrong.signed("POST", **form(CODE)),
        right.signed("POST", age=120, **form(b"code")),
        altered,
    ):
        assert send(refused).status_code == 401
    assert (folder_blobs.list(), drafts(folder_blobs)) == ([], [])


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"files": form(b"code")["files"]}, "X-File-Size must be"),
        (form(b"code") | {"headers": {"X-File-Size": "5"}}, "says 5 bytes"),
        (form(b"code") | {"files": {"other": b"code"}}, "no field `uploadfile`"),
        ({"content": b"code", "headers": {"X-File-Size": "4"}}, "not a form"),
    ],
)
def test_a_bad_upload_is_told_why(url, folder_blobs, options, told):
    reply = FissionCli(url, SECRET).send("POST", **options)
    assert (reply.status_code, folder_blobs.list()) == (400, [])
    assert told in reply.json()["message"]


def test_a_tenant_can_neither_list_read_write_nor_delete_anothers(url):
    assert ask(url, "a", "PUT", ID, content=CODE).json() == {"id": ID}
    assert (ask(url, "a", "GET").json(), ask(url, "b", "GET").json()) == ([ID], [])
    assert ask(url, "b", "GET", query={"namespace": "a"}).status_code == 403
    for query in ({}, {"namespace": "a"}):
        for method, path in (("GET", ""), ("HEAD", ""), ("DELETE", ""), ("PUT", ""), ("POST", "/renew")):
            assert ask(url, "b", method, ID, path, query).status_code == 403, (method, query)
    assert ask(url, "b", "GET", f"b/{sha256(CODE)}").status_code == 404
    assert ask(url, "b", "GET", f"b/../{ID}").status_code == 404
    assert ask(url, "a", "GET", ID).content == CODE


def test_an_upload_of_fissions_cli_belongs_to_the_first_namespace_that_uses_it(serve, blobs):
    url = serve(blobs)
    first, second = (FissionCli(url, SECRET).upload(CODE) for _ in range(2))
    assert ask(url, "a", "GET", first).content == CODE
    assert [ask(url, "b", method, first).status_code for method in ("GET", "DELETE")] == [403, 403]
    assert ask(url, "b", "GET", second).content == ask(url, "a", "GET", first).content == CODE


def test_a_link_to_upload_takes_only_the_bytes_that_it_names(url, folder_blobs):
    for method, options in (("PUT", {"content": b"other"}), ("POST", form(b"other"))):
        reply = ask(url, "a", method, ID, **options)
        assert (reply.status_code, folder_blobs.list()) == (400, [])
        assert sha256(b"other") in reply.json()["message"]
    assert send(httpx.Request("GET", request(url, "a", "PUT", ID).url)).status_code == 403


def test_half_an_upload_is_never_visible_and_leaves_nothing(url, folder_blobs):
    with started(request(url, "a", "PUT", ID), len(CODE), CODE[:1000]):
        wait_for(lambda: drafts(folder_blobs), "the upload to start")
        assert (ask(url, "a", "GET", ID).status_code, ask(url, "a", "GET").json()) == (404, [])
    wait_for(lambda: not drafts(folder_blobs), "the draft to go")
    assert folder_blobs.list() == []


def test_an_upload_that_stalls_is_given_up(url, monkeypatch):
    monkeypatch.setattr("fissile.services.archives.api.IDLE_TIMEOUT_SECONDS", 0.05)
    with started(request(url, "a", "PUT", ID), len(CODE)) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_an_upload_past_a_limit_is_refused_before_its_body(url):
    assert MAX_ARCHIVE_BYTES >= 2e9
    assert ask(url, "a", "POST", ID, "/renew", {"size": MAX_ARCHIVE_BYTES + 1}).status_code == 413
    unverified = FissionCli(url, SECRET).signed("POST", **form(b"") | {"headers": {"X-File-Size": str(2**30)}})
    for built, limit in ((request(url, "a", "PUT", ID), MAX_ARCHIVE_BYTES), (unverified, MAX_UNVERIFIED_BYTES)):
        with started(built, limit + 1) as connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_disk_with_no_room_says_so_before_the_upload(url, monkeypatch, tmp_path):
    full = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    reply = ask(url, "a", "POST", ID, "/renew", {"size": len(CODE)})
    assert reply.status_code == 507
    assert "disk is full: the archive has 600,000 bytes" in reply.json()["message"]


def test_a_disk_that_fills_midway_says_so_and_loses_nothing(url, folder_blobs):
    ask(url, "a", "PUT", earlier := f"a/{sha256(b'earlier')}", content=b"earlier")
    large, limits = bytes(9 << 20), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, limits[1]))
    try:
        reply = ask(url, "a", "PUT", f"a/{sha256(large)}", content=large)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (reply.status_code, ask(url, "a", "GET").json(), drafts(folder_blobs)) == (507, [earlier], [])
    with pytest.raises(StorageFull, match="disk is full"), disk_errors():
        raise OSError(errno.ENOSPC, "No space left on device")


def test_a_quota_counts_each_namespace_apart(serve, folder_blobs):
    url, more = serve(folder_blobs, namespace_quota_mib=1), CODE[::-1]
    assert [ask(url, "a", "PUT", ID, content=CODE).status_code for _ in range(2)] == [200, 200]
    assert "quota of 1 MiB" in ask(url, "a", "PUT", f"a/{sha256(more)}", content=more).json()["message"]
    assert ask(url, "b", "PUT", f"b/{sha256(more)}", content=more).status_code == 200


def test_a_download_whose_source_fails_midway_does_not_look_whole(url, folder_blobs, monkeypatch):
    class Failing:
        blocks = [b"start"]

        def read(self, size):
            if self.blocks:
                return self.blocks.pop()
            raise BlobsError("gone")

        def close(self): ...

    monkeypatch.setattr(folder_blobs, "open", lambda key: (len(CODE), Failing()))
    with pytest.raises(httpx.TransportError):
        ask(url, "a", "GET", ID)


@pytest.mark.parametrize(("size", "code", "broken"), [(5, 200, 0), (10, 499, 1)])
def test_a_download_is_counted_whenever_its_client_leaves(url, folder_blobs, monkeypatch, size, code, broken):
    counted = threading.Event()

    class Stalling(io.BytesIO):
        def read(self, size):
            if not (block := super().read(size)):
                counted.wait(60)
            return block

    def is_counted():
        page = httpx.get(f"{url}/metrics").text
        requests = sample_sum(page, "fissile_storage_requests_total", method="GET", code=str(code))
        return (requests, sample_sum(page, "fissile_storage_broken_downloads_total")) == (1, broken)

    monkeypatch.setattr(folder_blobs, "open", lambda key: (size, Stalling(b"five\n")))
    try:
        with started(request(url, "a", "GET", ID), 0) as connection, connection.makefile("rb") as reply:
            assert b"five\n" in reply
        wait_for(is_counted, "the count")
    finally:
        counted.set()


def test_the_client_uploads_again_after_a_passing_failure_but_not_for_ever(url, folder_blobs, monkeypatch):
    put, failures = folder_blobs.put, [BlobsError("the bucket is away")] * 3

    def flaky(key, file):
        if failures:
            raise failures.pop()
        put(key, file)

    monkeypatch.setattr(folder_blobs, "put", flaky)
    monkeypatch.setattr("fissile.client.packaging.storage.RETRY_PAUSES", (0,))
    with Api(remote_node(url, "token")) as api:
        storage, packed = Storage(api, "a"), Packed("code", io.BytesIO(CODE))
        with pytest.raises(ApiError, match="the bucket is away"):
            storage.upload(packed)
        assert storage.list() == []
        assert b"".join(storage.download(storage.upload(packed))) == CODE

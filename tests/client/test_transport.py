"""Whole replies in each framing, from a server that sends given bytes."""

import fcntl
import gzip
import io
import resource
import socket
import ssl
import threading
from contextlib import closing, contextmanager
from http.client import parse_headers
from http.server import BaseHTTPRequestHandler

import pytest

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.client.packaging.packing import Packed
from fissile.client.packaging.storage import Storage
from fissile.client.target import Target
from fissile.http import httpx_adapter
from fissile.http.blocking import Transport, Truncated, Unreachable
from tests.support.http_proxy import serving

SIZED = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\n\r\n"


@contextmanager
def replying(*replies):
    """It takes one connection, and closes that after the last reply."""

    def serve():
        with server.accept()[0] as connection, connection.makefile("rb") as requests:
            for reply in replies:
                requests.readline()
                requests.read(int(parse_headers(requests)["Content-Length"] or 0))
                for at in range(0, len(reply), 7):
                    connection.sendall(reply[at : at + 7])

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        with closing(Transport(f"http://127.0.0.1:{server.getsockname()[1]}", "the server", "Mend it.")) as transport:
            yield transport


def exchange(transport, method, target, body, headers):
    with transport.open(method, target, body, headers) as response:
        return response.status, response.read()


def test_one_connection_carries_whole_and_streamed_replies_in_every_framing():
    replies = SIZED, CHUNKED, b"HTTP/1.1 103 Early\r\n\r\n" + SIZED, b"HTTP/1.0 200 OK\r\n\r\nhi"
    with replying(*(each for reply in replies for each in (SIZED, reply))) as transport:
        for _ in replies:
            with transport.open("GET", "/") as streamed:
                assert streamed.read() == b"hi"
            assert exchange(transport, "PUT", "/", b"{}", {}) == (200, b"hi")


@pytest.mark.parametrize("reply", [b"", SIZED[:20], SIZED[:-1], CHUNKED[:-5], b"SSH-2.0"])
def test_a_reply_that_is_not_whole_is_never_taken_for_one(reply):
    with replying(reply) as transport, pytest.raises(Unreachable, match=r"^Cannot reach the server: .*Mend it"):
        exchange(transport, "GET", "/", None, {})


def test_a_streamed_body_gives_what_came_and_then_says_that_it_was_cut():
    with replying(SIZED[:-1]) as transport, transport.open("GET", "/") as response:
        assert response.read1() == b"h"
        with pytest.raises(Truncated):
            response.read1()


class Echo(BaseHTTPRequestHandler):
    """Redirects, with the request's head as a compressed body."""

    def do_GET(self):
        self.send_response(302)
        self.send_header("Location", "http://[")
        self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(gzip.compress(f"{self.path}\n{self.headers['X-Name']}".encode("latin-1")))

    def do_PUT(self):
        self.send_error(413)


def test_a_request_and_its_response_pass_unchanged_and_plain_http_needs_no_tls(monkeypatch):
    monkeypatch.setattr(ssl, "create_default_context", None)
    target = "/a/../%2f//b|c?x=%7e&y=[1]"
    with serving(Echo) as port, closing(Transport(f"http://127.0.0.1:{port}/v1/", "the server", "")) as transport:
        status, body = exchange(transport, "GET", target, None, {"X-Name": "caf\xe9"})
    assert (status, gzip.decompress(body)) == (302, f"/v1{target}\ncaf\xe9".encode("latin-1"))


def test_a_response_is_read_though_the_server_stopped_reading_the_upload():
    with serving(Echo) as port, closing(Transport(f"http://127.0.0.1:{port}", "the server", "")) as transport:
        assert exchange(transport, "PUT", "/", bytes(32 << 20), {})[0] == 413


def test_a_kept_connection_that_the_server_has_closed_is_replaced():
    closed = threading.Semaphore(0)

    def serve():
        for _ in range(2):
            with server.accept()[0] as connection:
                connection.recv(65536)
                connection.sendall(SIZED)
            closed.release()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        with closing(Transport(f"http://127.0.0.1:{server.getsockname()[1]}", "the server", "")) as transport:
            for _ in range(2):
                assert exchange(transport, "GET", "/", None, {}) == (200, b"hi")
                closed.acquire()


def test_a_line_break_is_never_sent():
    with pytest.raises(UserError, match="control character"):
        exchange(Transport("http://127.0.0.1:1", "the server", ""), "GET", "/", None, {"A": "b\r\nC: d"})


@pytest.mark.parametrize("body", [None, b"a", b"abc"])
def test_a_content_length_that_is_wrong_is_named(body):
    with pytest.raises(UserError, match="Content-Length is not the size of its body"):
        exchange(Transport("http://127.0.0.1:1", "the server", ""), "PUT", "/", body, {"content-length": "2"})


def test_a_silent_proxy_is_not_taken_for_a_slow_server(monkeypatch):
    monkeypatch.setattr(httpx_adapter, "CONNECT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        transport = Transport("https://127.0.0.1:1", "the server", "", proxy=f"127.0.0.1:{proxy.getsockname()[1]}")
        with pytest.raises(Unreachable, match="Cannot reach the server: timed out"):
            exchange(transport, "GET", "/", None, {})


def test_a_connection_is_used_again_in_a_process_with_many_open_files(monkeypatch):
    connect, limits = socket.create_connection, resource.getrlimit(resource.RLIMIT_NOFILE)

    def connect_high(*arguments, **options):
        with connect(*arguments, **options) as low:
            return socket.socket(fileno=fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, 1024))

    monkeypatch.setattr(socket, "create_connection", connect_high)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    try:
        with replying(SIZED, SIZED) as transport:
            assert [exchange(transport, "GET", "/", None, {}) for _ in range(2)] == [(200, b"hi")] * 2
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("address", ["127.0.0.1:port", "127.0.0.1:99999", "[::1", "", "127.0..1", "127.0.0.1 :1"])
def test_a_proxy_that_is_no_url_is_named_without_its_password(address):
    transport = Transport("https://127.0.0.1:1", "the server", "", proxy=f"http://me:hunter2@{address}")
    with pytest.raises(UserError, match="The proxy's address is not a URL") as error:
        exchange(transport, "GET", "/", None, {})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("body", [b"<html>", b'{"a": "caf\xe9"}', b'["caf\xe9"]'])
@pytest.mark.parametrize(
    "ask",
    [
        lambda api: api.request("GET", "/"),
        lambda api: Storage(api, "a").list(),
        lambda api: Storage(api, "a").upload(Packed("code", io.BytesIO(b"code"))),
    ],
    ids=["request", "list", "upload"],
)
def test_a_server_that_is_no_api_is_named(ask, body):
    with replying(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)) as transport:
        api = Api(Target("the server", transport, lambda: None, "", is_cluster=False))
        with pytest.raises(UserError, match="the server did not respond in JSON"):
            ask(api)

"""Kept-alive HTTP connections to one server.

`http.client` and `ssl` are a quarter of a short command's time, so they are imported only to stream or to encrypt.
"""

import os
import select
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

import httptools

from fissile.base.errors import UserError

if TYPE_CHECKING:
    import ssl
    from http.client import HTTPResponse

CONNECT_SECONDS = 10
REPLY_SECONDS = 60

Body = bytes | IO[bytes] | Iterable[bytes] | None


class Unreachable(UserError):
    """No reply came. The request may or may not have been carried out."""


class Tls(NamedTuple):
    context: "ssl.SSLContext"
    server_name: str | None = None


class Transport:
    """Safe to share between threads. `what` and `fix` word the error for when the server cannot be reached."""

    def __init__(
        self,
        url: str,
        what: str,
        fix: str,
        *,
        tls: Tls | None = None,
        proxy: str | None = None,
        dial: Callable[[], socket.socket] | None = None,
    ) -> None:
        """`dial` gives connections to a server that cannot be reached at its URL."""
        try:
            parts = urlsplit(url)
            self._port = parts.port or (443 if parts.scheme == "https" else 80)
            if parts.scheme not in ("http", "https") or not parts.hostname or any(map(str.isspace, url)):
                raise ValueError(url)
            self.host = parts.hostname if parts.hostname.isascii() else parts.hostname.encode("idna").decode()
        except ValueError:
            raise UserError(f"The address of {what}, {url!r}, is not an http:// or https:// URL. {fix}") from None
        self.prefix, self._what, self._fix = parts.path.rstrip("/"), what, fix
        self._tls = (tls or _usual_tls()) if parts.scheme == "https" else None
        self._proxy = proxy or (_proxy_from_variables(url) if self._tls else None)
        self._dial = dial or self.connect
        self._idle: list[socket.socket] = []
        bracketed = f"[{self.host}]" if ":" in self.host else self.host
        self.authority = bracketed if self._port == (443 if self._tls else 80) else f"{bracketed}:{self._port}"

    def exchange(self, method: str, target: str, body: bytes | None, headers: Mapping[str, str]) -> tuple[int, bytes]:
        """The status and the whole body, for a request that is not HEAD."""
        fields = {"Host": self.authority, **headers}
        fields |= {"Content-Length": str(len(body or b""))} if body or method != "GET" else {}
        lines = [f"{method} {self.prefix}{target} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
        if not all(map(str.isprintable, lines)):
            raise UserError(f"A request to {self._what} would have a control character in it. {self._fix}")
        request, connection = "\r\n".join([*lines, "", ""]).encode("ascii") + (body or b""), None
        try:
            connection = self._take()
            connection.settimeout(REPLY_SECONDS)
            with suppress(BrokenPipeError, ConnectionResetError):  # as in `open`
                connection.sendall(request)
            reply = _WholeReply(connection)
        except (OSError, httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if connection:
                connection.close()
            raise self._unreachable(error, REPLY_SECONDS if connection else None) from None
        if reply.keeps_alive:
            self._idle.append(connection)
        else:
            connection.close()
        return reply.status, b"".join(reply.parts)

    @contextmanager
    def open(
        self,
        method: str,
        target: str,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = REPLY_SECONDS,
    ) -> Iterator["HTTPResponse"]:
        """The reply, whatever its status, with its body unread. `timeout` bounds each silence."""
        import http.client
        import ssl

        connection = http.client.HTTPConnection(self.host, self._port, blocksize=64 * 1024)
        connection.default_port = 443 if self._tls else 80
        connection.auto_open = 0  # it would reconnect without TLS
        taken = None
        try:
            connection.sock = taken = self._take()
            taken.settimeout(timeout)
            # A server that refuses an upload stops reading it, and its reply says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, self.prefix + target, body, dict(headers or {}))
            reply = connection.getresponse()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise self._unreachable(error, timeout if taken else None) from None
        try:
            yield reply
        except (TimeoutError, ConnectionResetError, ssl.SSLError, http.client.HTTPException) as error:
            raise self._unreachable(error, timeout) from None
        finally:
            if reply.isclosed() and connection.sock:
                self._idle.append(connection.sock)
            else:
                connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take(self) -> socket.socket:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self._dial()
            # An idle connection turns readable only when the server has closed it.
            watcher = select.poll()  # `select` refuses a descriptor from 1024 up
            watcher.register(connection, select.POLLIN)
            if not watcher.poll(0):
                return connection
            connection.close()

    def connect(self) -> socket.socket:
        """A new connection, which is the caller's to close."""
        if self._proxy:
            plain = _tunnel(self._proxy, self.host, self._port)
        else:
            plain = socket.create_connection((self.host.encode(), self._port), CONNECT_SECONDS)  # type: ignore[arg-type]
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            plain = self._tls.context.wrap_socket(plain, server_hostname=self._tls.server_name or self.host)
        return plain

    def _unreachable(self, error: Exception, waited: float | None) -> Unreachable:
        if waited and isinstance(error, TimeoutError):
            return Unreachable(f"No answer came from {self._what} in {waited:g} s. Try again, or allow more time.")
        cause = getattr(error, "verify_message", None) or getattr(error, "strerror", None) or str(error).strip()
        return Unreachable(f"Cannot reach {self._what}: {cause}. {self._fix}")


class _WholeReply:
    """Reads one reply to its end. The parser calls the methods."""

    def __init__(self, connection: socket.socket) -> None:
        self.parts: list[bytes] = []
        self.status, self.keeps_alive = 0, False
        self._is_framed = self._is_whole = False
        self._parser = httptools.HttpResponseParser(self)
        while not self._is_whole:
            if data := connection.recv(256 * 1024):
                self._parser.feed_data(data)
            elif self.status >= 200 and not self._is_framed:
                break
            else:
                raise ConnectionError("it closed the connection before its reply was whole")

    def on_header(self, name: bytes, _: bytes) -> None:
        self._is_framed |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, part: bytes) -> None:
        self.parts.append(part)

    def on_message_complete(self) -> None:
        if self.status >= 200:
            self._is_whole, self.keeps_alive = True, self._parser.should_keep_alive()


def _usual_tls() -> Tls:
    import ssl

    return Tls(ssl.create_default_context())


def _proxy_from_variables(url: str) -> str | None:
    if not (os.environ.get("HTTPS_PROXY") or os.environ.get("https_proxy")):
        return None
    from fissile.http import proxies

    return proxies.proxy_for(url)


def _tunnel(url: str, host: str, port: int) -> socket.socket:
    import http.client

    from fissile.http import proxies

    proxy = proxies.parse(url)
    if proxy.scheme != "http":
        raise UserError(f"A {proxy.scheme} proxy is not supported. Name an http:// proxy, or none.")
    connection = http.client.HTTPConnection(proxy.host, proxy.port, timeout=CONNECT_SECONDS)
    connection.set_tunnel(host, port, proxy.headers)
    try:
        connection.connect()
    except http.client.HTTPException:
        raise ConnectionError(f"the proxy {proxy.host} does not speak HTTP") from None
    tunnel: socket.socket = connection.sock
    return tunnel

"""Kept-alive HTTP connections to one server, on the standard library alone."""

import http.client
import os
import select
import socket
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple
from urllib.parse import unquote, urlsplit

from fissile.model.errors import UserError

CONNECT_SECONDS = 10
REPLY_SECONDS = 60

Body = bytes | IO[bytes] | Iterable[bytes] | None


class Unreachable(UserError):
    """No reply came. The request may or may not have been carried out."""


class Tls(NamedTuple):
    context: ssl.SSLContext
    server_name: str | None = None


class Transport:
    """Safe to share between threads. `what` and `fix` word the error for when the server cannot be reached."""

    def __init__(self, url: str, what: str, fix: str, *, tls: Tls | None = None, proxy: str | None = None) -> None:
        try:
            parts = urlsplit(url)
            self._port = parts.port or (443 if parts.scheme == "https" else 80)
            if parts.scheme not in ("http", "https") or not parts.hostname or any(map(str.isspace, url)):
                raise ValueError(url)
            self.host = parts.hostname if parts.hostname.isascii() else parts.hostname.encode("idna").decode()
        except ValueError:
            raise UserError(f"The address of {what}, {url!r}, is not an http:// or https:// URL. {fix}") from None
        self._prefix, self._what, self._fix = parts.path.rstrip("/"), what, fix
        self._tls = (tls or Tls(ssl.create_default_context())) if parts.scheme == "https" else None
        self._proxy = proxy or (_proxy_from_variables(self.host) if self._tls else None)
        self._idle: list[http.client.HTTPConnection] = []

    @contextmanager
    def open(
        self,
        method: str,
        target: str,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = REPLY_SECONDS,
    ) -> Iterator[http.client.HTTPResponse]:
        """The reply, whatever its status, with its body unread. `timeout` bounds each silence."""
        connection = None
        try:
            connection = self._take()
            connection.sock.settimeout(timeout)
            # A server that refuses an upload stops reading it, and its reply says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, self._prefix + target, body, dict(headers or {}))
            reply = connection.getresponse()
        except (OSError, http.client.HTTPException) as error:
            if connection:
                connection.close()
            raise self._unreachable(error, timeout if connection else None) from None
        try:
            yield reply
        except (TimeoutError, ConnectionResetError, ssl.SSLError, http.client.HTTPException) as error:
            raise self._unreachable(error, timeout) from None
        finally:
            if reply.isclosed() and connection.sock:
                self._idle.append(connection)
            else:
                connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take(self) -> http.client.HTTPConnection:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self._connect()
            # An idle connection turns readable only when the server has closed it.
            if not select.select([connection.sock], [], [], 0)[0]:
                return connection
            connection.close()

    def _connect(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(self.host, self._port, blocksize=64 * 1024)
        connection.default_port = 443 if self._tls else 80
        connection.auto_open = 0  # it would reconnect without TLS
        if self._proxy:
            plain = _tunnel(self._proxy, self.host, self._port)
        else:
            plain = socket.create_connection((self.host.encode(), self._port), CONNECT_SECONDS)  # type: ignore[arg-type]
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            plain = self._tls.context.wrap_socket(plain, server_hostname=self._tls.server_name or self.host)
        connection.sock = plain
        return connection

    def _unreachable(self, error: Exception, waited: float | None) -> Unreachable:
        if waited and isinstance(error, TimeoutError):
            return Unreachable(f"No answer came from {self._what} in {waited:g} s. Try again, or allow more time.")
        cause = getattr(error, "verify_message", None) or getattr(error, "strerror", None) or str(error).strip()
        return Unreachable(f"Cannot reach {self._what}: {cause}. {self._fix}")


def _proxy_from_variables(host: str) -> str | None:
    proxy = os.environ.get("https_proxy") or os.environ.get("HTTPS_PROXY")
    if not proxy or host in ("localhost", "::1") or host.startswith("127."):
        return None
    import urllib.request

    return None if urllib.request.proxy_bypass(host) else proxy


def _tunnel(proxy: str, host: str, port: int) -> socket.socket:
    import base64

    parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    if parts.scheme != "http" or not parts.hostname:
        raise UserError(f"A {parts.scheme} proxy is not supported. Name an http:// proxy, or none.")
    login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
    connection = http.client.HTTPConnection(parts.hostname, parts.port or 80, timeout=CONNECT_SECONDS)
    connection.set_tunnel(host, port, {"Proxy-Authorization": f"Basic {login}"} if parts.username else None)
    connection.connect()
    tunnel: socket.socket = connection.sock
    return tunnel

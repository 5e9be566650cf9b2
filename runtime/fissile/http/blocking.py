"""The blocking HTTP client, for the CLI, the Pulumi steps and tests: keep-alive connections to one server.

httpx does the work, in `httpx_adapter`. That is imported by the first request, so a command that makes none is quick.
"""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from fissile.base.errors import UserError

if TYPE_CHECKING:
    import ssl

    import httpcore

    from fissile.http.httpx_adapter import Connection

RESPONSE_SECONDS = 60
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

Body = bytes | Iterable[bytes] | None


class Unreachable(UserError):
    """No complete response came. The request may or may not have been carried out."""


class Truncated(Unreachable):
    """The server closed the connection before it had sent the body's Content-Length."""


class Response(io.BufferedReader):
    """A response whose body is read as a file. A body that ends early raises Unreachable, and never looks complete."""

    def __init__(self, response: "httpcore.Response", body: Iterator[bytes]) -> None:
        from email.message import Message

        super().__init__(_BlockReader(body))
        self.status, self.headers = response.status, Message()
        self.reason: str = response.extensions["reason_phrase"].decode("latin-1")
        for name, value in response.headers:
            self.headers[name.decode()] = value.decode("latin-1")

    def getheader(self, name: str) -> str | None:
        return ", ".join(values) if (values := self.headers.get_all(name)) else None


class _BlockReader(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        block = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(block), len(buffer))
        buffer[:size], self._rest = block[:size], block[size:]
        return size


class Transport:
    """A client of one server, safe to share between threads. `name` and `hint` word its errors."""

    def __init__(
        self,
        url: str,
        name: str,
        hint: str,
        *,
        tls: "ssl.SSLContext | None" = None,
        server_name: str | None = None,
        proxy: str | None = None,
        dial: "Callable[[], httpcore.NetworkStream] | None" = None,
        keep_alive: bool = True,
    ) -> None:
        """`dial` opens connections to a server that cannot be reached at its URL. With `keep_alive`, call `close`."""
        try:
            parts = urlsplit(url)
            default_port = 443 if parts.scheme == "https" else 80
            self._port = parts.port or default_port
            if parts.scheme not in ("http", "https") or not parts.hostname or any(map(str.isspace, url)):
                raise ValueError(url)
            self.host = parts.hostname if parts.hostname.isascii() else parts.hostname.encode("idna").decode()
        except ValueError:
            raise UserError(f"The address of {name}, {url!r}, is not an http:// or https:// URL.", hint) from None
        bracketed = f"[{self.host}]" if ":" in self.host else self.host
        self.host_header = bracketed if self._port == default_port else f"{bracketed}:{self._port}"
        self.prefix, self._name, self._hint = parts.path.rstrip("/"), name, hint
        self._url, self._is_https, self._proxy = url, parts.scheme == "https", proxy
        self._tls, self._server_name = tls, server_name or self.host
        self._dial, self._keep_alive = dial or self.connect, keep_alive
        # Not one httpcore pool: that may close, as stale, a connection that another thread has just begun to use.
        self._idle: list[Connection] = []

    @contextmanager
    def open(
        self,
        method: str,
        target: str,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = RESPONSE_SECONDS,
    ) -> Iterator[Response]:
        """The response, whatever its status, with its body unread. `timeout` bounds each read and write."""
        from fissile.http.httpx_adapter import Connection

        target, headers = self.prefix + target, headers or {}
        if any(map(_CONTROL_CHARACTER.search, (method, target, *headers, *headers.values()))):
            raise UserError(f"A request to {self._name} would have a control character in it.", self._hint)
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = Connection(self._dial, self.host_header)
        try:
            with self._as_unreachable(timeout):
                response = connection.send(method, target, body, headers, timeout)
            with closing(response):
                yield Response(response, self._body(response, timeout))
        finally:
            if self._keep_alive:
                self._idle.append(connection)
            else:
                connection.close()

    def connect(self) -> "httpcore.NetworkStream":
        """A new connection, through the proxy and TLS if there are any. The caller closes it."""
        import ssl

        from fissile.http import httpx_adapter, proxies

        if not self._is_https:
            return httpx_adapter.connect(self.host, self._port, self._proxy)
        self._tls = self._tls or ssl.create_default_context()
        stream = httpx_adapter.connect(self.host, self._port, self._proxy or proxies.proxy_for(self._url))
        return stream.start_tls(self._tls, self._server_name, httpx_adapter.CONNECT_SECONDS)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _body(self, response: "httpcore.Response", timeout: float | None) -> Iterator[bytes]:
        is_sized = any(name.lower() == b"content-length" for name, _ in response.headers)
        with self._as_unreachable(timeout, is_sized=is_sized):
            yield from response.iter_stream()

    @contextmanager
    def _as_unreachable(self, timeout: float | None, *, is_sized: bool = False) -> Iterator[None]:
        import httpcore

        from fissile.http.httpx_adapter import NETWORK_ERRORS, cause_of

        try:
            yield
        except NETWORK_ERRORS as error:
            if timeout and isinstance(error, httpcore.ReadTimeout | httpcore.WriteTimeout):
                message = f"No response came from {self._name} in {timeout:g} s."
                raise Unreachable(message, "Try again, or allow more time.") from None
            raised = Truncated if is_sized and isinstance(error, httpcore.RemoteProtocolError) else Unreachable
            raise raised(f"Cannot reach {self._name}: {cause_of(error)}.", self._hint) from None

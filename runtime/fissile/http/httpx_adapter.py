"""httpx's requests and its transport, httpcore, over what we dial: TCP, a proxy's CONNECT tunnel or a forwarded port.

`httpx.Client` is not used: it would resolve dot segments in a signed path, keep cookies, log each URL and build an
SSL context for plain HTTP. Nor is httpx's proxy support, whose tunnel ignores a kubeconfig's `tls-server-name`.
"""

from collections.abc import Callable, Iterable, Mapping

import httpcore
import httpx

from fissile.base.errors import StatusError, UserError
from fissile.http import proxies

CONNECT_SECONDS = 10
NETWORK_ERRORS = (httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError)
_BLOCK = 64 * 1024
_ANY_URL = "http://server"  # the dialer decides where a connection leads, and the request its Host


class TunnelRefused(StatusError):
    """The proxy's response to CONNECT, with its reason phrase."""


class _Dialer(httpcore.NetworkBackend):
    def __init__(self, dial: Callable[[], httpcore.NetworkStream]) -> None:
        self._dial = dial

    def connect_tcp(self, *_: object, **__: object) -> httpcore.NetworkStream:
        return self._dial()


class Connection(httpcore.ConnectionPool):
    """One keep-alive connection, for one request at a time. It is dialed again once either end has closed it."""

    def __init__(self, dial: Callable[[], httpcore.NetworkStream], host_header: str) -> None:
        super().__init__(network_backend=_Dialer(dial))
        self._defaults = {"Host": host_header, "Accept-Encoding": "identity"}

    def send(
        self,
        method: str,
        target: str,
        body: bytes | Iterable[bytes] | None,
        headers: Mapping[str, str],
        timeout: float | None,
    ) -> httpcore.Response:
        """Sends `target` exactly as it is given. A response that comes before the whole body has gone is returned."""
        fields = httpx.Headers(self._defaults)
        fields.update([(name.encode(), value.strip(" \t").encode("latin-1")) for name, value in headers.items()])
        if isinstance(body, bytes | None) and fields.get("Content-Length") not in (None, str(len(body or b""))):
            raise httpcore.LocalProtocolError("the request's Content-Length is not the size of its body")
        if isinstance(whole := body, bytes):
            fields["Content-Length"] = str(len(whole))
            # After each partial write httpcore copies all that is left, which is quadratic in one large block.
            body = (whole[start : start + _BLOCK] for start in range(0, len(whole), _BLOCK))
        framed = httpx.Request(method, _ANY_URL, headers=fields, content=body)
        assert isinstance(framed.stream, httpx.SyncByteStream)
        extensions = {"target": target.encode(), "timeout": {"read": timeout, "write": timeout}}
        return self.handle_request(
            httpcore.Request(method, _ANY_URL, headers=framed.headers.raw, content=framed.stream, extensions=extensions)
        )


def connect(host: str, port: int, proxy_url: str | None = None) -> httpcore.NetworkStream:
    if not proxy_url:
        try:
            return httpcore.SyncBackend().connect_tcp(host, port, CONNECT_SECONDS)
        except UnicodeError:  # such as an empty label
            raise httpcore.ConnectError(f"{host} is not a valid host name") from None
    proxy = proxies.parse(proxy_url)
    if proxy.scheme != "http":
        raise UserError(f"A {proxy.scheme} proxy is not supported.", "Name an http:// proxy, or none.")
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        return tunnel(connect(proxy.host, proxy.port), address, proxy.headers)
    except httpcore.TimeoutException:  # it is the time to connect that ran out, and not the request's
        raise httpcore.ConnectError("timed out") from None
    except TunnelRefused as refused:
        raise httpcore.ConnectError(f"Tunnel connection failed: {refused.status} {refused}") from None
    except httpcore.ProtocolError:
        raise httpcore.ConnectError(f"the proxy {proxy.host} does not speak HTTP") from None


def tunnel(stream: httpcore.NetworkStream, address: str, headers: Mapping[str, str]) -> httpcore.NetworkStream:
    """Asks the HTTP proxy at the other end of `stream` to CONNECT to host:port. A failure closes `stream`."""
    url = httpcore.URL(scheme="http", host="proxy", target=address)
    timeouts = {"read": CONNECT_SECONDS, "write": CONNECT_SECONDS}
    fields = [("Host", address), *headers.items()]
    request = httpcore.Request("CONNECT", url, headers=fields, extensions={"timeout": timeouts})
    response = httpcore.HTTP11Connection(url.origin, stream).handle_request(request)
    if response.status != 200:
        stream.close()
        raise TunnelRefused(response.status, response.extensions["reason_phrase"].decode("latin-1"))
    tunneled: httpcore.NetworkStream = response.extensions["network_stream"]
    return tunneled


def cause_of(error: Exception) -> str:
    """The words of the socket's or TLS's own error, which httpcore's error holds."""
    cause = error.args[0] if error.args else error
    return getattr(cause, "verify_message", None) or getattr(cause, "strerror", None) or str(cause).strip(". \r\n")

"""Downloads of code archives, in constant memory, with a size limit, a checksum and retries. These calls block.

It is built on urllib because the agent uses it, and httpx would add to the memory of every pod.
"""

import base64
import hashlib
import http.client
import socket
import ssl
import threading
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from fissile.base.errors import UserError
from fissile.base.retries import retry
from fissile.http import proxies
from fissile.http.proxies import is_loopback

MAX_BYTES = 4 * 1024**3
READ_SECONDS = 30
RETRY_PAUSES = (0.1, 0.5)
_BLOCK = 256 * 1024


class DownloadError(UserError):
    """A failed download. It is not an OSError, so that callers can tell it from a full disk."""


class BadStatus(DownloadError):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"it answered {status} {reason}")
        self.status, self.reason = status, reason


class NetworkError(DownloadError):
    def __init__(self, cause: object, message: str = "") -> None:
        super().__init__(message or str(cause))
        self.cause = cause


class Interrupted(NetworkError):
    """The response began, and did not end."""


class TooLarge(DownloadError): ...


class ChecksumMismatch(DownloadError):
    def __init__(self, actual: str) -> None:
        super().__init__(f"its SHA-256 is {actual}")
        self.actual = actual


class Direct(NamedTuple):
    """How to reach one of our own nodes: through no proxy, and with TLS settings of its own."""

    context: ssl.SSLContext
    server_name: str | None
    connect_seconds: float


def copy_verified(blocks: Iterable[bytes], sha256: str = "") -> Iterator[bytes]:
    """Passes the blocks on. After the last it raises ChecksumMismatch, unless they have that SHA-256 or it is empty."""
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
        yield block
    if sha256 and digest.hexdigest() != sha256.lower():
        raise ChecksumMismatch(digest.hexdigest())


def download(
    url: str,
    target: Path,
    cancelled: threading.Event,
    pauses: Sequence[float] | None = None,
    *,
    sha256: str = "",
    timeout: float = READ_SECONDS,
    direct: Direct | None = None,
) -> None:
    """Writes `target`, with a retry after each of `pauses`. Raises DownloadError, or OSError if it cannot write."""

    def attempt() -> None:
        with target.open("wb") as file:
            for block in copy_verified(stream(url, MAX_BYTES, timeout, direct), sha256):
                if cancelled.is_set():
                    raise DownloadError("the download was cancelled")
                file.write(block)

    def is_transient(error: Exception) -> bool:
        if isinstance(error, BadStatus):
            return error.status >= 500 or error.status == 429
        return isinstance(error, NetworkError)

    retry_pausing(attempt, is_transient, RETRY_PAUSES if pauses is None else pauses, cancelled)


def retry_pausing(
    call: Callable[[], None],
    is_transient: Callable[[Exception], bool],
    pauses: Sequence[float],
    cancelled: threading.Event,
) -> None:
    """Retries a transient error after each of `pauses`, which `cancelled` cuts short."""

    def delay(error: Exception, failures: int) -> float | None:
        may_retry = is_transient(error) and failures <= len(pauses)
        return 0 if may_retry and not cancelled.wait(pauses[failures - 1]) else None

    retry(call, delay)


def stream(url: str, max_bytes: int, timeout: float, direct: Direct | None = None) -> Iterator[bytes]:
    """The body of an http or https URL, in one attempt. Follows redirects. Raises DownloadError."""
    try:
        response = _opener(direct).open(_request(url), timeout=timeout)
    except urllib.error.HTTPError as error:
        error.close()
        raise BadStatus(error.code, error.reason) from None
    except (ValueError, http.client.InvalidURL):  # their text may quote credentials
        raise DownloadError("the URL is malformed") from None
    except (OSError, http.client.HTTPException) as error:
        raise NetworkError(error.reason if isinstance(error, urllib.error.URLError) else error) from error
    with response:
        size = 0
        while size + (response.length or 0) <= max_bytes:  # `length` is what is still to come, if that is known
            try:
                block = response.read1(_BLOCK)
                if not block and response.length:
                    raise http.client.IncompleteRead(b"")
            except (OSError, http.client.HTTPException) as error:
                raise Interrupted(error, f"the transfer broke off after {size} bytes") from error
            if not block:
                return
            size += len(block)
            yield block
    raise TooLarge(f"it is larger than the limit of {max_bytes} bytes")


def _request(url: str) -> urllib.request.Request:
    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    path, query = (quote(part, safe="%/:=&?~+!$,;'@()*[]") for part in (parts.path, parts.query))
    request = urllib.request.Request(parts._replace(netloc=host, path=path, query=query).geturl())
    if user:
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(unquote(user).encode()).decode()}")
    return request


def _opener(direct: Direct | None) -> urllib.request.OpenerDirector:
    """Unlike the default one, it cannot be redirected to FTP."""
    opener = urllib.request.OpenerDirector()
    for handler in (
        *(() if direct else [_ProxyHandler()]),
        _Handler(direct),
        urllib.request.HTTPRedirectHandler(),
        urllib.request.HTTPDefaultErrorHandler(),
        urllib.request.HTTPErrorProcessor(),
        urllib.request.UnknownHandler(),
    ):
        opener.add_handler(handler)
    return opener


class _Handler(urllib.request.HTTPHandler):
    """For both schemes. urllib's own HTTPSHandler builds an SSL context even if it is never used."""

    def __init__(self, direct: Direct | None) -> None:
        super().__init__()
        self._https = partial(_DirectConnection, direct) if direct else http.client.HTTPSConnection

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(self._https, request)

    https_request = urllib.request.HTTPHandler.do_request_


class _DirectConnection(http.client.HTTPConnection):
    default_port = 443

    def __init__(self, direct: Direct, host: str, **options: Any) -> None:
        super().__init__(host, **options)
        self._direct = direct

    def connect(self) -> None:
        with socket.create_connection((self.host, self.port), self._direct.connect_seconds) as plain:
            self.sock = self._direct.context.wrap_socket(plain, server_hostname=self._direct.server_name or self.host)
        self.sock.settimeout(self.timeout)


class _ProxyHandler(urllib.request.BaseHandler):
    """Chooses the proxy by kubectl's rules, and again after each redirect."""

    handler_order = 600  # after the handler that writes `Host`, which must not name the proxy

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if url := proxies.proxy_for(request.full_url) or _system_proxy(request):
            try:
                proxy = proxies.parse(url)
            except UserError as error:
                raise DownloadError(error.message, error.hint) from None
            request.set_proxy(proxy.address, proxy.scheme)
            for name, value in proxy.headers.items():
                request.add_unredirected_header(name, value)
        return request

    https_request = http_request


def _system_proxy(request: urllib.request.Request) -> str | None:
    """macOS has proxy settings of its own, which count where no variable is set."""
    if urllib.request.getproxies_environment() or is_loopback(urlsplit(request.full_url).hostname or ""):
        return None
    proxy = urllib.request.getproxies().get(request.type)
    return proxy if proxy and not urllib.request.proxy_bypass(request.host) else None

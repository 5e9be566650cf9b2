"""Fetching a package's URL to a file, in flat memory. It blocks, so it runs in a thread."""

import base64
import hashlib
import threading
import urllib.error
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException, IncompleteRead, InvalidURL
from pathlib import Path
from urllib.parse import SplitResult, quote, unquote, urlsplit

from fissile.agent.failures import failure
from fissile.http.proxy_handler import ProxyHandler

MAX_BYTES = 4 * 1024**3
SILENCE_SECONDS = 30
RETRY_PAUSES = (0.1, 0.5)
_BLOCK = 256 * 1024


class _NetworkError(Exception):
    """Kept apart from the OSError of a full disk, which no retry will mend."""


def download(url: str, target: Path, cancelled: threading.Event, pauses: Sequence[float] = ()) -> str:
    """Returns the SHA-256 of what it wrote. Raises LoadFailed, or OSError if it cannot write."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise failure("DownloadFailed", f"the package's URL is malformed: {error}") from None
    # The query and the user may hold credentials, and this goes into a status.
    shown = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
    if parts.scheme not in ("http", "https"):
        raise failure("DownloadFailed", f"{shown} is not an http or https URL")
    pauses = list(pauses or RETRY_PAUSES)
    while True:
        try:
            return _attempt(parts, target, cancelled)
        except urllib.error.HTTPError as error:
            error.close()
            problem, may_pass = f"it answered {error.code} {error.reason}", error.code >= 500 or error.code == 429
        except _NetworkError as error:
            problem, may_pass = str(error), True
        except (ValueError, InvalidURL):
            problem, may_pass = "the URL is malformed", False
        if not may_pass or not pauses or cancelled.wait(pauses.pop(0)):
            raise failure("DownloadFailed", f"could not fetch {shown}: {problem}")


def _attempt(parts: SplitResult, target: Path, cancelled: threading.Event) -> str:
    digest, size = hashlib.sha256(), 0
    try:
        response = _opener().open(_request(parts), timeout=SILENCE_SECONDS)
    except (urllib.error.HTTPError, InvalidURL):
        raise
    except (OSError, HTTPException) as error:
        raise _NetworkError(getattr(error, "reason", error)) from error
    with response, target.open("wb") as file:
        while True:
            if size + (response.length or 0) > MAX_BYTES:
                raise failure("DownloadFailed", f"the package is larger than the limit of {MAX_BYTES} bytes")
            try:
                block = response.read1(_BLOCK)
                if cancelled.is_set() or (not block and response.length):
                    raise IncompleteRead(b"")
            except (OSError, HTTPException) as error:
                raise _NetworkError(f"the transfer broke off after {size} bytes") from error
            if not block:
                return digest.hexdigest()
            size += len(block)
            digest.update(block)
            file.write(block)


def _request(parts: SplitResult) -> urllib.request.Request:
    user, _, host = parts.netloc.rpartition("@")
    path, query = (quote(part, safe="%/:=&?~+!$,;'@()*[]") for part in (parts.path, parts.query))
    request = urllib.request.Request(parts._replace(netloc=host, path=path, query=query).geturl())
    if user:
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(unquote(user).encode()).decode()}")
    return request


def _opener() -> urllib.request.OpenerDirector:
    """Unlike the default one, it cannot be redirected to FTP."""
    opener = urllib.request.OpenerDirector()
    for handler in (
        ProxyHandler(),
        urllib.request.HTTPHandler(),
        urllib.request.HTTPSHandler(),
        urllib.request.HTTPRedirectHandler(),
        urllib.request.HTTPDefaultErrorHandler(),
        urllib.request.HTTPErrorProcessor(),
        urllib.request.UnknownHandler(),
    ):
        opener.add_handler(handler)
    return opener

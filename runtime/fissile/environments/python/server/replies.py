"""Encodes HTTP responses. Framing is ours alone, so no handler can put a kept-alive connection out of step."""

import re
import sys
from collections.abc import Iterable
from http import HTTPStatus
from urllib.parse import quote

from . import health
from .connection import AGENT_HEADER, Request
from .errors import format_exception

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
BAD_REQUEST = b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
TEXT = b"text/plain; charset=utf-8"
HTML = b"text/html; charset=utf-8"
JSON = b"application/json"
TRACEBACK_BYTES = 4000

_STATUS_LINES = {status.value: f"{status.value} {status.phrase}".encode() for status in HTTPStatus}
_is_status = re.compile(rb"[2-9]\d\d( [^\r\n\0]*)?").fullmatch
_is_name = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+").fullmatch
_breaks_line = re.compile(rb"[\r\n\0]").search


def status_line(code: int) -> bytes:
    return _STATUS_LINES.get(code) or b"%d Unknown" % code


def header_line(name: bytes, value: bytes) -> bytes:
    if not _is_name(name) or _breaks_line(value):
        raise ValueError(f"the response header {name!r} has a character that HTTP does not allow")
    return b"" if name.lower() == AGENT_HEADER else b"%b: %b\r\n" % (name, value)


def end_of_head(request: Request, closes: bool = True) -> bytes:
    request.reply_started, request.streams = True, not request.reply_ended
    end = b"Connection: close\r\n\r\n" if closes and not request.keep_alive else b"\r\n"
    if not request.token:
        return end
    retire, more = b"" if health.is_healthy() else b" retire", b" more" if request.has_after_work else b""
    return b"Fissile-Agent: %b%b%b\r\n%b" % (request.token, retire, more, end)


def traceback_line(request: Request) -> bytes:
    """For the history of a call that fails. The router takes it out, so it goes to an agent alone."""
    error = sys.exc_info()[1]  # Some frameworks respond first and log afterwards.
    if not request.token or not (text := format_exception(error) if error else request.traceback):
        return b""
    if len(data := text.encode(errors="replace")) > TRACEBACK_BYTES:
        # The exception's own line follows the last frame, and its message may be what is long.
        cause = max(data.rfind(b'\n  File "'), 0)
        end = min(len(data), cause + TRACEBACK_BYTES // 2)
        data = data[max(end - TRACEBACK_BYTES, 0) : max(end, TRACEBACK_BYTES)]
    return b"X-Fissile-Error: %b\r\n" % quote(data, safe="/:,()=").encode()


def rejection(request: Request) -> bytes:
    """Tells the agent that no code has seen the call, so that another worker may take it."""
    request.reply_started, request.keep_alive = True, False
    head = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n"
    return head + b"Fissile-Agent: %b refused\r\n\r\n" % request.token


def whole(request: Request, code: int, content_type: bytes, body: bytes) -> bytes:
    request.reply_ended = True
    return b"HTTP/1.1 %b\r\nContent-Type: %b\r\nContent-Length: %d\r\n%b%b" % (
        _STATUS_LINES[code],
        content_type,
        len(body),
        end_of_head(request) if code < 500 else traceback_line(request) + end_of_head(request),
        b"" if request.method == b"HEAD" else body,
    )


def failure(request: Request) -> bytes:
    """The last bytes for a call that raised. A reply under way is cut short, so that it does not pass for complete."""
    if request.reply_started:
        request.keep_alive = False
        return b""
    return whole(request, 500, TEXT, b"Internal Server Error\n")


class Reply:
    """A streamed reply. The head goes out with the first of them.

    A body that is not of its Content-Length raises. The part that would complete it waits for the last one, so that
    such a reply never passes for whole.
    """

    def __init__(self, request: Request, status: bytes, headers: Iterable[tuple[bytes, bytes]]) -> None:
        if not _is_status(status):
            raise ValueError(f"{status!r} is not a final HTTP status")
        self._request = request
        self._head = [b"HTTP/1.1 %b\r\n" % status.ljust(4)]
        if status.startswith(b"5"):
            self._head.append(traceback_line(request))
        self._length: int | None = None
        self._given = 0
        self._chunked = False
        self._held = b""
        self.bodyless = request.method == b"HEAD" or status.startswith((b"204", b"304"))
        for name, value in headers:
            lowercase = name.lower()
            if lowercase == b"content-length":
                if not value.strip().isdigit():
                    raise ValueError(f"{value!r} is not a Content-Length")
                self._length = int(value)
            elif lowercase not in (b"connection", b"transfer-encoding"):
                self._head.append(header_line(name, value))

    def part(self, data: bytes, last: bool = False) -> bytes:
        length = self._length
        if self.bodyless:
            data = b""
        elif length is not None:
            self._given += len(data)
            if self._given > length or (last and self._given < length):
                amount = "more" if self._given > length else f"only {self._given}"
                raise ValueError(f"the response's Content-Length is {length}, but its body has {amount} bytes")
            if self._given == length and not last:
                self._held += data
                return b""
            data = self._held + data
        self._request.reply_ended = last
        head = self._finish_head(len(data) if last else None) if self._head else b""
        if self._chunked:
            data = (b"%x\r\n%b\r\n" % (len(data), data) if data else b"") + (b"0\r\n\r\n" if last else b"")
        return head + data

    def _finish_head(self, whole_length: int | None) -> bytes:
        lines, self._head = self._head, []
        length = whole_length if self._length is None and not self.bodyless else self._length
        if length is not None:
            lines.append(b"Content-Length: %d\r\n" % length)
        elif not self.bodyless:
            self._chunked = True
            lines.append(b"Transfer-Encoding: chunked\r\n")
        return b"".join(lines) + end_of_head(self._request)

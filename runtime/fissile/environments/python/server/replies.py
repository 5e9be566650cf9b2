"""Replies as bytes. Framing is ours alone, so no handler can put a kept-alive connection out of step."""

import re
from collections.abc import Iterable
from http import HTTPStatus

from .connection import Request

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
BAD_REQUEST = b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
TEXT = b"text/plain; charset=utf-8"
HTML = b"text/html; charset=utf-8"
JSON = b"application/json"

_STATUS_LINES = {status.value: f"{status.value} {status.phrase}".encode() for status in HTTPStatus}
_is_status = re.compile(rb"[2-9]\d\d( [^\r\n\0]*)?").fullmatch
_is_name = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+").fullmatch
_breaks_line = re.compile(rb"[\r\n\0]").search


def status_line(code: int) -> bytes:
    return _STATUS_LINES.get(code) or b"%d Unknown" % code


def header_line(name: bytes, value: bytes) -> bytes:
    if not _is_name(name) or _breaks_line(value):
        raise ValueError(f"the response header {name!r} has a character that HTTP does not allow")
    return b"%b: %b\r\n" % (name, value)


def whole(request: Request, code: int, content_type: bytes, body: bytes) -> bytes:
    request.answered = True
    return b"HTTP/1.1 %b\r\nContent-Type: %b\r\nContent-Length: %d\r\n%b\r\n%b" % (
        _STATUS_LINES[code],
        content_type,
        len(body),
        b"" if request.keep_alive else b"Connection: close\r\n",
        b"" if request.method == b"HEAD" else body,
    )


def failure(request: Request) -> bytes:
    """The end of a call that raised. A reply under way is cut short, so that it does not pass for complete."""
    if request.answered:
        request.keep_alive = False
        return b""
    return whole(request, 500, TEXT, b"Internal Server Error\n")


class Reply:
    """A reply in parts. The head goes out with the first of them."""

    def __init__(self, request: Request, status: bytes, headers: Iterable[tuple[bytes, bytes]]) -> None:
        if not _is_status(status):
            raise ValueError(f"{status!r} is not a final HTTP status")
        self._request = request
        self._head = [b"HTTP/1.1 %b\r\n" % status.ljust(4)]
        self._left: int | None = None
        self._chunked = False
        self.bodyless = request.method == b"HEAD" or status.startswith((b"204", b"304"))
        for name, value in headers:
            lowercase = name.lower()
            if lowercase == b"content-length":
                if not value.strip().isdigit():
                    raise ValueError(f"{value!r} is not a Content-Length")
                self._left = int(value)
            elif lowercase not in (b"connection", b"transfer-encoding"):
                self._head.append(header_line(name, value))

    def part(self, data: bytes, last: bool = False) -> bytes:
        head = self._finish_head(len(data) if last else None) if self._head else b""
        if self.bodyless:
            return head
        if self._left is not None:
            data = data[: self._left]
            self._left -= len(data)
            if last and self._left:
                self._request.keep_alive = False
        elif self._chunked:
            data = (b"%x\r\n%b\r\n" % (len(data), data) if data else b"") + (b"0\r\n\r\n" if last else b"")
        return head + data

    def _finish_head(self, whole_length: int | None) -> bytes:
        lines, self._head = self._head, []
        if self._left is None and not self.bodyless:
            self._left = whole_length
        if self._left is not None:
            lines.append(b"Content-Length: %d\r\n" % self._left)
        elif not self.bodyless:
            self._chunked = True
            lines.append(b"Transfer-Encoding: chunked\r\n")
        lines.append(b"\r\n" if self._request.keep_alive else b"Connection: close\r\n\r\n")
        self._request.answered = True
        return b"".join(lines)

"""The parser of HTTP/1.1 request and response heads. No I/O.

llhttp judges the syntax of each head, with no callback into Python. One regular expression then lifts out the
lines that concern this hop alone. The rest stay one block of bytes, `fields`, which is relayed as it is.

Invariant: `fields` is zero or more whole lines, each ending in CRLF. It never holds a hop-by-hop header, a
framing header or the agent header, so whoever writes a message states its framing afresh.
"""

import re
from collections.abc import Iterable
from http import HTTPStatus
from typing import Final

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, HttpResponseParser
from mypy_extensions import mypyc_attr

END_OF_HEAD: Final = b"\r\n\r\n"
CHUNKED: Final = -1
UNTIL_CLOSE: Final = -2
JSON = b"Content-Type: application/json\r\n"
PLAIN_TEXT = b"Content-Type: text/plain; charset=utf-8\r\n"

AGENT_HEADER: Final = b"Fissile-Agent"
"""The header between routers and agents. Every hop removes it, so no client or function can pass one on."""

_HOP = rb"content-length|connection|transfer-encoding|keep-alive|proxy-connection|te|trailer|upgrade|fissile-agent"
HOP_NAMES = _HOP.split(b"|")
# The empty name matches a folded line, which peers read in different ways.
_REQUEST_HOP: Final = re.compile(rb"\r\n(?:(host|expect|http2-settings|%b):|[ \t])[ \t]*([^\r]*)" % _HOP, re.I)
_RESPONSE_HOP: Final = re.compile(rb"\r\n(?:(%b):|[ \t])[ \t]*([^\r]*)" % _HOP, re.I)
_ABSOLUTE_TARGET = re.compile(rb"https?://(?:[^/?#@]*@)?([^/?#]+)/?(.*)", re.I)
_ASKS_TO_KEEP_ALIVE = re.compile(rb"\nconnection:[^\r]*keep-alive", re.I)
_FIELD_NAME = re.compile(rb"[!#$%&'*+\-.^_`|~0-9A-Za-z]+")
_STATUS_LINES: Final = {int(status): b"HTTP/1.1 %d %b" % (status, status.phrase.encode()) for status in HTTPStatus}
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


class BadMessage(Exception):
    """The peer broke the protocol or a limit, so nothing more on its connection can be trusted."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def field(name: bytes, value: bytes) -> bytes:
    """One header line."""
    if not _FIELD_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a header name")
    return b"%b: %b\r\n" % (name, field_value(value))


def field_value(value: bytes) -> bytes:
    """Control bytes are percent-encoded, so that text stays text."""
    return value if value.isalnum() else _CONTROL_BYTE.sub(lambda found: b"%%%02X" % found[0][0], value)


def status_line(status: int) -> bytes:
    """A peer's own reason phrase is not relayed, as llhttp lets any bytes through there."""
    return _STATUS_LINES.get(status) or b"HTTP/1.1 %d " % status


def _parse_length(value: bytes) -> int:
    if len(value) > 64:  # llhttp has checked the digits, but allows any number of leading zeros
        raise BadMessage("the Content-Length is too long")
    return int(value)


class FieldFilter:
    """Removes header lines by name or by prefix. Build it once.

    Case is ignored, and `_` counts as `-`, because CGI-style servers cannot tell the two apart.
    """

    def __init__(self, names: Iterable[bytes] = (), prefixes: Iterable[bytes] = ()) -> None:
        starts = [*(name + b":" for name in names), *prefixes]
        choices = b"|".join(b"[-_]".join(map(re.escape, re.split(rb"[-_]", start))) for start in starts)
        self._remove = re.compile(rb"\n(?:%b)[^\n]*" % (choices or b"(?!)"), re.I).sub

    def __call__(self, fields: bytes) -> bytes:
        return self._remove(b"", b"\n" + fields)[1:]


@mypyc_attr(allow_interpreted_subclasses=True)
class Head:
    __slots__ = ("agent_header", "fields", "keep_alive", "length", "upgrade")

    fields: bytes
    length: int
    """Of the body: a count of bytes, CHUNKED or UNTIL_CLOSE."""
    keep_alive: bool
    upgrade: bytes | None
    agent_header: bytes | None

    def get(self, name: bytes) -> bytes | None:
        """The first value of a header, named in lower case."""
        fields = self.fields
        start = (b"\n" + fields.lower()).find(b"\n" + name + b":")
        if start < 0:
            return None
        return fields[start + len(name) + 1 : fields.find(b"\r", start)].strip(b" \t")

    def get_all(self, name: bytes) -> list[bytes]:
        fields, wanted, values = self.fields, b"\n" + name + b":", []
        lower = b"\n" + fields.lower()
        start = lower.find(wanted)
        while start >= 0:
            end = fields.find(b"\r", start)
            values.append(fields[start + len(name) + 1 : end].strip(b" \t"))
            start = lower.find(wanted, end)
        return values

    def items(self) -> list[tuple[bytes, bytes]]:
        lines = (line.partition(b":") for line in self.fields.split(b"\r\n")[:-1])
        return [(name, value.strip(b" \t")) for name, _, value in lines]

    def _take_hop_field(self, name: bytes | None, value: bytes) -> None:
        if name is None:
            raise BadMessage("a header line is folded")
        name, value = name.lower(), value.rstrip(b" \t")
        if name == b"content-length":
            self.length = _parse_length(value)
        elif name == b"connection":
            self._take_connection_options(value.lower())
        elif name == b"fissile-agent":
            self.agent_header = value
        elif name == b"transfer-encoding":
            if value.lower() != b"chunked" or self.length == CHUNKED:
                raise BadMessage("the only transfer coding supported is chunked")
            self.length = CHUNKED
        # A tunnel that carried HTTP/2 would take requests past every check.
        elif name == b"upgrade" and b"h2" not in value.lower():
            self.upgrade = value

    def _take_connection_options(self, options: bytes) -> None:
        # llhttp is no help here: it has forgotten these options by the time it returns.
        if options == b"keep-alive":
            return
        named = {option.strip() for option in options.split(b",")}
        if b"close" in named:
            self.keep_alive = False
        lines = self.fields.split(b"\r\n")[:-1]
        self.fields = b"".join(line + b"\r\n" for line in lines if line.partition(b":")[0].lower() not in named)


@mypyc_attr(allow_interpreted_subclasses=True)
class RequestHead(Head):
    __slots__ = ("expects_continue", "host", "is_http10", "method", "target")

    method: bytes
    target: bytes
    """The path and query, still escaped."""
    host: bytes
    """Empty if an HTTP/1.0 client sent none."""

    def __init__(self, head: bytes) -> None:
        """`head` ends with END_OF_HEAD."""
        asks_to_upgrade = False
        try:
            HttpRequestParser(None).feed_data(head)
        except HttpParserUpgrade:
            asks_to_upgrade = True
        except HttpParserError as error:
            raise BadMessage(str(error)) from None
        parts = _REQUEST_HOP.split(head[:-2])
        line, _, self.fields = b"".join(parts[::3]).partition(b"\r\n")
        try:
            self.method, self.target, version = line.split(b" ")
        except ValueError:
            raise BadMessage("the request line is not METHOD TARGET VERSION") from None
        self.length = 0
        self.upgrade = self.agent_header = host = None
        self.expects_continue = False
        self.keep_alive = True
        for index in range(1, len(parts), 3):
            name = parts[index]
            if name == b"Host" or (name and name.lower() == b"host"):
                if host is not None:
                    raise BadMessage("there are two Host headers")
                host = parts[index + 1].rstrip(b" \t")
            elif name == AGENT_HEADER:
                self.agent_header = parts[index + 1].rstrip(b" \t")
            elif name and name.lower() == b"expect":
                self.expects_continue = parts[index + 1].rstrip(b" \t").lower() == b"100-continue"
            else:
                self._take_hop_field(name, parts[index + 1])
        self.host = host or b""
        self.is_http10 = version != b"HTTP/1.1"
        if self.is_http10:
            self._limit_to_http10(version, head)
        elif host is None:
            raise BadMessage("the Host header is missing")
        if self.length or not asks_to_upgrade:
            self.upgrade = None
        if self.target[0] != 0x2F or asks_to_upgrade:
            self._take_unusual_target()

    def _limit_to_http10(self, version: bytes, head: bytes) -> None:
        if version != b"HTTP/1.0":
            raise BadMessage("only HTTP/1.0 and HTTP/1.1 are supported")
        if self.length == CHUNKED:
            raise BadMessage("HTTP/1.0 has no chunked bodies")
        self.expects_continue, self.upgrade = False, None
        self.keep_alive = self.keep_alive and _ASKS_TO_KEEP_ALIVE.search(head) is not None

    def _take_unusual_target(self) -> None:
        if self.method == b"CONNECT":
            raise BadMessage("CONNECT is not supported")
        if absolute := _ABSOLUTE_TARGET.fullmatch(self.target):
            self.host, self.target = absolute[1], b"/" + absolute[2]
        elif not self.target.startswith(b"/") and (self.method, self.target) != (b"OPTIONS", b"*"):
            raise BadMessage("the request target is not a path")


@mypyc_attr(allow_interpreted_subclasses=True)
class Response(Head):
    """A response's head. For one with no body (HEAD, 304), `length` is still what it announced."""

    __slots__ = ("status",)

    status: int

    def __init__(self, head: bytes) -> None:
        """`head` ends with END_OF_HEAD."""
        parser = HttpResponseParser(None)
        try:
            parser.feed_data(head)
        except HttpParserUpgrade:
            pass
        except HttpParserError as error:
            raise BadMessage(str(error)) from None
        parts = _RESPONSE_HOP.split(head[:-2])
        line, _, self.fields = b"".join(parts[::3]).partition(b"\r\n")
        self.status = parser.get_status_code()
        self.length = UNTIL_CLOSE
        self.upgrade = self.agent_header = None
        self.keep_alive = line[:9] == b"HTTP/1.1 "
        if self.status < 100 or not (self.keep_alive or line.startswith(b"HTTP/1.0 ")):
            raise BadMessage("the status line is not HTTP/1.x")
        for index in range(1, len(parts), 3):
            name = parts[index]
            if name == b"Content-Length":
                self.length = _parse_length(parts[index + 1])
            elif name == AGENT_HEADER:
                self.agent_header = parts[index + 1].rstrip(b" \t")
            else:
                self._take_hop_field(name, parts[index + 1])


def check_start_of_request(start: bytes) -> None:
    """Refuses at once what can never become a request, such as TLS or lines that end in a bare LF."""
    try:
        HttpRequestParser(None).feed_data(start)
    except (HttpParserError, HttpParserUpgrade) as error:
        raise BadMessage(str(error)) from None

"""Parses one HTTP/1.1 connection's requests from whatever bytes its current owner reads."""

import socket
from collections import deque
from contextvars import ContextVar
from dataclasses import dataclass

import httptools

AGENT_HEADER = b"fissile-agent"
READ_SIZE = 65536
MAX_HEAD_BYTES = 1 << 20
# Closing on a caller that is still sending fails its write, and it may then never read our last bytes.
LINGER_SECONDS = 5


class PeerGone(ConnectionError):
    """The caller hung up or broke the protocol, so there is nobody to reply to."""


class Malformed(PeerGone):
    """The request is not valid HTTP."""


@dataclass(slots=True, eq=False, repr=False)
class Request:
    """One request, and how far its reply has got."""

    method: bytes
    target: bytes
    headers: list[tuple[bytes, bytes]]
    keep_alive: bool
    token: bytes  # The agent's name for the call, which the reply repeats.
    chunks: list[bytes]  # The part of the body that has arrived and that nobody has read yet.
    complete: bool = False
    upgrade: bool = False
    reply_started: bool = False  # The reply's head has been made.
    reply_ended: bool = False  # So have its last bytes.
    streams: bool = False  # The head was made before them.
    has_after_work: bool = False  # Code will run after them, and would hold up the next call.
    is_background: bool = False  # The reply is over, and the code that still runs holds up nothing.
    traceback: str = ""  # Of the last exception that was logged during the call.

    def header(self, lowercase_name: bytes) -> bytes:
        for name, value in self.headers:
            if name.lower() == lowercase_name:
                return value
        return b""

    def take_body(self) -> bytes:
        data = b"".join(self.chunks)
        self.chunks.clear()
        return data

    @property
    def id(self) -> str:
        """Its log ID, which is its request ID unless the caller chose that."""
        return (self.header(b"x-fissile-log-id") or self.header(b"x-fission-request-id")).decode("latin-1")

    @property
    def may_send_more(self) -> bool:
        return self.upgrade or not self.complete

    @property
    def is_websocket(self) -> bool:
        return self.upgrade and self.header(b"upgrade").lower() == b"websocket"


current: ContextVar[Request | None] = ContextVar("request", default=None)  # `fissile_sdk` reads it too.


class Connection:
    """A socket and its parsed requests. `requests[0]` is being served; each is listed once its head is whole."""

    def __init__(self, sock: socket.socket, is_control: bool) -> None:
        self.sock = sock
        self.is_control = is_control
        self.requests: deque[Request] = deque()
        self.after_upgrade: bytearray | None = None
        self._parser = httptools.HttpRequestParser(self)
        self._target = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._token = b""
        self._head_bytes = 0
        self._continued: Request | None = None

    def feed(self, data: bytes) -> None:
        if not data:
            raise PeerGone("the caller hung up")
        if self.after_upgrade is not None:
            self.after_upgrade += data
            return
        self._head_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self.after_upgrade = bytearray(data[upgrade.args[0] :])
            self.requests[-1].upgrade = True
            self.requests[-1].keep_alive = False
        except httptools.HttpParserError as error:
            raise Malformed(str(error)) from None
        if self._head_bytes > MAX_HEAD_BYTES:
            raise Malformed("the request's head is too large")

    def needs_continue(self, request: Request) -> bool:
        """True once, for a caller that waits for `100 Continue` before it sends its body."""
        if self._continued is request or request.reply_started:
            return False
        self._continued = request
        return request.header(b"expect").lower() == b"100-continue"

    def take_upgraded(self) -> bytes:
        data = bytes(self.after_upgrade or b"")
        self.after_upgrade = bytearray()
        return data

    # The parser's callbacks.

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(name) == len(AGENT_HEADER) and name.lower() == AGENT_HEADER:
            self._token = value
        else:
            self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        parser = self._parser
        keep_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        self.requests.append(Request(parser.get_method(), self._target, self._headers, keep_alive, self._token, []))
        self._headers = []

    def on_body(self, data: bytes) -> None:
        self._head_bytes = 0
        self.requests[-1].chunks.append(data)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        self._target = self._token = b""
        self._headers = []  # Trailers arrive as headers, and belong to no later request.
        self.requests[-1].complete = True

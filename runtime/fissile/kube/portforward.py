"""Port forwarding, as `kubectl port-forward` does it: one connection to a pod, through the API server and kubelet.

It is a WebSocket whose messages each start with a channel's number: 0 carries the bytes both ways, and 1 the container
runtime's error. The first message on each is the port's number. The runtime dials only after those, so a port that is
closed shows at the first read. Neither direction can be closed alone.
"""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress

from httpcore import ConnectError, NetworkStream, ReadError, ReadTimeout, WriteError
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Response
from websockets.protocol import State
from websockets.typing import Subprotocol
from websockets.uri import WebSocketURI

from fissile.http.blocking import Transport
from fissile.http.httpx_adapter import CONNECT_SECONDS

SUBPROTOCOL = Subprotocol("v4.channel.k8s.io")
PING_SECONDS = 15  # a load balancer drops a connection that is silent for long
_BLOCK = 64 * 1024
_READ_AHEAD_BYTES = 1024 * 1024
_QUIET = logging.Logger(__name__, logging.WARNING)  # at debug level the library logs the cluster's credentials
_DATA, _ERROR = b"\x00", b"\x01"


class UpgradeRefused(Exception):
    """The API server's response, which is not 101."""

    def __init__(self, status: int, body: bytes) -> None:
        self.status, self.body = status, body


class ForwardedStream(NetworkStream):
    """A connection to a pod's port, for httpcore to send HTTP over."""

    def __init__(self, connection: NetworkStream, protocol: ClientProtocol) -> None:
        self._connection, self._protocol = connection, protocol
        self._response: Response | None = None
        self._received = {_DATA: bytearray(), _ERROR: bytearray()}
        self._unopened, self._channel = {_DATA, _ERROR}, _DATA
        self._has_ended = False

    def handshake(self) -> None:
        self._flush(CONNECT_SECONDS)
        while not self._response:
            if self._has_ended or self._protocol.handshake_exc:
                raise ConnectError("the request to forward a port got no reply in HTTP")
            self._receive(CONNECT_SECONDS)
        if self._response.status_code != 101:
            raise UpgradeRefused(self._response.status_code, bytes(self._response.body or b""))
        if self._protocol.handshake_exc:
            raise ConnectError(f"the API server's upgrade to a WebSocket is not valid: {self._protocol.handshake_exc}")

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _BLOCK):
            # A service may refuse an upload and hang up. Its response is read now, as the reset could destroy it.
            while not self._has_ended and len(self._received[_DATA]) < _READ_AHEAD_BYTES and self._is_readable():
                try:
                    self._receive(0)
                except ReadTimeout:
                    break
                except ReadError:
                    self._has_ended = True
            if self._has_ended:
                raise WriteError("the forwarded connection has ended")
            self._protocol.send_binary(_DATA + buffer[start : start + _BLOCK])
            self._flush(timeout)

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        data, started = self._received[_DATA], time.monotonic()
        while not data and not self._has_ended:
            left = float("inf") if timeout is None else started + timeout - time.monotonic()
            if left <= 0:
                raise ReadTimeout("timed out")
            try:
                self._receive(min(left, PING_SECONDS))
            except ReadTimeout:
                self._protocol.send_ping(b"")
            with suppress(WriteError):
                self._flush(timeout)
        if not data and (error := self._received[_ERROR]):
            # The runtime's text is long, and ends with what it met on IPv6.
            text = "connection refused" if b"connection refused" in error else error.decode(errors="replace")
            raise ReadError(" ".join(text.split()))
        taken = bytes(data[:max_bytes])
        del data[:max_bytes]
        return taken

    def close(self) -> None:
        self._connection.close()

    def _is_readable(self) -> bool:
        return bool(self._connection.get_extra_info("is_readable"))

    def _flush(self, timeout: float | None) -> None:
        for data in self._protocol.data_to_send():
            self._connection.write(data, timeout)

    def _receive(self, seconds: float) -> None:
        # Part of a TLS record is readable and yet gives nothing, so even a poll needs a timeout.
        if data := self._connection.read(_BLOCK, max(seconds, 0.001)):
            self._protocol.receive_data(data)
        else:
            self._protocol.receive_eof()
        for event in self._protocol.events_received():
            if isinstance(event, Response):
                self._response = event
            elif isinstance(event, Frame) and event.opcode in (Opcode.BINARY, Opcode.CONT):
                self._take(event)
        self._has_ended = not data or self._protocol.state in (State.CLOSING, State.CLOSED)

    def _take(self, frame: Frame) -> None:
        data = bytes(frame.data)
        if frame.opcode is Opcode.BINARY:
            self._channel, data = data[:1], data[1:]
        if self._channel in self._unopened:
            self._unopened.remove(self._channel)
        elif self._channel in self._received:
            self._received[self._channel] += data


def forward(transport: Transport, target: str, headers: Mapping[str, str]) -> ForwardedStream:
    """`target` is a pod's `portforward?ports=N`. Raises UpgradeRefused, or httpcore's errors if no response comes."""
    path, _, query = target.partition("?")
    address = WebSocketURI(True, transport.host, 443, transport.prefix + path, query)
    protocol = ClientProtocol(address, subprotocols=[SUBPROTOCOL], logger=_QUIET)
    request = protocol.connect()
    del request.headers["Host"]
    request.headers.update({"Host": transport.host_header, **headers})
    protocol.send_request(request)
    stream = ForwardedStream(transport.connect(), protocol)
    try:
        stream.handshake()
    except BaseException:
        stream.close()
        raise
    return stream

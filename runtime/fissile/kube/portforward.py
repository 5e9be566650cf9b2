"""One connection to a pod's port, by way of the API server and the kubelet.

It is a WebSocket whose messages each start with a channel's number: 0 carries the bytes both ways, and 1 the container
runtime's error. The first message on each is the port's number. The runtime dials only after those, so a port that is
closed shows at the first read. Neither direction can be closed alone.
"""

import io
import logging
import select
import socket
import time
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Response
from websockets.protocol import State
from websockets.typing import Subprotocol
from websockets.uri import WebSocketURI

from fissile.client.api import Api
from fissile.http.blocking import CONNECT_SECONDS
from fissile.model.kinds import POD

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

SUBPROTOCOL = Subprotocol("v4.channel.k8s.io")
PING_SECONDS = 15  # a load balancer drops a connection that is silent for long
_BLOCK = 64 * 1024
_READ_AHEAD_BYTES = 1024 * 1024
_QUIET = logging.Logger(__name__, logging.WARNING)  # at debug level the library logs the cluster's credentials
_DATA, _ERROR = b"\x00", b"\x01"


class Stream:
    def __init__(self, connection: socket.socket, protocol: ClientProtocol) -> None:
        self._connection, self._protocol = connection, protocol
        self._timeout: float | None = CONNECT_SECONDS
        self._response: Response | None = None
        self._received = {_DATA: bytearray(), _ERROR: bytearray()}
        self._unopened, self._channel = {_DATA, _ERROR}, _DATA
        self._has_ended = False

    def response(self) -> Response:
        """The API server's, to the request for the upgrade."""
        self._flush()
        while not self._response:
            if self._has_ended or self._protocol.handshake_exc:
                raise ConnectionError("the request to forward a port got no reply in HTTP")
            self._receive(self._timeout)
        return self._response

    def settimeout(self, seconds: float | None) -> None:
        self._timeout = seconds

    def sendall(self, data: bytes) -> None:
        for start in range(0, len(data), _BLOCK):
            # A service may refuse an upload and hang up. Its reply is taken now, as the reset could destroy it.
            while not self._has_ended and len(self._received[_DATA]) < _READ_AHEAD_BYTES and self._is_readable():
                try:
                    self._receive(0)
                except TimeoutError:
                    break
            if self._has_ended:
                raise BrokenPipeError
            self._protocol.send_binary(_DATA + data[start : start + _BLOCK])
            self._flush()

    def recv(self, size: int) -> bytes:
        data, started = self._received[_DATA], time.monotonic()
        while not data and not self._has_ended:
            left = float("inf") if self._timeout is None else started + self._timeout - time.monotonic()
            if left <= 0:
                raise TimeoutError("timed out")
            try:
                self._receive(min(left, PING_SECONDS))
            except TimeoutError:
                self._protocol.send_ping(b"")
            with suppress(BrokenPipeError):
                self._flush()
        if not data and (error := self._received[_ERROR]):
            # The runtime's text is long, and ends with what it met on IPv6.
            text = "connection refused" if b"connection refused" in error else error.decode(errors="replace")
            raise ConnectionResetError(" ".join(text.split()))
        taken = bytes(data[:size])
        del data[:size]
        return taken

    def as_socket(self) -> socket.socket:
        return cast(socket.socket, _Socket(self))

    def close(self) -> None:
        self._connection.close()

    def _is_readable(self) -> bool:
        watcher = select.poll()
        watcher.register(self._connection, select.POLLIN)
        return bool(watcher.poll(0))

    def _flush(self) -> None:
        self._connection.settimeout(self._timeout)
        try:
            for data in filter(None, self._protocol.data_to_send()):
                self._connection.sendall(data)
        except TimeoutError:
            raise
        except OSError:  # TLS has errors of its own for this
            raise BrokenPipeError from None

    def _receive(self, seconds: float | None) -> None:
        # Part of a TLS record is readable and yet gives nothing, so even a glance needs a timeout.
        self._connection.settimeout(None if seconds is None else max(seconds, 0.001))
        if data := self._connection.recv(_BLOCK):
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


class _Socket(io.RawIOBase):
    """As much of one as `http.client` uses. That closes a socket while a reply is still read, so the stream stays."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self.sendall, self.settimeout = stream, stream.sendall, stream.settimeout

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(_Socket(self._stream), _BLOCK)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        space = memoryview(buffer)
        data = self._stream.recv(len(space))
        space[: len(data)] = data
        return len(data)


def forward(api: Api, namespace: str, pod: str, port: int) -> Stream:
    """Raises ApiError if the API server refuses, and OSError if the pod's node does not answer."""
    transport, target = api.target.transport, f"{POD.path(namespace, pod)}/portforward"
    address = WebSocketURI(True, transport.host, 443, transport.prefix + target, f"ports={port}")
    protocol = ClientProtocol(address, subprotocols=[SUBPROTOCOL], logger=_QUIET)
    request = protocol.connect()
    del request.headers["Host"]
    request.headers.update(api.with_login({"Host": transport.authority}))
    protocol.send_request(request)
    stream = Stream(transport.connect(), protocol)
    try:
        response = stream.response()
        api.trace("GET", f"{target}?ports={port}", response.status_code)
        if response.status_code != 101:
            raise api.refusal(response.status_code, bytes(response.body or b""))
        if protocol.handshake_exc:
            raise ConnectionError(f"the API server's upgrade to a WebSocket is not valid: {protocol.handshake_exc}")
    except BaseException:
        stream.close()
        raise
    return stream

"""WebSockets: the handshake and messages without I/O, and the blocking socket that `fn(ws, clients)` is given."""

import base64
import contextlib
import hashlib
import queue
import socket
import threading
from collections.abc import Callable, Iterable, Iterator

from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side, State

from .. import replies
from ..connection import LINGER_SECONDS, Connection, PeerGone, Request
from ..errors import log_exception
from ..isolation import forks
from ..serving.blocking import receive, send

MAX_MESSAGE_BYTES = 16 << 20
_HANDSHAKE_SUFFIX = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455, section 1.3

Message = str | bytes


def handshake(request: Request, headers: Iterable[tuple[bytes, bytes]] = ()) -> bytes:
    digest = hashlib.sha1(request.header(b"sec-websocket-key") + _HANDSHAKE_SUFFIX, usedforsecurity=False).digest()
    reply = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    reply += b"Sec-WebSocket-Accept: %b\r\n" % base64.b64encode(digest)
    reply += b"".join(replies.header_line(name, value) for name, value in headers)
    return reply + replies.end_of_head(request, closes=False)


class Session:
    """The WebSocket protocol without I/O. After each call, `output()` has the bytes to send, pongs included."""

    def __init__(self) -> None:
        self._protocol = Protocol(Side.SERVER, max_size=MAX_MESSAGE_BYTES)
        self._fragments: list[Frame] = []

    @property
    def open(self) -> bool:
        return self._protocol.state is State.OPEN

    @property
    def close_code(self) -> int:
        received = self._protocol.close_rcvd
        return int(received.code) if received else 1006

    def receive(self, data: bytes) -> list[Message]:
        self._protocol.receive_data(data)
        messages: list[Message] = []
        for frame in self._protocol.events_received():
            if not isinstance(frame, Frame) or frame.opcode not in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                continue
            self._fragments.append(frame)
            if frame.fin:
                fragments, self._fragments = self._fragments, []
                payload = b"".join(fragment.data for fragment in fragments)
                try:
                    messages.append(payload.decode() if fragments[0].opcode is Opcode.TEXT else payload)
                except UnicodeDecodeError:
                    self._protocol.fail(1007, "a text message is not UTF-8")
                    break
        return messages

    def send(self, message: Message) -> None:
        if not self.open:
            raise PeerGone("the WebSocket is closed")
        if isinstance(message, str):
            self._protocol.send_text(message.encode())
        else:
            self._protocol.send_binary(message)

    def close(self, code: int, reason: str = "") -> None:
        if self.open:
            self._protocol.send_close(code, reason)

    def output(self) -> bytes:
        return b"".join(self._protocol.data_to_send())


class WebSocket:
    """A blocking WebSocket. Any thread may send. Its own thread reads, so pings and closes are always seen."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._session = Session()
        self._lock = threading.Lock()
        self._inbox: queue.Queue[Message | None] = queue.Queue(maxsize=4)
        self._ended = False
        self._hang_up: threading.Timer | None = None
        self._reader = threading.Thread(target=self._read, name="websocket", daemon=True)
        self._reader.start()

    @property
    def closed(self) -> bool:
        """True once there is nothing more to receive."""
        return self._ended or (not self._session.open and self._inbox.empty())

    def receive(self) -> Message | None:
        """The next message, or None once the socket has closed."""
        forks.forbid_in_child("read from the caller")
        if self._ended:
            return None
        message = self._inbox.get()
        self._ended = message is None
        return message

    def send(self, message: Message | None) -> None:
        """Does nothing on a closed socket, so that one departure does not break a broadcast."""
        forks.forbid_in_child("write to the caller")
        if message is not None:
            with self._lock, contextlib.suppress(PeerGone):
                self._session.send(message)
                send(self._connection, self._session.output())

    def close(self, code: int = 1000, reason: str = "") -> None:
        if forks.is_child():  # As with any socket, it stays open for the parent.
            return
        with self._lock:
            if self._hang_up:
                return
            self._session.close(code, reason)
            with contextlib.suppress(PeerGone):
                send(self._connection, self._session.output())
            # The peer's close frame ends the reader. The timer does so if none comes.
            self._shut(socket.SHUT_WR)
            self._hang_up = threading.Timer(LINGER_SECONDS, self._shut, [socket.SHUT_RDWR])
            self._hang_up.daemon = True
            self._hang_up.start()

    def __iter__(self) -> Iterator[Message]:
        return iter(self.receive, None)

    def finish(self, code: int) -> None:
        """Closes, and waits until the reader has let go of the connection."""
        self.close(code)
        while self.receive() is not None:
            pass
        self._reader.join()
        if self._hang_up:
            self._hang_up.cancel()

    def _shut(self, how: int) -> None:
        with contextlib.suppress(OSError):
            self._connection.sock.shutdown(how)

    def _read(self) -> None:
        with contextlib.suppress(PeerGone):
            while True:
                with self._lock:
                    messages = self._session.receive(self._connection.take_upgraded())
                    if output := self._session.output():
                        send(self._connection, output)
                for message in messages:
                    self._inbox.put(message)
                if not self._session.open:
                    break
                receive(self._connection)
        with self._lock:
            self._session.close(1001)
        self._inbox.put(None)


class Clients(list[WebSocket]):
    def __iter__(self) -> Iterator[WebSocket]:
        return iter(self.copy())  # Others come and go during a broadcast.


class WebSocketHandler:
    """Runs `fn(ws, clients)` for each WebSocket of one function."""

    def __init__(self, function: Callable[[WebSocket, Clients], object]) -> None:
        self._function = function
        self._clients = Clients()

    def serve(self, connection: Connection, request: Request) -> None:
        send(connection, handshake(request))
        ws = WebSocket(connection)
        self._clients.append(ws)
        code = 1000
        try:
            self._function(ws, self._clients)
        except BaseException as error:
            forks.end_if_child()
            log_exception(error)
            code = 1011
        forks.end_if_child()
        with contextlib.suppress(ValueError):  # The handler may have removed it.
            self._clients.remove(ws)
        request.reply_ended = True
        ws.finish(code)

"""TLS on a server's connection, behaving as the plain transport does.

uvloop's own layer hides what the socket has yet to send. A slow reader then looks done, and is cut off before the
end of its last response.
"""

import asyncio
import ssl
from contextlib import suppress
from typing import Any, cast

HANDSHAKE = b"\x16"  # TLS starts so, and no HTTP method does
_RECORD_BYTES = 16 * 1024


class Tls(asyncio.Protocol, asyncio.Transport):
    """The socket's protocol, and the transport of `inner`. What arrives after `write_eof` is dropped unread."""

    def __init__(self, inner: asyncio.Protocol, context: ssl.SSLContext, handshake_seconds: float) -> None:
        self._inner = inner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._handshake_seconds = handshake_seconds
        self._is_established = self._has_ended = self._peer_has_ended = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._deadline = asyncio.get_running_loop().call_later(self._handshake_seconds, self.abort)
        self._inner.connection_made(self)

    def data_received(self, data: bytes) -> None:
        if self._has_ended or self._peer_has_ended:
            return
        self._incoming.write(data)
        pieces: list[bytes] = []
        is_last = False
        try:
            if not self._is_established:
                self._session.do_handshake()
                self._is_established = True
                self._deadline.cancel()
            while self._incoming.pending and not is_last:
                pieces.append(piece := self._session.read(_RECORD_BYTES))
                is_last = not piece
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:
            self._has_ended = True
            self._send()  # the alert
            self._socket.close()
            return
        self._send()
        if plain := b"".join(pieces):
            self._inner.data_received(plain)
        if is_last:
            self.eof_received()

    def eof_received(self) -> bool:
        if not self._peer_has_ended:
            self._peer_has_ended = True
            if not self._inner.eof_received():
                self.close()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        # They refer to each other, and a cycle would keep the buffers until the collector runs.
        inner, self._inner = self._inner, asyncio.Protocol()
        inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._is_established and not self._has_ended:
            rest = memoryview(data)
            while rest:
                rest = rest[self._session.write(rest) :]
            self._send()

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        self._end()
        self._socket.write_eof()

    def close(self) -> None:
        self._end()
        self._socket.close()

    def abort(self) -> None:
        self._socket.abort()

    def is_closing(self) -> bool:
        return self._socket.is_closing()

    def pause_reading(self) -> None:
        self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._socket.resume_reading()

    def get_write_buffer_size(self) -> int:
        return self._socket.get_write_buffer_size()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._session if name == "ssl_object" else self._socket.get_extra_info(name, default)

    def _end(self) -> None:
        if self._is_established and not self._has_ended:
            with suppress(ssl.SSLError):  # it would wait for the peer's close_notify
                self._session.unwrap()
            self._send()
        self._has_ended = True

    def _send(self) -> None:
        if self._outgoing.pending and not self._socket.is_closing():
            self._socket.write(self._outgoing.read())


class TlsOrPlain(Tls):
    """If the client starts no handshake, `inner` is connected anew, to the socket itself."""

    _has_begun = False

    def data_received(self, data: bytes) -> None:
        if self._has_begun or self._has_ended or data.startswith(HANDSHAKE):
            self._has_begun = True
            super().data_received(data)
            return
        self._deadline.cancel()
        self._socket.set_protocol(self._inner)
        self._inner.connection_made(self._socket)
        self._inner.data_received(data)

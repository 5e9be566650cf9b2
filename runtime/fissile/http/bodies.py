"""Decoders for HTTP/1.1 bodies: counted, chunked, or ended by a close. No I/O."""

from typing import Protocol

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from fissile.http.heads import CHUNKED, END_OF_HEAD, UNTIL_CLOSE, BadMessage

LAST_CHUNK = b"0\r\n\r\n"
MAX_CHUNK_OVERHEAD = 64 * 1024


class Decoder(Protocol):
    def feed(self, data: bytes) -> tuple[bytes, bytes | None]:
        """The body's bytes in `data` and, once the body has ended, the bytes that follow it."""


def decoder_for(length: int) -> Decoder:
    if length == CHUNKED:
        return _Chunked()
    return _UntilClose() if length == UNTIL_CLOSE else _Counted(length)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


class _UntilClose:
    def feed(self, data: bytes) -> tuple[bytes, bytes | None]:
        return data, None


class _Counted:
    def __init__(self, length: int) -> None:
        self._left = length

    def feed(self, data: bytes) -> tuple[bytes, bytes | None]:
        left = self._left
        if len(data) < left:
            self._left -= len(data)
            return data, None
        return data[:left], data[left:]


class _ChunkEvents:
    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.ended = False

    def on_message_complete(self) -> None:
        self.ended = True


class _Chunked:
    """Extensions and trailers are checked and dropped."""

    def __init__(self) -> None:
        self._events = _ChunkEvents()
        self._parser = HttpRequestParser(self._events)
        self._parser.feed_data(b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
        self._overhead = 0

    def feed(self, data: bytes) -> tuple[bytes, bytes | None]:
        # llhttp does not say where a message ended, so it is fed up to each place where one could: an empty line.
        # The first three bytes go singly, as they may complete one that began in the last read.
        events, view, start = self._events, memoryview(data), 0
        while start < len(data) and not events.ended:
            if start < 3:
                end = start + 1
            else:
                found = data.find(END_OF_HEAD, start - 3)
                end = len(data) if found < 0 else found + 4
            try:
                self._parser.feed_data(view[start:end])
            except (HttpParserError, HttpParserUpgrade) as error:
                raise BadMessage(f"bad chunked body: {error}") from None
            start = end
        payload = b"".join(events.pieces)
        events.pieces.clear()
        self._overhead = 0 if payload else self._overhead + start
        if self._overhead > MAX_CHUNK_OVERHEAD:
            raise BadMessage(f"chunk extensions or trailers exceed {MAX_CHUNK_OVERHEAD} bytes")
        return payload, data[start:] if events.ended else None

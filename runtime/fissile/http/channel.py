"""The base of server and client connections, with batched writes and paused reads.

A write wakes its reader, which often takes the core and its caches. So the warm path does a turn's parsing and
routing first, and that turn's writes afterwards, a batch at a time.

Invariant: a channel holds back at most one write, and sends it before any other, so order and back-pressure hold.
"""

import asyncio
import socket
import struct
from typing import Final, cast

from mypy_extensions import mypyc_attr

BATCH_WRITES: Final = 4
"""With more, the readers would sit idle through a long turn, and the bytes would leave the cache meanwhile."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Channel(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.paused = False
        self.held = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def write(self, data: bytes) -> None:
        if self.held:
            data, self.held = self.held + data, b""
        if data and not self.transport.is_closing():
            self.transport.write(data)

    def flush(self) -> None:
        Channel.write(self, b"")

    def write_eof(self) -> None:
        self.flush()
        if self.transport.is_closing():
            return
        if self.transport.can_write_eof():
            self.transport.write_eof()
        else:
            self.transport.close()  # TLS has no half-close

    def reset(self) -> None:
        """Closes so that the peer gets an error, and not the end of its input."""
        if not self.transport.is_closing():
            reset_on_close = struct.pack("ii", 1, 0)
            self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset_on_close)
            self.transport.abort()

    def pause(self, paused: bool) -> None:
        if paused != self.paused and not self.transport.is_closing():
            self.paused = paused
            if paused:
                self.transport.pause_reading()
            else:
                self.transport.resume_reading()


class WriteBatch:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.open_requests = 0
        self._loop = loop
        self._channels: list[Channel] = []

    def add(self, channel: Channel, data: bytes) -> None:
        # A request that is alone has nothing to wait for, and saves a turn of the loop.
        if self.open_requests <= 1 or channel.held:
            channel.write(data)
            return
        channels = self._channels
        if not channels:
            self._loop.call_soon(self.flush)
        channel.held = data
        channels.append(channel)
        if len(channels) >= BATCH_WRITES:
            self.flush()

    def flush(self) -> None:
        channels, self._channels = self._channels, []
        for channel in channels:
            data, channel.held = channel.held, b""
            if data and not channel.transport.is_closing():
                channel.transport.write(data)

"""Timeouts for slow or silent clients."""

import socket
from typing import Literal

from fissile.http.channel import Channel
from fissile.http.heads import UNTIL_CLOSE
from fissile.http.server.connection import ServerConnection
from fissile.http.server.request import CONTINUE

Awaited = Literal["reader", "close", "request", "head", "body", "sign of life"]


class ConnectionTimeouts:
    """Ends a connection that awaits the same thing for too long with no progress. Call `check` now and then."""

    def __init__(self, connection: ServerConnection) -> None:
        self._connection = connection
        self._seen: tuple[Awaited, int, int] | None = None
        self._since = 0.0
        self._probed = False

    def check(self, now: float) -> None:
        waiting = self._waiting_for()
        if waiting is None:
            self._seen = None
            return
        awaited, progress, seconds = waiting
        seen = (awaited, self._connection.served, progress)
        if seen != self._seen:
            self._seen, self._since = seen, now
        elif now - self._since >= seconds:
            self._give_up(awaited, seconds)

    def _waiting_for(self) -> tuple[Awaited, int, float] | None:
        connection = self._connection
        limits, request = connection.server.limits, connection.request
        if pending := connection.transport.get_write_buffer_size():
            return "reader", hash((pending, connection.writes)), limits.stall_seconds
        if connection.closing or connection.transport.is_closing():
            return "close", 0, limits.linger_seconds
        if request is None:
            return ("head", 0, limits.head_seconds) if connection.unread else ("request", 0, limits.idle_seconds)
        if connection.half_closed:
            return "sign of life", connection.writes, limits.half_closed_seconds
        if request.complete or request.expects_continue or connection.paused or request.length == UNTIL_CLOSE:
            return None
        return "body", connection.body_bytes // limits.progress_bytes, limits.stall_seconds

    def _give_up(self, awaited: Awaited, seconds: float) -> None:
        connection = self._connection
        if awaited in ("reader", "close"):
            connection.transport.abort()
        elif awaited == "request":
            connection.close_idle()
        elif awaited == "sign of life":
            self._check_half_closed_client()
        else:
            connection.reject(408, f"the request's {awaited} was too slow; the limit is {seconds:g} s")

    def _check_half_closed_client(self) -> None:
        """A client that left and one that only stopped sending look alike, until they are sent something."""
        connection, request = self._connection, self._connection.request
        if request is None or request.responded:
            connection.cut()
        elif not self._probed and not request.is_http10:
            self._probed = True
            Channel.write(connection, CONTINUE)  # not counted as a sign of life
        elif connection.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            connection.transport.abort()

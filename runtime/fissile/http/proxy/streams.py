"""The limits on a response that has begun, which the router's end of every link enforces.

Until the response's head, the call's timeout is the limit. To an agent, a stream that is cut here looks like a client
that has left.
"""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Protocol

from fissile.http.server.request import Downstream


class StreamLimits(Protocol):
    @property
    def idle_seconds(self) -> int: ...

    @property
    def max_seconds(self) -> float: ...


class StreamTimer:
    """Set `heard` whenever bytes pass, or the client makes room. That moves no timer, and so costs next to nothing."""

    __slots__ = ("_client", "_ends", "_handle", "_idle_seconds", "_on_expiry", "heard")

    def __init__(
        self, limits: StreamLimits, sent: float, client: Downstream, on_expiry: Callable[[bool], None]
    ) -> None:
        """`sent` is when the worker got the request. `on_expiry` is told whether the stream was idle."""
        self._idle_seconds, self._ends = limits.idle_seconds, sent + limits.max_seconds
        self._client, self._on_expiry = client, on_expiry
        self.heard = monotonic()
        self._handle = self._schedule(self.heard)

    def cancel(self) -> None:
        self._handle.cancel()

    def _schedule(self, now: float) -> asyncio.TimerHandle:
        due = min(self.heard + self._idle_seconds, self._ends)
        return asyncio.get_running_loop().call_later(max(0.001, due - now), self._check)

    def _check(self) -> None:
        now = monotonic()
        if self._client.backlogged:  # It is the client that is slow, and the server has its own limit for that.
            self.heard = now
        if now >= self._ends or now >= self.heard + self._idle_seconds:
            self._on_expiry(now < self._ends)
        else:
            self._handle = self._schedule(now)

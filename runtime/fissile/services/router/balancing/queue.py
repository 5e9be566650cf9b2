"""The request queue: the calls that wait for a worker, in order, bounded, and each with a deadline."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from fissile.services.router.balancing.call import Call

# The pace of a queue is judged by the last calls that ended while it stood: at least and at most this many.
FEWEST_ENDS, MOST_ENDS = 16, 256
# A pace varies, so a call is let in only if it would be served within this share of its time.
SAFE_SHARE = 0.8
# Synchronous calls go first. One turn in this many is the oldest call's, so that async ones still get on.
TURNS = 10


@dataclass
class QueueLimits:
    """The limits on waiting calls, and their count over all functions."""

    per_function: int
    in_all: int
    waiting: int = 0


class RequestQueue:
    __slots__ = ("_async_calls", "_ends", "_limits", "_on_late", "_turn", "calls")

    def __init__(self, limits: QueueLimits, on_late: Callable[[Call], None]) -> None:
        self.calls: OrderedDict[Call, None] = OrderedDict()
        self._limits = limits
        self._on_late = on_late
        self._async_calls = self._turn = 0
        self._ends: deque[float] = deque(maxlen=MOST_ENDS)

    def record_progress(self) -> None:
        """A call has ended while others wait."""
        self._ends.append(monotonic())

    def would_time_out(self, seconds: float) -> bool:
        """Whether, at the queue's pace so far, a call that joined it now would wait in vain for that long."""
        ends = self._ends
        if not self.calls:
            ends.clear()
        ahead = len(self.calls) - self._async_calls
        return len(ends) >= FEWEST_ENDS and ahead * (ends[-1] - ends[0]) > seconds * SAFE_SHARE * len(ends)

    def enter(self, call: Call, seconds: float, *, first: bool = False) -> bool:
        """False if there is no room. A call that comes back after a refusal keeps its place and its deadline."""
        limits = self._limits
        if call.deadline is None:
            # One call always fits, so that other functions' floods cannot keep this one from starting.
            if len(self.calls) >= limits.per_function or (self.calls and limits.waiting >= limits.in_all):
                return False
            call.deadline = asyncio.get_running_loop().call_later(seconds, self._on_late, call)
        self.calls[call] = None
        limits.waiting += 1
        if call.is_async:
            self._async_calls += 1
        if first:
            self.calls.move_to_end(call, last=False)
        call.request.on_gone = call.on_client_gone
        return True

    def next(self) -> Call:
        call = next(iter(self.calls))
        if call.is_async and self._async_calls < len(self.calls):
            self._turn += 1
            if self._turn % TURNS:
                call = next(other for other in self.calls if not other.is_async)
        self.leave(call)
        return call

    def leave(self, call: Call) -> None:
        if call in self.calls:
            del self.calls[call]
            self._limits.waiting -= 1
            if call.is_async:
                self._async_calls -= 1
            call.request.on_gone = None


@dataclass
class BodyBudget:
    """A limit on the bytes that buffered request bodies hold together. One body always fits."""

    limit: int
    held: int = 0

    def fits(self, size: int) -> bool:
        return not (size and self.held) or self.held + size <= self.limit

    def add(self, size: int) -> None:
        self.held += size

    def hold_until_end(self, call: Call, size: int) -> None:
        self.held += size
        call.at_end(lambda: self.add(-size))

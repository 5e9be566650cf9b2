"""The calls that wait for a worker: in order, bounded, and each with a deadline."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from fissile.services.router.balancing.call import Call

# The pace of a line is judged by the last calls that ended while it stood: at least and at most this many.
FEWEST_ENDS, MOST_ENDS = 16, 256
# A pace varies, so a call is let in only if it would be served within this share of its time.
SAFE_SHARE = 0.8


@dataclass
class QueueLimits:
    """What the rooms of all functions share."""

    per_function: int
    in_all: int
    waiting: int = 0


class RequestQueue:
    __slots__ = ("_ends", "_lobby", "_on_late", "calls")

    def __init__(self, lobby: QueueLimits, on_late: Callable[[Call], None]) -> None:
        self.calls: OrderedDict[Call, None] = OrderedDict()
        self._lobby = lobby
        self._on_late = on_late
        self._ends: deque[float] = deque(maxlen=MOST_ENDS)

    def note_progress(self) -> None:
        """A call has ended while others wait."""
        self._ends.append(monotonic())

    def is_hopeless(self, seconds: float) -> bool:
        """Whether, at the line's pace so far, a call that joined it now would wait in vain for that long."""
        ends = self._ends
        if not self.calls:
            ends.clear()
        return len(ends) >= FEWEST_ENDS and len(self.calls) * (ends[-1] - ends[0]) > seconds * SAFE_SHARE * len(ends)

    def enter(self, call: Call, seconds: float, *, first: bool = False) -> bool:
        """False if there is no room. A call that comes back after a refusal keeps its place and its deadline."""
        lobby = self._lobby
        if call.deadline is None:
            # One call always fits, so that other functions' floods cannot keep this one from starting.
            if len(self.calls) >= lobby.per_function or (self.calls and lobby.waiting >= lobby.in_all):
                return False
            call.deadline = asyncio.get_running_loop().call_later(seconds, self._on_late, call)
        self.calls[call] = None
        lobby.waiting += 1
        if first:
            self.calls.move_to_end(call, last=False)
        call.request.on_gone = call.on_client_gone
        return True

    def next(self) -> Call:
        call = next(iter(self.calls))
        self.leave(call)
        return call

    def leave(self, call: Call) -> None:
        if call in self.calls:
            del self.calls[call]
            self._lobby.waiting -= 1
            call.request.on_gone = None

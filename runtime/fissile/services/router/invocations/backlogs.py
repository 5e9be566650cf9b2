"""What one router knows of each function's unfinished calls: whether there is room for more, and whose turn it is.

The database's counts are read about once a second, and this router's own changes are added at once. So several
routers together can pass a limit by what they accept in that time. No I/O; the time is passed in.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fissile.base.units import MIB
from fissile.model.schema.fields import Key
from fissile.settings.invocations import InvocationSettings
from fissile.state.queue import Backlog, ClaimRequest

FUNCTIONS_PER_ROUND = 16


def async_limit(capacity: int, settings: InvocationSettings) -> int:
    """Of a function that can take `capacity` calls at once, or any number for 0. One slot is kept for other calls."""
    return min(settings.running_per_function, max(capacity - 1, 1) if capacity else settings.running_per_function)


def fair_share(free: int, of_namespace: int, of_function: int) -> int:
    """How many more calls a function may start, given the dispatcher's free slots and those that are held.

    Nobody may come to hold more than is still free. So however long calls run, a newcomer finds room: one namespace
    gets half of all, two get a third each, and within a namespace its functions do likewise. A function
    that has none running may start one beyond that, until its namespace holds three times what is free.
    """
    return max(math.ceil((free - of_namespace - of_function) / 3), not of_function and 3 * free > of_namespace)


def _nearest(own: int, polled: int, less: int, more: int) -> int:
    return min(max(own, polled - less, 0), polled + more)


class Usage:
    """Calls and their bytes, by function and by namespace."""

    def __init__(self) -> None:
        self.calls: Counter[Key | str] = Counter()
        self.bytes: Counter[Key | str] = Counter()

    def add(self, function: Key, calls: int, size: int) -> None:
        for key in (function, function[0]):
            self.calls[key] += calls
            self.bytes[key] += size
            if not (self.calls[key] or self.bytes[key]):
                del self.calls[key], self.bytes[key]


@dataclass(slots=True)
class _Turn:
    due: float = math.inf  # of its first queued call
    full_until: float = 0  # other routers run all that may run
    paused_until: float = 0  # a call could not be delivered

    @property
    def ready_at(self) -> float:
        return max(self.due, self.full_until, self.paused_until)


class Backlogs:
    def __init__(self, settings: InvocationSettings, limit_of: Callable[[Key], int]) -> None:
        self.stored, self.running = Usage(), Usage()  # by all routers, and by this one
        self._arriving = Usage()  # counted against the limits, and not yet stored
        self._since_poll = Usage()
        self._settings, self._limit_of = settings, limit_of
        self._turns: dict[Key, _Turn] = {}  # the one that was served last comes last

    def refusal(self, function: Key, calls: int, size: int) -> str:
        """Which limit that much more would pass, if any."""
        settings, stored, arriving = self._settings, self.stored, self._arriving
        limits: tuple[tuple[Key | str, str, int, int], ...] = (
            (function, "function", settings.waiting_per_function, settings.waiting_mib_per_function),
            (function[0], "namespace", settings.waiting_per_namespace, settings.waiting_mib_per_namespace),
        )
        for key, whose, most_calls, most_mib in limits:
            if stored.calls[key] + arriving.calls[key] + calls > most_calls:
                return f"the {whose} has {most_calls} unfinished async calls, which is its limit"
            if stored.bytes[key] + arriving.bytes[key] + size > most_mib * MIB:
                return f"the {whose}'s unfinished async calls would hold over {most_mib} MiB, which is its limit"
        return ""

    def reserve(self, function: Key, calls: int, size: int) -> None:
        """Negative numbers give it back."""
        self._arriving.add(function, calls, size)

    def on_stored(self, function: Key, size: int, due: float) -> None:
        self.stored.add(function, 1, size)
        self._since_poll.add(function, 1, size)
        self.on_due(function, due)

    def on_due(self, function: Key, due: float) -> None:
        turn = self._turns.get(function) or self._turns.setdefault(function, _Turn())
        turn.due = min(turn.due, due)

    def begin_poll(self) -> None:
        self._since_poll = Usage()

    def on_poll(self, found: Iterable[Backlog]) -> None:
        """The poll may or may not have seen the calls that were stored meanwhile, and those that are being stored.

        Within that range this router's own count stands, which is exact if no other router has changed anything.
        """
        polled, own, meanwhile, arriving = Usage(), self.stored, self._since_poll, self._arriving
        for backlog in found:
            polled.add(backlog.function, backlog.calls, backlog.bytes)
            if not backlog.is_running and backlog.first_due is not None:
                self.on_due(backlog.function, backlog.first_due)
        self.stored, self._since_poll = Usage(), Usage()
        functions = {key for key in (*polled.calls, *meanwhile.calls) if isinstance(key, tuple)}
        for key in functions:
            calls = _nearest(own.calls[key], polled.calls[key], arriving.calls[key], meanwhile.calls[key])
            size = _nearest(own.bytes[key], polled.bytes[key], arriving.bytes[key], meanwhile.bytes[key])
            self.stored.add(key, calls, size)
        self._turns = {key: turn for key, turn in self._turns.items() if key in functions}

    def on_start(self, function: Key) -> None:
        self.running.add(function, 1, 0)

    def on_end(self, function: Key, pause_until: float = 0) -> None:
        self.running.add(function, -1, 0)
        turn = self._turns.get(function) or self._turns.setdefault(function, _Turn())
        turn.full_until, turn.paused_until = 0, max(turn.paused_until, pause_until)

    def on_full(self, function: Key, until: float) -> None:
        self._turns.setdefault(function, _Turn()).full_until = until

    def take_requests(self, now: float, running: int) -> list[ClaimRequest]:
        """What to claim now. Those functions then count as having nothing due, until `on_due` says otherwise."""
        held, free = self.running.calls, self._settings.running_per_router - running
        ready = [key for key, turn in self._turns.items() if turn.ready_at <= now]
        ready.sort(key=lambda key: (held[key[0]], held[key]))
        requests: list[ClaimRequest] = []
        wanted: Counter[str] = Counter()
        for key in ready:
            limit, namespace = self._limit_of(key), key[0]
            # Its queued calls may be far fewer than its share, which the next function should then get.
            queued = max(self.stored.calls[key] - held[key], 1)
            count = min(limit - held[key], queued, fair_share(free, held[namespace] + wanted[namespace], held[key]))
            if count > 0:
                requests.append(ClaimRequest(key, count, limit))
                free, wanted[namespace] = free - count, wanted[namespace] + count
                turn = self._turns[key] = self._turns.pop(key)
                turn.due = math.inf
                if len(requests) == FUNCTIONS_PER_ROUND:
                    break
        return requests

    def next_due(self, now: float) -> float:
        """A function that is due already waits for a call to end."""
        return min((turn.ready_at for turn in self._turns.values() if turn.ready_at > now), default=math.inf)

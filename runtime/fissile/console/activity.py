"""Each function's last hour of calls, and its stored invocations. Every open page shares one reading."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from fissile.client.inspect.health import RECENT_MINUTES, Recent
from fissile.client.invocations import RouterApi
from fissile.console.connection import Scope
from fissile.protocol.invocations import Count, Description, Statistics

STEP, STEPS = 180, 20
RECENT_STEPS = RECENT_MINUTES * 60 // STEP
FRESH_SECONDS = 2
KEPT_SECONDS = 86400
QUICK_ROWS = 1000


class Activity(NamedTuple):
    start: int = 0  # of the first step
    is_whole: bool = False  # or else it has only the recent steps so far
    steps: dict[str, list[Statistics]] = {}  # by function, those that had calls
    counts: dict[str, list[Count]] = {}

    def stored(self, function: str, kind: str, state: str) -> int:
        return sum(one.calls for one in self.counts.get(function, ()) if (one.kind, one.state) == (kind, state))

    def recent(self, function: str) -> Recent:
        failures = (one.latest for one in self.counts.get(function, ()) if one.state == "failed")
        return _recent(self.steps.get(function, ()), failures)


class _Reader:
    """Only the newest steps change, so only those are asked for again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last, self._rows = Activity(), list[Statistics]()
        self._read_at = 0.0  # or 0 for starting afresh

    def read(self, router: RouterApi) -> Activity:
        with self._lock:
            now, before = time.time(), self._read_at
            if self._last.is_whole and now - before < FRESH_SECONDS:
                return self._last
            # After a failure, a router that had lost its database may write any minute late.
            self._read_at, is_first = 0, now - before > RECENT_MINUTES * 60 / 2
            since = _start(RECENT_STEPS) if is_first else int(before - 60) // STEP * STEP
            kept = [] if is_first else [one for one in self._rows if one.minute < since]
            self._rows = kept + router.statistics(since, step=STEP)
            is_whole = self._last.is_whole and not is_first
            # Health needs only the recent steps, so a busy namespace gets those first.
            if not is_whole and not (is_first and len(self._rows) > QUICK_ROWS):
                self._rows, is_whole = self._earlier(router) + self._rows, True
            self._last = _grouped(self._rows, router.counts(), is_whole)
            self._rows, self._read_at = [one for one in self._rows if one.minute >= self._last.start], now
            return self._last

    def _earlier(self, router: RouterApi) -> list[Statistics]:
        """A step at a time where there are many rows, as one large reading would hold up the router's calls."""
        start, end = _start(STEPS), min((one.minute for one in self._rows), default=_start(RECENT_STEPS))
        size = STEP if len(self._rows) > QUICK_ROWS else STEP * STEPS
        parts = (router.statistics(at, step=STEP, until=min(at + size, end)) for at in range(start, end, size))
        return [row for part in parts for row in part]


def _grouped(rows: list[Statistics], counts: list[Count], is_whole: bool) -> Activity:
    activity = Activity(_start(STEPS), is_whole, defaultdict(list), defaultdict(list))
    for row in rows:
        if row.minute >= activity.start:
            activity.steps[row.function].append(row)
    for count in counts:
        activity.counts[count.function].append(count)
    return activity


def of_namespace(scope: Scope) -> Activity:
    return scope.remember("activity", KEPT_SECONDS, _Reader).read(scope.router)


def recent_calls(scope: Scope) -> dict[str, int]:
    return scope.remember(
        "recent calls", 10, lambda: {one.function: one.calls for one in scope.router.statistics(_start(RECENT_STEPS))}
    )


def of_function(scope: Scope, name: str, failed: list[Description]) -> Recent:
    """As `Activity.recent`, without reading every other function's. `failed` has its latest failure."""
    return _recent(scope.router.statistics(_start(RECENT_STEPS), name), (one.finished_at or 0 for one in failed))


def _start(steps: int) -> int:
    return (int(time.time()) // STEP - steps + 1) * STEP


def _recent(statistics: Iterable[Statistics], failures: Iterable[float]) -> Recent:
    since = _start(RECENT_STEPS)
    steps = [one for one in statistics if one.minute >= since]
    has_failures = max(failures, default=0) >= since
    return Recent(sum(one.calls for one in steps), sum(one.errors for one in steps), has_failures)

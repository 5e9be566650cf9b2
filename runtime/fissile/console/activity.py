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
REREAD_SECONDS = 300  # a router that had lost its database writes its minutes late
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
        self._read_at = self._whole_at = 0.0

    def read(self, router: RouterApi) -> Activity:
        with self._lock:
            now = time.time()
            if not self._last.start:
                self._read_since(router, _start(RECENT_STEPS), now)
                if len(self._rows) > QUICK_ROWS:
                    return self._last  # which is enough for health, and has taken a quarter of the time
            if now - self._whole_at > REREAD_SECONDS:
                self._read_since(router, _start(STEPS), now)
            elif now - self._read_at > FRESH_SECONDS:
                self._read_since(router, int(self._read_at - 60) // STEP * STEP, now)
            return self._last

    def _read_since(self, router: RouterApi, since: int, now: float) -> None:
        start, fresh, counts = _start(STEPS), router.statistics(since, step=STEP), router.counts()
        self._rows = [
            one for one in (*(old for old in self._rows if old.minute < since), *fresh) if one.minute >= start
        ]
        self._read_at, self._whole_at = now, now if since <= _start(STEPS) else self._whole_at
        self._last = Activity(start, bool(self._whole_at), defaultdict(list), defaultdict(list))
        for row in self._rows:
            self._last.steps[row.function].append(row)
        for count in counts:
            self._last.counts[count.function].append(count)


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

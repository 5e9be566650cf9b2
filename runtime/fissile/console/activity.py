"""Each function's last hour of calls, and its stored invocations. Every open page shares one reading."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from fissile.client.inspect.health import RECENT_MINUTES, Recent
from fissile.console.connection import Scope
from fissile.protocol.invocations import Count, Description, Statistics

STEP, STEPS = 180, 20
RECENT_STEPS = RECENT_MINUTES * 60 // STEP
FRESH_SECONDS = 2
REREAD_SECONDS = 300  # a router that had lost its database writes its minutes late


class Activity(NamedTuple):
    start: int = 0  # of the first step
    steps: dict[str, list[Statistics]] = {}  # by function, those that had calls
    counts: dict[str, list[Count]] = {}

    def stored(self, function: str, kind: str, state: str) -> int:
        return sum(one.calls for one in self.counts.get(function, ()) if (one.kind, one.state) == (kind, state))

    def recent(self, function: str) -> Recent:
        failures = (one.latest for one in self.counts.get(function, ()) if one.state == "failed")
        return _recent(self.steps.get(function, ()), failures)


@dataclass
class _Read:
    until: float = 0
    rows: list[Statistics] = field(default_factory=list)


def of_namespace(scope: Scope) -> Activity:
    return scope.remember("activity", FRESH_SECONDS, lambda: _read(scope))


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


def _read(scope: Scope) -> Activity:
    """Only the newest steps change, so only those are asked for again."""
    now, earlier = time.time(), scope.remember("statistics", REREAD_SECONDS, _Read)
    start = _start(STEPS)
    since = max(start, int(earlier.until - 60) // STEP * STEP)
    fresh = scope.router.statistics(since, step=STEP)
    earlier.until, earlier.rows = now, [*(one for one in earlier.rows if start <= one.minute < since), *fresh]
    activity = Activity(start, defaultdict(list), defaultdict(list))
    for row in earlier.rows:
        activity.steps[row.function].append(row)
    for count in scope.router.counts():
        activity.counts[count.function].append(count)
    return activity

"""Provisioned concurrency's decisions: how many workers a schedule asks for, and who gets them. No clock and no I/O.

They follow from the spec and the time alone, so an executor that starts in the middle of a window agrees with the one
before it. Times are whole Unix seconds. A window is open from its start, for its duration in real time.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from fissile.model.resources.provisioned import ProvisionedConcurrency, Window, window_seconds

K = TypeVar("K")

MIN_LEAD_SECONDS, MAX_LEAD_SECONDS = 60, 900
# Bounds the work for one decision. Where more windows than this follow each other within a lead, the base is warmed.
MAX_CHAINED_WINDOWS = 4


class Wanted(NamedTuple):
    workers: int
    window: str = ""  # the one that asks for them, if it is not the base
    ahead: bool = False  # they are not due yet, and are being warmed
    until: int | None = None  # nothing changes before this time


def lead_seconds(start_seconds: int, workers: int) -> int:
    """How long before they are due that many are started. Starts share processors, so they count one after another."""
    return min(MIN_LEAD_SECONDS + start_seconds * workers, MAX_LEAD_SECONDS)


def wanted(spec: ProvisionedConcurrency, now: int, lead: int) -> Wanted:
    """The most workers that are due at any time from now until `lead` seconds on. The windows must be valid."""
    horizon, edges = now + lead, []
    for window in spec.windows:
        for offset in (0, lead):
            edges += [_next_start(window.start, now + offset) - offset, _next_end(window, now + offset) - offset]
    due, soon = _most(spec, now, now), _most(spec, now, horizon)
    found = soon._replace(ahead=True) if soon.workers > due.workers else due
    return found._replace(until=min(edges, default=None))


def fair_shares(asked: Mapping[K, int], limit: int) -> dict[K, int]:
    """Max-min fairness: small requests are met whole, and the others share the rest equally. Ties go by order."""
    shares = {}
    for index, (key, workers) in enumerate(sorted(asked.items(), key=lambda item: item[1])):
        shares[key] = min(workers, limit // (len(asked) - index))
        limit -= shares[key]
    return shares


def _most(spec: ProvisionedConcurrency, first: int, last: int) -> Wanted:
    found = [Wanted(each.target, each.name) for each in spec.windows if _opened_by(each, first, last)]
    if not _always_open(spec.windows, first, last):
        found.append(Wanted(spec.target))
    return max(found, key=lambda each: each.workers)


def _always_open(windows: Sequence[Window], first: int, last: int) -> bool:
    """Whether one or another is open throughout."""
    for _ in range(MAX_CHAINED_WINDOWS):
        if any(_opened_by(each, last, first) for each in windows):
            return True
        if not (ends := [_next_end(each, first) for each in windows if _opened_by(each, first, first)]):
            break
        first = max(ends)
    return False


def _opened_by(window: Window, ends_after: int, time: int) -> bool:
    """Whether an occurrence that ends after `ends_after` has opened by `time`."""
    return _next_end(window, ends_after) - window_seconds(window.duration) <= time


def _next_end(window: Window, time: int) -> int:
    seconds = window_seconds(window.duration)
    return _next_start(window.start, time - seconds) + seconds


def _next_start(cron: str, time: int) -> int:
    """Asks from the top of the minute, so that a minute's decisions share their answers."""
    tick = _tick_after(cron, time - time % 60)
    while tick <= time:
        tick = _tick_after(cron, tick)
    return tick


@lru_cache(16384)
def _tick_after(cron: str, time: int) -> int:
    from fissile.model.cron import Every, parse_cron  # it loads the time zone machinery

    schedule = parse_cron(cron)
    # `@every` counts from the Unix epoch, as nothing else is the same for every executor.
    return schedule.next_after(time - time % schedule.seconds if isinstance(schedule, Every) else time)

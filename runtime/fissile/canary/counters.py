"""The routers' counts of calls, from their Prometheus text. No I/O."""

from collections.abc import Mapping
from typing import NamedTuple

from fissile.model.metrics import labels
from fissile.model.resources.canary import Tally

FAMILY = "fission_function_calls_total"
_CLIENT_LEFT = 499


class Readings(NamedTuple):
    """Routers go by a name that changes when they restart."""

    texts: Mapping[str, str | None]  # None from one that did not answer
    silent: tuple[str, ...] = ()  # those of them that take traffic


def tally_in(text: str, namespace: str, function: str, path: str, first_failing: int) -> Tally:
    """Over every method. A call whose client left says nothing for the function, so it is never a success."""
    series = labels({"function_namespace": namespace, "function_name": function, "path": path})
    start, calls, failures = f"{FAMILY}{{{series},", 0, 0
    for line in text.split("\n"):
        if line.startswith(start):
            code, _, value = line.rpartition('code="')[2].partition('"} ')
            if int(code) >= first_failing:
                calls, failures = calls + int(value), failures + int(value)
            elif int(code) != _CLIENT_LEFT:
                calls += int(value)
    return Tally(calls=calls, failures=failures)


def added(total: Tally, before: Mapping[str, Tally], now: Mapping[str, Tally]) -> Tally:
    """A router that is new, or whose counters went down, has counted from zero."""
    calls, failures = total.calls, total.failures
    for router, reading in now.items():
        base = before.get(router, Tally())
        if reading.calls < base.calls or reading.failures < base.failures:
            base = Tally()
        calls += reading.calls - base.calls
        failures += reading.failures - base.failures
    return Tally(calls=calls, failures=failures)

"""The routers' counts of calls, from their Prometheus text. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from fissile.base.metrics import parse
from fissile.model.resources.canary import FIRST_FAILING_STATUS, NEW_4XX, Tally

FAMILY = "fission_function_calls_total"
_CLIENT_LEFT = 499


class Readings(NamedTuple):
    """Each router's metrics page, by a name that changes when it restarts."""

    texts: Mapping[str, str | None]  # None from one that did not respond
    silent: tuple[str, ...] = ()  # those of them that take traffic


def tally_in(
    text: str, namespace: str, function: str, path: str | None, failures: str, methods: Collection[str] | None = None
) -> Tally:
    """With no `path`, `function` is a version, all of whose calls count.

    A call whose client left says nothing for the function, so it is never counted as a plain success.
    """
    by_status = Counter[int]()
    which = {"function_version": function} if path is None else {"function_name": function, "path": path}
    for _, labels, count in parse(text, FAMILY, function_namespace=namespace, **which):
        if methods is None or labels["method"] in methods:
            by_status[int(labels["code"])] += int(count)
    if failures == "5xx":
        del by_status[_CLIENT_LEFT]
    compared = {str(code): count for code, count in by_status.items() if 400 <= code < 500 and failures == NEW_4XX}
    failed = sum(count for code, count in by_status.items() if code >= FIRST_FAILING_STATUS[failures])
    return Tally(calls=by_status.total(), failures=failed, client_errors=compared)


def added(total: Tally, before: Mapping[str, Tally], now: Mapping[str, Tally]) -> Tally:
    """A router that is new, or whose counters went down, has counted from zero."""
    counts = _counts(total)
    for router, reading in now.items():
        base, read = _counts(before.get(router, Tally())), _counts(reading)
        counts += read - base if base <= read else read
    return _tally(counts)


def summed(tallies: Iterable[Tally]) -> Tally:
    return _tally(sum(map(_counts, tallies), Counter[str]()))


def _counts(tally: Tally) -> Counter[str]:
    return Counter(tally.client_errors | {"calls": tally.calls, "failures": tally.failures})


def _tally(counts: Counter[str]) -> Tally:
    calls, failures = counts.pop("calls", 0), counts.pop("failures", 0)
    return Tally(calls=calls, failures=failures, client_errors=dict(counts))

"""The router's Prometheus series, under Fission's names. Labels are worked out when they are read, not per call."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain

from msgspec import Struct, field

from fissile.base.metrics import Metric, format_labels
from fissile.protocol.invocations import BUCKETS

_BOUNDS = [f',le="{bound}"' for bound in (*BUCKETS, "+Inf")]

_ROUTE = ("path", "method")
_CALL = ("function_namespace", "function_name", "function_version", *_ROUTE, "code")
CALLS = Metric("fission_function_calls_total", "counter", "Calls to a function.", _CALL)
ERRORS = Metric("fission_function_errors_total", "counter", "Function calls with a status of 400 or more.", _CALL)
OVERHEAD = Metric("fission_function_overhead_seconds", "histogram", "Time from a call to its response headers.", _CALL)
REQUESTS = Metric("http_requests_total", "counter", "HTTP requests that the router responded to.", (*_ROUTE, "code"))
DURATION = Metric("http_requests_duration_seconds", "histogram", "Time from a request to its response's end.", _ROUTE)
IN_FLIGHT = Metric("http_requests_in_flight", "gauge", "HTTP requests that are queued or running.", _ROUTE)
FAILURES = Metric(
    "fission_invocation_failures_total",
    "counter",
    "Requests that the platform failed, or whose caller left.",
    ("component", "reason"),
)


class Histogram(Struct, array_like=True):
    counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    total: float = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.total += seconds

    def lines(self, metric: Metric, labels: str) -> Iterator[str]:
        """A counter is the number of observations."""
        if metric.type == "counter":
            yield f"{metric.name}{{{labels}}} {sum(self.counts)}\n"
            return
        for bound, count in zip(_BOUNDS, accumulate(self.counts), strict=True):
            yield f"{metric.name}_bucket{{{labels}{bound}}} {count}\n"
        yield f"{metric.name}_sum{{{labels}}} {self.total}\n"
        yield f"{metric.name}_count{{{labels}}} {sum(self.counts)}\n"


class CallMetrics:
    """The metrics of the requests with one method, on one path, to one function."""

    __slots__ = ("failures", "in_flight", "stored", "to_end", "to_head")

    def __init__(self) -> None:
        self.in_flight = 0
        self.failures: Counter[str] = Counter()  # by "COMPONENT REASON"
        self.to_head: defaultdict[int, Histogram] = defaultdict(Histogram)  # by status
        self.to_end = Histogram()
        self.stored: dict[int, Histogram] = {}  # as much of `to_head` as the statistics have


ByMethod = defaultdict[bytes, CallMetrics]
# Namespace, function (with any `:VERSION`) and path. The first two are empty for the router's own responses.
SeriesKey = tuple[str, str, str]


class Reading(Struct, array_like=True):
    """A snapshot of a CallMetrics, as it passes from one of a router's processes to another."""

    key: SeriesKey
    method: bytes
    in_flight: int
    to_head: dict[int, Histogram]
    to_end: Histogram
    failures: dict[str, int] = {}


class RouterMetrics:
    """A key's series last for as long as somebody holds it, so a change of weights resets no counter."""

    def __init__(self) -> None:
        self._series: dict[SeriesKey, ByMethod] = {}
        self._holders: Counter[SeriesKey] = Counter()
        self.on_release: Callable[[SeriesKey, ByMethod], None] = lambda _key, _series: None

    def all(self) -> Iterable[tuple[SeriesKey, ByMethod]]:
        return self._series.items()

    def find(self, key: SeriesKey) -> ByMethod | None:
        return self._series.get(key)

    def hold(self, key: SeriesKey) -> ByMethod:
        self._holders[key] += 1
        return self._series.setdefault(key, defaultdict(CallMetrics))

    def own(self, path: str) -> ByMethod:
        """For the router's own few paths, which are never removed."""
        return self._series.setdefault(("", "", path), defaultdict(CallMetrics))

    def release(self, key: SeriesKey) -> None:
        self._holders[key] -= 1
        if not self._holders[key]:
            del self._holders[key]
            series = self._series.pop(key)
            for method, metrics in series.items():
                if metrics.failures:  # that counter has no label for the function, and must not fall
                    self.own("")[method].failures += metrics.failures
            self.on_release(key, series)

    def readings(self) -> list[Reading]:
        return [
            Reading(key, method, metrics.in_flight, metrics.to_head, metrics.to_end, dict(metrics.failures))
            for key, by_method in self._series.items()
            for method, metrics in by_method.items()
        ]

    def render(self, others: Iterable[Reading] = ()) -> Iterator[str]:
        """`others` are from the router's other processes. Calls may go on between one line and the next."""
        by_function: defaultdict[tuple[SeriesKey, bytes], list[Reading]] = defaultdict(list)
        by_path: defaultdict[tuple[str, bytes], list[Reading]] = defaultdict(list)
        failures: Counter[str] = Counter()
        for reading in chain(self.readings(), others):
            failures.update(reading.failures)
            key, method = reading.key, reading.method
            # Another process may not have heard yet that a route is deleted. Its share alone would look like a reset.
            if key in self._series or not key[1]:
                by_path[key[2], method].append(reading)
                if key[1]:
                    by_function[key, method].append(reading)

        def calls(lowest_status: int = 0) -> Iterator[tuple[str, Histogram]]:
            for ((namespace, function, path), method), readings in by_function.items():
                name, _, version = function.partition(":")
                names = format_labels(function_namespace=namespace, function_name=name)
                names += f",{format_labels(function_version=version)}" if version else ""
                yield from _by_status(f"{names},{_route_labels(path, method)}", readings, lowest_status)

        def paths() -> Iterator[tuple[str, list[Reading]]]:
            return ((_route_labels(*route), readings) for route, readings in by_path.items())

        requests = (series for labels, readings in paths() for series in _by_status(labels, readings))
        durations = ((labels, _sum(reading.to_end for reading in readings)) for labels, readings in paths())
        families = {CALLS: calls(), ERRORS: calls(400), OVERHEAD: calls(), REQUESTS: requests, DURATION: durations}
        for metric, histograms in families.items():
            yield _heading(metric)
            for labels, histogram in histograms:
                yield from histogram.lines(metric, labels)
        yield _heading(IN_FLIGHT)
        for labels, readings in paths():
            yield f"{IN_FLIGHT.name}{{{labels}}} {sum(reading.in_flight for reading in readings)}\n"
        yield _heading(FAILURES)
        for labels, count in sorted(failures.items()):
            component, reason = labels.split()
            yield f"{FAILURES.name}{{{format_labels(component=component, reason=reason)}}} {count}\n"


def _heading(metric: Metric) -> str:
    return f"# HELP {metric.name} {metric.help}\n# TYPE {metric.name} {metric.type}\n"


def _route_labels(path: str, method: bytes) -> str:
    return format_labels(path=path, method=method.decode())


def _by_status(labels: str, readings: list[Reading], lowest: int = 0) -> Iterator[tuple[str, Histogram]]:
    to_heads = [reading.to_head for reading in readings]
    for status in sorted({status for to_head in to_heads for status in to_head if status >= lowest}):
        yield f'{labels},code="{status}"', _sum(to_head[status] for to_head in to_heads if status in to_head)


def _sum(histograms: Iterable[Histogram]) -> Histogram:
    """Always a copy, so that its lines agree with each other."""
    first, *rest = histograms
    total = Histogram(first.counts.copy(), first.total)
    for histogram in rest:
        total.counts = [mine + theirs for mine, theirs in zip(total.counts, histogram.counts, strict=True)]
        total.total += histogram.total
    return total

"""The router's Prometheus series, under Fission's names. Labels are worked out when they are read, not per call."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate

from fissile.model.metrics import family, labels

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

Sample = tuple[str, str, float]


class Histogram:
    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKETS) + 1)
        self.total = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.total += seconds

    def add(self, other: "Histogram") -> None:
        self.counts = [mine + theirs for mine, theirs in zip(self.counts, other.counts, strict=True)]
        self.total += other.total

    def samples(self, series: str) -> Iterator[Sample]:
        for bound, count in zip((*BUCKETS, "+Inf"), accumulate(self.counts), strict=True):
            yield "_bucket", f'{series},le="{bound}"', count
        yield "_sum", series, self.total
        yield "_count", series, sum(self.counts)


class Meter:
    """The requests with one method, on one path, to one function."""

    __slots__ = ("in_flight", "to_end", "to_head")

    def __init__(self) -> None:
        self.in_flight = 0
        self.to_head: defaultdict[int, Histogram] = defaultdict(Histogram)  # by status
        self.to_end = Histogram()


ByMethod = defaultdict[bytes, Meter]
Subject = tuple[str, str, str]  # namespace, function, path; the first two are empty for the router's own answers


class Meters:
    """A subject's series last for as long as somebody holds it, so a change of weights resets no counter."""

    def __init__(self) -> None:
        self._meters: dict[Subject, ByMethod] = {}
        self._holders: Counter[Subject] = Counter()

    def hold(self, subject: Subject) -> ByMethod:
        self._holders[subject] += 1
        return self._meters.setdefault(subject, defaultdict(Meter))

    def own(self, path: str) -> ByMethod:
        """For the router's own few paths, which never go."""
        return self._meters.setdefault(("", "", path), defaultdict(Meter))

    def release(self, subject: Subject) -> None:
        self._holders[subject] -= 1
        if not self._holders[subject]:
            del self._holders[subject], self._meters[subject]

    def render(self) -> str:
        calls: list[Sample] = []
        errors: list[Sample] = []
        overhead: list[Sample] = []
        requests: Counter[str] = Counter()
        in_flight: Counter[str] = Counter()
        durations: defaultdict[str, Histogram] = defaultdict(Histogram)
        for (namespace, function, path), by_method in self._meters.items():
            for method, meter in by_method.items():
                where = labels({"path": path, "method": method.decode()})
                in_flight[where] += meter.in_flight
                durations[where].add(meter.to_end)
                for status, histogram in meter.to_head.items():
                    count, answered = sum(histogram.counts), f'{where},code="{status}"'
                    requests[answered] += count
                    if function:
                        series = f"{labels({'function_namespace': namespace, 'function_name': function})},{answered}"
                        calls.append(("", series, count))
                        overhead.extend(histogram.samples(series))
                        if status >= 400:
                            errors.append(("", series, count))
        duration = (sample for where, histogram in durations.items() for sample in histogram.samples(where))
        return (
            family("fission_function_calls_total", "counter", "Calls to a function.", calls)
            + family("fission_function_errors_total", "counter", "Calls with a status of 400 or more.", errors)
            + family("fission_function_overhead_seconds", "histogram", "Time to the response's headers.", overhead)
            + family("http_requests_total", "counter", "Requests answered.", _samples(requests))
            + family("http_requests_duration_seconds", "histogram", "Time to the response's end.", duration)
            + family("http_requests_in_flight", "gauge", "Requests waiting or running.", _samples(in_flight))
        )


def _samples(values: Counter[str]) -> Iterator[Sample]:
    return (("", series, value) for series, value in values.items())

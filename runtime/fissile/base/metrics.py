"""Prometheus metrics: their declarations, and writing and parsing the text format.

Each owner keeps plain counts, and renders them when it is scraped. There is no registry, so a series is gone as soon
as its function or trigger is. Declare a `Metric` at the top of a module, where the manual's reference finds it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, dropwhile, islice, starmap, takewhile
from typing import Any, Literal, NamedTuple

Source = Callable[[], str | Iterator[str]]  # gives a part of /metrics, whole or line by line
Value = float | tuple[int, float]  # a summary's is a count and a sum

_SAMPLE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
_LABEL = re.compile(r'(\w+)="([^"\\]*(?:\\.[^"\\]*)*)"')
_ESCAPE = re.compile(r"\\(.)")


class Metric(NamedTuple):
    """The declaration of a metric family. Only the router, which writes its own text, has histograms."""

    name: str
    type: Literal["counter", "gauge", "summary", "histogram"]
    help: str
    labels: tuple[str, ...] = ()


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


def render(values: Mapping[Metric, float | Mapping[Any, Value]]) -> str:
    """The text of these metrics. Each has one number, or a value for each tuple of its labels' values."""
    # It takes 1 MB, which the CLI and a process that nobody scrapes are spared.
    from prometheus_client import core, generate_latest

    families: dict[str, Any] = {
        "counter": core.CounterMetricFamily,
        "gauge": core.GaugeMetricFamily,
        "summary": core.SummaryMetricFamily,
    }

    def family(metric: Metric, series: float | Mapping[Any, Value]) -> Any:
        made = families[metric.type](metric.name, metric.help, labels=metric.labels)
        for labels, value in series.items() if isinstance(series, Mapping) else [((), series)]:
            made.add_metric(labels, *(value if isinstance(value, tuple) else [value]))
        return made

    class Collector:
        def collect(self) -> Iterator[core.Metric]:
            return starmap(family, values.items())

    return generate_latest(Collector()).decode()


def stream(sources: Iterable[Source], only: str = "") -> Iterator[str]:
    """The text of all the sources, made as it is read. `only` picks one of the router's families by name."""
    every = chain.from_iterable([text] if isinstance(text, str) else text for text in (each() for each in sources))
    if not only:
        return every
    rest = dropwhile(lambda piece: not piece.startswith(f"# HELP {only} "), every)
    return chain(islice(rest, 1), takewhile(lambda piece: not piece.startswith("# HELP "), rest))


def parse(page: str, prefix: str, **where: str) -> Iterator[Sample]:
    """The samples of one of our own pages whose names start with `prefix`, and that have those labels.

    prometheus-client's parser takes 70 µs a line, and a router with 10,000 routes in use has 400,000 lines.
    """
    wanted = [format_labels(**{name: value}) for name, value in where.items()]
    for line in page.split("\n"):
        if line.startswith(prefix) and all(map(line.__contains__, wanted)) and (match := _SAMPLE.fullmatch(line)):
            labels = dict(_LABEL.findall(match[2] or ""))
            if "\\" in line:
                labels = {name: _ESCAPE.sub(_unescaped, value) for name, value in labels.items()}
            if where.items() <= labels.items():
                yield Sample(match[1], labels, float(match[3]))


def format_labels(**labels: str) -> str:
    """`a="b",c="d"`, as the router writes them."""
    return ",".join(f'{name}="{_escaped(value)}"' for name, value in labels.items())


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def _unescaped(escape: re.Match[str]) -> str:
    return "\n" if escape[1] == "n" else escape[1]

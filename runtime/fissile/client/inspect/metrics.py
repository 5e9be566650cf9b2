"""Each function's counters, added up from the routers' and executors' own metrics. It needs no Prometheus."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate

from fissile.base.errors import UserError
from fissile.base.metrics import parse
from fissile.client import pods, services
from fissile.client.api import Api
from fissile.client.router import find_install
from fissile.http.blocking import Unreachable
from fissile.kube.errors import Forbidden
from fissile.model.kinds import POD
from fissile.model.names import role_label
from fissile.protocol.invocations import BUCKETS, Statistics

_NODE_GAUGES = ("fissile_node_", "process_")


class MetricsUnavailable(UserError):
    """On a cluster, metrics are for those who may forward ports to the platform's pods."""


@dataclass
class CallCounts:
    statuses: Counter[int] = field(default_factory=Counter)
    within: Counter[float] = field(default_factory=Counter)  # calls completed within each number of seconds
    cold_starts: int = 0

    @property
    def calls(self) -> int:
        return self.statuses.total()

    @property
    def errors(self) -> int:
        return sum(count for status, count in self.statuses.items() if status >= 400)

    def since(self, earlier: "CallCounts") -> "CallCounts":
        """A restarted router counts from zero again, which gives nothing here, never a negative."""
        starts = max(self.cold_starts - earlier.cold_starts, 0)
        return CallCounts(self.statuses - earlier.statuses, self.within - earlier.within, starts)

    def latency(self, share: float) -> float | None:
        """The least bucket bound that this share of the calls met."""
        total = max(self.within.values(), default=0)
        return min((bound for bound, count in self.within.items() if count and count >= share * total), default=None)


def counts_of(*statistics: Statistics) -> CallCounts:
    """Of them together. Any error counts as a 500."""
    buckets = [sum(column) for column in zip(*(one.buckets for one in statistics), strict=True)]
    errors = sum(one.errors for one in statistics)
    within = zip((*BUCKETS, math.inf), accumulate(buckets), strict=False)
    return CallCounts(Counter({200: sum(buckets) - errors, 500: errors}), Counter(dict(within)))


def node_gauges(api: Api) -> dict[str, float]:
    """A node's own, such as its memory budget."""
    page = _page(api, api)
    return {name: value for start in _NODE_GAUGES for name, labels, value in parse(page, start) if not labels}


def read(api: Api) -> dict[tuple[str, str], CallCounts]:
    """By namespace and name."""
    found: dict[tuple[str, str], CallCounts] = defaultdict(CallCounts)
    for name, labels, value in (sample for page in _pages(api) for sample in parse(page, "fission_function_")):
        count = int(value)
        counted = found[labels.get("function_namespace", ""), labels.get("function_name", "")]
        if name == "fission_function_calls_total":
            counted.statuses[int(labels["code"])] += count
        elif name == "fission_function_overhead_seconds_bucket":
            counted.within[float(labels["le"])] += count
        elif name == "fission_function_cold_starts_total":
            counted.cold_starts += count
    return dict(found)


def _pages(api: Api) -> Iterator[str]:
    if not api.target.is_cluster:
        yield _page(api, api)
        return
    namespace = find_install(api).namespace
    try:
        for pod in filter(pods.is_ready, api.list(POD, namespace)):
            counts = pod["metadata"].get("labels", {}).keys() & {role_label("router"), role_label("executor")}
            if counts and (port := pods.named_port(pod, "metrics")):
                with suppress(services.NoEndpoint, Unreachable):  # it has just been deleted
                    yield _page(api, services.Pod(api, namespace, pod["metadata"]["name"], port))
    except Forbidden:
        raise MetricsUnavailable(
            f"Reading metrics needs permission to list pods and forward ports in {namespace!r}."
        ) from None


def _page(api: Api, server: Api | services.Pod) -> str:
    with server.open("GET", "/metrics") as reply:
        content = reply.read()
    if reply.status in (401, 403):
        raise MetricsUnavailable(str(api.error_in(reply.status, content)))
    return content.decode(errors="replace") if reply.status == 200 else ""

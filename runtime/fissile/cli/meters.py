"""Each function's counters, added up from the routers' and executors' own metrics. It needs no Prometheus."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fissile.cli import pods
from fissile.client.api import Api, Forbidden
from fissile.client.router import find_install
from fissile.model.errors import UserError
from fissile.model.kinds import POD
from fissile.model.names import role_label

_SAMPLE = re.compile(r"(fission_function_\w+)\{(.*)\} (\S+)")
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Unavailable(UserError):
    """On a cluster, metrics are for those who may proxy to the platform's pods."""


@dataclass
class Counted:
    statuses: Counter[int] = field(default_factory=Counter)
    within: Counter[float] = field(default_factory=Counter)  # calls answered within each number of seconds
    cold_starts: int = 0

    @property
    def calls(self) -> int:
        return self.statuses.total()

    @property
    def errors(self) -> int:
        return sum(count for status, count in self.statuses.items() if status >= 400)

    def since(self, earlier: "Counted") -> "Counted":
        """A restarted router counts from zero again, which gives nothing here, never a negative."""
        starts = max(self.cold_starts - earlier.cold_starts, 0)
        return Counted(self.statuses - earlier.statuses, self.within - earlier.within, starts)

    def latency(self, share: float) -> float | None:
        """The least bucket bound that this share of the calls met."""
        total = max(self.within.values(), default=0)
        return min((bound for bound, count in self.within.items() if count and count >= share * total), default=None)


def read(api: Api) -> dict[tuple[str, str], Counted]:
    return add_up(_pages(api))


def add_up(pages: Iterable[str]) -> dict[tuple[str, str], Counted]:
    """By namespace and name."""
    found: dict[tuple[str, str], Counted] = defaultdict(Counted)
    for sample in filter(None, (_SAMPLE.fullmatch(line) for page in pages for line in page.splitlines())):
        labels, count = dict(_LABEL.findall(sample[2])), int(float(sample[3]))
        counted = found[labels.get("function_namespace", ""), labels.get("function_name", "")]
        if sample[1] == "fission_function_calls_total":
            counted.statuses[int(labels["code"])] += count
        elif sample[1] == "fission_function_overhead_seconds_bucket":
            counted.within[float(labels["le"])] += count
        elif sample[1] == "fission_function_cold_starts_total":
            counted.cold_starts += count
    return dict(found)


def _pages(api: Api) -> Iterator[str]:
    for path in _paths(api) if api.target.is_cluster else ["/metrics"]:
        with api.open("GET", path) as reply:
            content = reply.read()
        if reply.status in (401, 403):
            raise Unavailable(str(api.refusal(reply.status, content)))
        if reply.status == 200:
            yield content.decode(errors="replace")


def _paths(api: Api) -> Iterator[str]:
    namespace = find_install(api).namespace
    try:
        services = api.list(POD, namespace)
    except Forbidden:
        raise Unavailable(f"Reading metrics needs the rights to list and proxy pods in {namespace!r}.") from None
    for pod in filter(pods.is_ready, services):
        if pod["metadata"].get("labels", {}).keys() & {role_label("router"), role_label("executor")}:
            ports = (port for container in pod["spec"]["containers"] for port in container.get("ports", []))
            for port in (port["containerPort"] for port in ports if port.get("name") == "metrics"):
                yield f"{POD.path(namespace, pod['metadata']['name'])}:{port}/proxy/metrics"

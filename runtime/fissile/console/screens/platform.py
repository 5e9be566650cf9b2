"""The platform itself: the checks of `fissile check`, services, pools, memory and storage."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from fissile import __version__
from fissile.base.errors import UserError
from fissile.base.units import parse_quantity
from fissile.client.inspect import checks, metrics
from fissile.client.packaging.storage import Storage
from fissile.client.pods import is_serving
from fissile.client.router import find_install, router_url
from fissile.console.connection import Scope
from fissile.console.documents import Document, Nothing, Readiness, optional, readiness_of
from fissile.model import names
from fissile.model.kinds import ENVIRONMENT, FUNCTION, QUOTA


class Check(Document):
    name: str
    result: checks.Result
    detail: str


class Service(Document):
    name: str
    available: int
    wanted: int


class Pool(Document):
    name: str
    image: str
    size: int
    spare: int
    in_use: int
    functions: int
    readiness: Readiness


class Memory(Document):
    """A node's budget, or a tenant's quota of requests."""

    taken: float
    budget: float
    waiting_starts: int = 0
    platform: float | None = None  # what the node's own process uses


class Stored(Document):
    archives: int | None = None
    invocations: int | None = None
    invocation_bytes: int | None = None


class Platform(Document):
    version: str
    client_version: str
    is_cluster: bool
    router_url: str
    checks: list[Check]
    services: list[Service]
    pools: list[Pool]
    memory: Memory | None
    stored: Stored
    notes: dict[str, list[str]]  # by section


def read(scope: Scope, _: Nothing) -> Platform:
    scope.prefetch(ENVIRONMENT, FUNCTION)
    api, install = scope.api, find_install(scope.api)
    notes: dict[str, list[str]] = {"memory": [], "storage": []}
    every = checks.of_target(api, scope.namespace)
    del every["resources"]  # it lists every object
    services, memory, stored = list[Service](), None, Stored()
    with ThreadPoolExecutor(len(every)) as threads:
        outcomes = threads.map(checks.outcome, every.values())
        with suppress(UserError):  # a check says why
            sizes = checks.services(api, install.namespace) if api.target.is_cluster else {}
            services = [Service(name=name, available=have, wanted=want) for name, (have, want) in sizes.items()]
        with optional(notes["memory"], "The budget is not shown."):
            memory = _quota(scope) if api.target.is_cluster else _budget(scope)
        with optional(notes["storage"], "Archives are not counted."):
            stored.archives = scope.remember("archives", 30, lambda: len(Storage(api, scope.namespace).list()))
        with optional(notes["storage"], "Invocations are not counted."):
            counts = scope.router.counts()
            stored.invocations, stored.invocation_bytes = sum(c.calls for c in counts), sum(c.bytes for c in counts)
    return Platform(
        version=install.version,
        client_version=__version__,
        is_cluster=api.target.is_cluster,
        router_url=router_url(api),
        checks=[Check(name=name, result=one[0], detail=one[1]) for name, one in zip(every, outcomes, strict=True)],
        services=services,
        pools=_pools(scope),
        memory=memory,
        stored=stored,
        notes=notes,
    )


def _budget(scope: Scope) -> Memory | None:
    gauges = metrics.node_gauges(scope.api)
    if "fissile_node_memory_budget_bytes" not in gauges:  # an api node runs no worker
        return None
    return Memory(
        taken=gauges["fissile_node_memory_taken_bytes"],
        budget=gauges["fissile_node_memory_budget_bytes"],
        waiting_starts=int(gauges["fissile_node_waiting_starts"]),
        platform=gauges.get("process_resident_memory_bytes"),
    )


def _quota(scope: Scope) -> Memory | None:
    for raw in scope.api.list(QUOTA, scope.namespace):
        used, hard = (raw.get("status", {}).get(side, {}).get("requests.memory") for side in ("used", "hard"))
        if used and hard:
            return Memory(taken=float(parse_quantity(used)), budget=float(parse_quantity(hard)))
    return None


def _pools(scope: Scope) -> list[Pool]:
    functions = Counter(raw["spec"]["environment"].get("name") for raw in scope.raw(FUNCTION).values())
    labels = [pod["metadata"].get("labels", {}) for pod in scope.workers() if is_serving(pod)]
    workers = Counter((one.get(names.ENVIRONMENT_UID), names.FUNCTION_UID in one) for one in labels)
    return [
        Pool(
            name=one.metadata.name,
            image=one.spec.runtime.image,
            size=one.spec.warm_workers,
            spare=workers[one.metadata.uid, False],
            in_use=workers[one.metadata.uid, True],
            functions=functions[one.metadata.name],
            readiness=readiness_of(one.status),
        )
        for _, one in scope.all(ENVIRONMENT)
    ]

"""What the roles of one process share."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from fissile.auth.keys import Keys
from fissile.base.metrics import Source
from fissile.base.tasks import Background, Job, run_together
from fissile.control.informer import Informer
from fissile.control.lease import Lease
from fissile.control.tenants import Tenants
from fissile.model.kinds import Kind
from fissile.model.schema.fields import Resource
from fissile.settings.common import CommonSettings
from fissile.store.base import Store

if TYPE_CHECKING:
    from fissile.http.proxy.calls import WorkerLink
    from fissile.protocol.capacity import Capacity
    from fissile.workers.base import WorkerDirectory

R = TypeVar("R", bound=Resource)


@dataclass(frozen=True)
class Embedded:
    """What only a node without Kubernetes has."""

    home: Path
    host: str
    port: int
    workers: "WorkerDirectory"
    agents: "Mapping[str, WorkerLink]"  # by worker address
    public_url: str = ""  # where callers reach functions, if that is not `port`
    install_id: str = ""  # tells its archives from those of other nodes, in a bucket that they share
    has_peers: bool = False  # a load balancer shares its store with others of its kind


@dataclass(kw_only=True)
class Process:
    """Readiness, draining and metrics: all that a runner, which has no store, shares with the others."""

    roles: frozenset[str]
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    drains: list[Callable[[], Awaitable[None]]] = field(default_factory=list)
    metrics: list[Source] = field(default_factory=list)  # each gives Prometheus text
    before_metrics: list[Callable[[], Awaitable[None]]] = field(default_factory=list)  # may raise TimeoutError

    def __post_init__(self) -> None:
        self.all_ready = asyncio.Event()
        self._unready = set(self.roles)

    def ready(self, role: str) -> None:
        self._unready.discard(role)
        if not self._unready:
            self.all_ready.set()


@dataclass(kw_only=True)
class Context(Process):
    """A role is `async def run(context)`.

    It calls `ready(name)` once it can do its work. When `stopping` is set the process reports unready; a role
    with open calls finishes them in a function that it put in `drains`, and then every role is cancelled.
    """

    settings: CommonSettings
    store: Store
    keys: Keys  # a role asks for its own as it starts, so that it fails then if one is missing
    identity: str  # unique to this process
    address: str = "127.0.0.1"  # where other pods reach this one
    bind: str | None = "127.0.0.1"  # what to listen on; None, in a pod, is every address
    embedded: Embedded | None = None
    capacity: "Capacity | None" = None  # the executor, where it is certain to be in this process

    def __post_init__(self) -> None:
        super().__post_init__()
        self.tenants = Tenants(self.store, self.settings.namespace, all_namespaces=self.settings.all_namespaces)
        self._informers: dict[str, Informer[Any]] = {}
        self._background = Background()

    @property
    def reserved_namespace(self) -> str | None:
        """Where no user's code may run, as the platform's Secrets are there."""
        return None if self.embedded else self.settings.namespace

    def informer(self, kind: Kind[R]) -> Informer[R]:
        """The process's one cache of a kind over the served namespaces, already running."""
        if kind.name not in self._informers:
            self._informers[kind.name] = informer = Informer(self.store, kind, self.tenants)
            self._background.spawn(f"{kind.plural} informer", informer.run())
        return self._informers[kind.name]

    async def as_leader(self, role: str, work: Callable[[], Job]) -> NoReturn:
        """Runs a fresh `work()` whenever this replica leads. A node with no peers always does."""
        if self.embedded and not self.embedded.has_peers:
            await run_together({role: work()})
        await Lease(self.store, self.settings.namespace, f"fissile-{role}", self.identity).lead(work)

    async def run(self) -> NoReturn:
        await run_together({"tenants": self.tenants.run(), "informers": self._background.run()})

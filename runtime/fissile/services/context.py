"""The context that the roles of one process share: store, keys, informers, readiness, draining and metrics."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from fissile.auth.keys import Keys
from fissile.base.metrics import Source
from fissile.base.tasks import Background, Job, run_together
from fissile.control.informer import Informer
from fissile.control.lease import Lease
from fissile.control.tenants import Tenants
from fissile.model.kinds import Kind
from fissile.model.schema.fields import R
from fissile.services.platform import Platform
from fissile.settings import CommonSettings
from fissile.store.base import Store

if TYPE_CHECKING:
    from fissile.dispatch.local import LocalClient
    from fissile.protocol.capacity import Capacity


@dataclass(kw_only=True)
class Process:
    """Readiness, draining and metrics: all that a runner, which has no store, shares with the others."""

    roles: frozenset[str]
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    hurried: asyncio.Event = field(default_factory=asyncio.Event)  # by a second signal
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
    """What a role's entry point is given.

    A role calls `ready(name)` once it can do its work. When `stopping` is set the process reports unready; a
    role with open calls finishes them in a function that it put in `drains`, and then every role is cancelled.
    """

    settings: CommonSettings
    platform: Platform
    store: Store
    keys: Keys
    identity: str  # unique to this process
    address: str = "127.0.0.1"  # where other pods reach this one
    bind: str | None = "127.0.0.1"  # what to listen on; None, in a pod, is every address
    capacity: "Capacity | None" = None  # the executor, where it is certain to be in this process
    local_router: "LocalClient | None" = None  # where the only router at `router_url` is in this process

    def __post_init__(self) -> None:
        super().__post_init__()
        self.tenants = Tenants(self.store, self.settings.namespace, all_namespaces=self.settings.all_namespaces)
        self._informers: dict[str, Informer[Any]] = {}
        self._background = Background()

    def informer(self, kind: Kind[R]) -> Informer[R]:
        """The process's one cache of a kind over the served namespaces, already running."""
        if kind.name not in self._informers:
            self._informers[kind.name] = informer = Informer(self.store, kind, self.tenants)
            self._background.spawn(f"{kind.plural} informer", informer.run())
        return self._informers[kind.name]

    async def as_leader(self, role: str, work: Callable[[], Job]) -> NoReturn:
        """Runs a fresh `work()` whenever this replica leads. With no other replicas, it always does."""
        if not self.platform.elects_leaders:
            await run_together({role: work()})
        await Lease(self.store, self.settings.namespace, f"fissile-{role}", self.identity).lead(work)

    async def run(self) -> NoReturn:
        await run_together({"tenants": self.tenants.run(), "informers": self._background.run()})

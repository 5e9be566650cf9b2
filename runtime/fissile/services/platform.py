"""The Platform interface: all that differs between a Kubernetes cluster and a node of `fissile start`.

A service asks for the value or the capability that it needs, and never for which platform it is on.
`node/cluster.py` and `node/standalone.py` implement it.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from aiohttp import web
from aiohttp.typedefs import Handler

from fissile.control.tenants import Tenants
from fissile.settings.storage import ArchivePlace
from fissile.settings.workers import WorkerSettings

if TYPE_CHECKING:
    from fissile.http.proxy.calls import WorkerLink
    from fissile.http.server.public_sockets import PublicSockets
    from fissile.protocol.capacity import Capacity
    from fissile.protocol.peer import PeerAddress
    from fissile.state.base import State
    from fissile.workers.base import Builders, WorkerDirectory, Workers


class Platform(Protocol):
    """Where the services run."""

    # Namespaces and replicas.
    reserved_namespace: str | None  # no user's code may run there, as it holds the platform's Secrets
    isolates_namespaces: bool  # namespaces may have different owners, so hosts and brokers are not shared
    elects_leaders: bool  # other replicas share the store, so a singleton must hold a Lease

    # What the store holds besides our own kinds.
    has_ingresses: bool
    has_services: bool  # they name trusted proxies, and keep sending traffic for a while to a pod that is unready
    has_workloads: bool  # Pods, Jobs and Deployments: what a watch trigger watches, and what KEDA scales

    # Addresses.
    has_management_api: bool  # a role with `routes` is served there, and does not listen on a port of its own
    router_url: str  # takes signed calls to functions
    router_selector: Mapping[str, str] | None  # the labels of the routers' pods, or None for only this process's
    internal_port: int | None  # the router's default port for signed calls; with None, the public port takes them
    public_sockets: "PublicSockets | None"  # if set, callers come here, and `public_port` is for this machine alone
    is_fn_load_balancer: bool  # Fn's clients ask the router's public port for `/` and `/version`

    # Workers.
    has_kubelet: bool  # a worker is a Pod: it can have sidecars, and its variables can refer to Secrets
    worker_links: "Mapping[str, WorkerLink] | None"  # by address, if only this process can reach the workers

    # Archives.
    archive_place: ArchivePlace
    archive_grace_seconds: float  # how long an unused archive is kept, unless the settings say otherwise

    # Invocations.
    own_state: "State | None"  # the SQLite database, if this process holds it

    def peer_address(self, role: str) -> "PeerAddress":
        """Where a router reaches the statestore or the storage service."""

    def public_port(self, configured: int) -> tuple[int, str]:
        """The router's public port, and the name of the option that sets it."""

    def archives_url(self) -> str:
        """Where workers reach the storage service."""

    async def install_id(self) -> str:
        """Tells this install's archives from those of others in the same place."""

    async def publish_invoke_key(self) -> None:
        """Makes sure that the Secret with which an administrator signs `fn test` is there."""

    def directory(self, tenants: Tenants) -> "AbstractAsyncContextManager[WorkerDirectory]":
        """A read-only view of the workers, for the router."""

    def remote_executor(self) -> "AbstractAsyncContextManager[Capacity | None]":
        """A client of the leading executor, if that can be in another process."""

    def workers(self, tenants: Tenants, settings: WorkerSettings) -> "AbstractAsyncContextManager[Workers]":
        """They write to the store, so enter this only while leading."""

    def builders(self, tenants: Tenants, settings: WorkerSettings) -> "AbstractAsyncContextManager[Builders]":
        """Likewise."""


@dataclass(frozen=True)
class ManagementApi:
    """The one HTTP API of a node of `fissile start`, to which roles add their routes."""

    app: web.Application  # checks `token` before any handler runs
    token: str
    public: Callable[[Handler], Handler]  # exempts a handler that authenticates its callers itself
    router_url: Callable[[web.Request], str]  # where the sender of a request can call functions

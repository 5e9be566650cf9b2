"""The Platform without Kubernetes, and the start-up steps that the node types of `fissile start` share."""

import base64
import secrets
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec import structs

from fissile.auth.keys import Keyring, hkdf
from fissile.base import logging
from fissile.base.tasks import running
from fissile.control.tenants import Tenants
from fissile.http.proxy.calls import WorkerLink
from fissile.http.sockets import host_port
from fissile.http.web import listen_errors
from fissile.kube.errors import AlreadyExists
from fissile.model.invoking import INSTALL_KEY_SECRET
from fissile.model.kinds import SECRET, Kind
from fissile.model.schema.fields import Json
from fissile.node.options import Options, Port
from fissile.node.process import LoadedSettings, load_settings
from fissile.protocol.peer import PeerAddress
from fissile.services.context import Context
from fissile.services.platform import Platform
from fissile.settings import CommonSettings
from fissile.settings.executor import EXECUTOR
from fissile.settings.home import Home
from fissile.settings.registry import roles_on
from fissile.settings.router import RouterSettings
from fissile.settings.storage import ArchivePlace
from fissile.settings.workers import WorkerSettings
from fissile.state.base import State
from fissile.store.base import Store
from fissile.workers.base import Builders, WorkerDirectory, Workers

if TYPE_CHECKING:
    from fissile.http.server.public_sockets import PublicSockets
    from fissile.workers.local.workers import LocalWorkers

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}


class NodeWorkers(NamedTuple):
    """The workers that a node's router sends calls to."""

    directory: WorkerDirectory
    links: Mapping[str, WorkerLink]  # by address
    local: "LocalWorkers | None" = None  # if they run on this machine


class StandalonePlatform(Platform):
    """One owner, one process, and a store that holds only our own kinds, Secrets and ConfigMaps.

    With `local` workers it is the embedded node, or an api node. Without, it is a load balancer: its `directory` lists
    the workers of runners, and it shares its store with other load balancers.
    """

    isolates_namespaces = has_ingresses = has_services = has_workloads = has_kubelet = False
    reserved_namespace = router_selector = internal_port = None
    public_sockets: "PublicSockets | None" = None
    archive_grace_seconds: float = 3600

    def __init__(
        self,
        home: Home,
        namespace: str,
        store: Store,
        keys: Keyring,
        archive_place: ArchivePlace,
        address: tuple[str, int],
        workers: NodeWorkers,
        state: "State | PeerAddress",
    ) -> None:
        """`address` is where this machine reaches the router. `state` is the database, or the api node that has it."""
        self._api = state if isinstance(state, PeerAddress) else None
        self.own_state = None if isinstance(state, PeerAddress) else state
        self._home, self._namespace, self._store, self._keys = home, namespace, store, keys
        self._port, self._directory, self._local = address[1], workers.directory, workers.local
        self.router_url = f"http://{host_port(*address)}"
        self.worker_links = workers.links
        self.archive_place = structs.replace(archive_place, folder=archive_place.folder or str(home.archives))
        self.has_management_api = workers.local is not None
        self.elects_leaders = self.is_fn_load_balancer = workers.local is None

    def peer_address(self, role: str) -> PeerAddress:
        return self._api or PeerAddress(self.archives_url())

    def public_port(self, configured: int) -> tuple[int, str]:
        return self._port, "--port"

    def archives_url(self) -> str:
        return str(msgspec.json.decode(self._home.address.read_bytes())["api"])

    async def install_id(self) -> str:
        # A folder is this node's alone, whatever its secret. A bucket may be shared.
        return hkdf(self._keys.current, "install")[:8].hex() if self.archive_place.bucket else "node"

    async def publish_invoke_key(self) -> None:
        key = base64.b64encode(self._keys.of("invoke").install.current).decode()
        await put_data(self._store, SECRET, self._namespace, INSTALL_KEY_SECRET, {"key": key})

    def directory(self, tenants: Tenants) -> AbstractAsyncContextManager[WorkerDirectory]:
        return nullcontext(self._directory)

    def remote_executor(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    def workers(self, tenants: Tenants, settings: WorkerSettings) -> AbstractAsyncContextManager[Workers]:
        assert self._local, "a load balancer runs no executor"
        return nullcontext(self._local)

    @asynccontextmanager
    async def builders(self, tenants: Tenants, settings: WorkerSettings) -> AsyncIterator[Builders]:
        from fissile.workers.local.builders import LocalBuilders

        assert self._local, "a load balancer runs no builder"
        builders = LocalBuilders(self._home.root, self._store, mounts=self._local.mounts)
        async with running({"builders": builders.run()}):
            yield builders


def node_context(
    home: Home,
    options: Options,
    common: CommonSettings,
    store: Store,
    keys: Keyring,
    port: int,
    workers: NodeWorkers,
    state: "State | PeerAddress",
) -> Context:
    """The context of the roles that the node's type runs. `port` is the router's."""
    roles, address = {role.name for role in roles_on(options.type)}, local_address(options.host)
    return Context(
        settings=common,
        platform=StandalonePlatform(
            home, common.namespace, store, keys, ArchivePlace.load(), (address, port), workers, state
        ),
        store=store,
        keys=keys,
        roles=frozenset(roles if workers.local else {*roles, EXECUTOR.name}),  # a load balancer has its own executor
        identity="embedded" if workers.local else f"{socket.gethostname()}-{secrets.token_hex(3)}",
        address=address,
        bind=options.host,
    )


def local_address(host: str) -> str:
    """Where this machine reaches what listens on `host`."""
    return _LOOPBACK_FOR.get(host, host)


async def put_data(store: Store, kind: Kind[Any], namespace: str, name: str, data: Json) -> None:
    """Creates a Secret or a ConfigMap, or updates the one that is there."""
    try:
        await store.create(kind, kind.manifest(namespace, name, data=data))
    except AlreadyExists:
        await store.patch(kind, namespace, name, {"data": data})


def common_settings(options: Options) -> CommonSettings:
    """Also sets up logging."""
    settings = structs.replace(CommonSettings.load(), all_namespaces=True)
    logging.configure(options.log_level or settings.log_level)
    return settings


def role_settings(options: Options) -> LoadedSettings:
    """The settings of the node's roles, with Fn's size limits in place of the router's own."""
    settings = load_settings(roles_on(options.type))
    limits = {"fdk_request_bytes": options.request_bytes, "fdk_response_bytes": options.response_bytes}
    if isinstance(router := settings.get(RouterSettings), RouterSettings):
        given = {name: size for name, size in limits.items() if size}
        settings[RouterSettings] = structs.replace(router, limits=structs.replace(router.limits, **given))
    return settings


def check_port(host: str, port: Port) -> int:
    """Fails early if the port is taken. Returns its number, which is a free one if it was 0."""
    with listen_errors(host, port.number, port.option):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port.number), family=family) as probe:
            return int(probe.getsockname()[1])

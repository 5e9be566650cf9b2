"""The router role: puts the parts together, listens, and drains."""

import asyncio
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from fissile.auth.apikeys import ApiKeys
from fissile.base.errors import UserError, extra_hint
from fissile.base.tasks import Background, run_together, running
from fissile.dispatch.local import LocalClient
from fissile.http.limits import Limits
from fissile.http.server.certificate import Certificate
from fissile.http.server.listener import Server
from fissile.http.server.request import Request
from fissile.http.web import listen_errors
from fissile.model.kinds import API_KEY, FUNCTION, HTTP_TRIGGER
from fissile.model.routes.gateway import GatewayDefaults
from fissile.protocol.capacity import Capacity, CapacityUnavailable, Demand, EndpointSet
from fissile.services.context import Context
from fissile.services.router import processes
from fissile.services.router.auth.keystatus import ApiKeyController
from fissile.services.router.auth.rates import RateLimiter
from fissile.services.router.auth.signatures import SignatureVerifier
from fissile.services.router.balancing.backend import BackendDeps
from fissile.services.router.balancing.backends import Backends
from fissile.services.router.balancing.call import Observer, log_call
from fissile.services.router.balancing.queue import QueueLimits
from fissile.services.router.balancing.workers import WorkerIndex
from fissile.services.router.controller.hosts import HostPolicyUpdater
from fissile.services.router.controller.proxy_pods import ProxyPods
from fissile.services.router.controller.triggers import TriggerController
from fissile.services.router.fdk.gateway import FdkGateway
from fissile.services.router.invocations.attempts import Attempts
from fissile.services.router.invocations.database import Database, open_database
from fissile.services.router.invocations.history import History
from fissile.services.router.invocations.service import Invocations
from fissile.services.router.listeners.apps import AppGateway
from fissile.services.router.listeners.gateways import GatewayFilter
from fissile.services.router.listeners.guards import Guards
from fissile.services.router.listeners.internal import InternalListener
from fissile.services.router.listeners.probes import Probes
from fissile.services.router.listeners.public import PublicListener
from fissile.services.router.listeners.sockets import SocketListener
from fissile.services.router.mcp.endpoint import McpEndpoint
from fissile.services.router.messages.forwarding import HeaderPolicy
from fissile.services.router.messages.responses import LocalResponses
from fissile.services.router.metrics import RouterMetrics
from fissile.services.router.routing.addresses import Addresses
from fissile.services.router.routing.routes import Routes
from fissile.services.router.versions.service import Versions
from fissile.settings.invocations import InvocationSettings
from fissile.settings.router import RouterSettings, Tracing
from fissile.workers.base import WorkerDirectory

if TYPE_CHECKING:
    from fissile.services.router.auth.login import JwtAuthenticator
    from fissile.services.router.tracing import Tracer


async def run(context: Context, settings: RouterSettings, invocations: InvocationSettings) -> NoReturn:
    async with (
        context.platform.directory(context.tenants) as directory,
        context.platform.remote_executor() as remote,
        open_database(context, invocations) as database,
    ):
        await Router(context, directory, _NearestExecutor(context, remote), settings, database).run()


@dataclass
class _NearestExecutor:
    """Reports demand to the executor in this process if that one leads, and otherwise to the remote one."""

    context: Context
    remote: Capacity | None

    async def report(self, demand: Demand) -> EndpointSet:
        if self.context.capacity:
            with suppress(CapacityUnavailable):
                return await self.context.capacity.report(demand)
        if self.remote is None:
            raise CapacityUnavailable("the executor is starting")
        return await self.remote.report(demand)


class Router:
    def __init__(
        self,
        context: Context,
        directory: WorkerDirectory,
        capacity: Capacity,
        settings: RouterSettings,
        database: Database,
    ) -> None:
        if context.platform.worker_links is not None and settings.processes > 1:
            raise UserError(
                "A node's router is one process, as it holds the workers' links.",
                f"Take `processes` out of {settings.variable}; to use more cores, add load balancers and runners.",
            )
        self.port = self.tls_port = self.internal_port = 0  # known once it listens
        self._context = context
        self._directory = directory
        self._settings = settings
        self._background = background = Background()
        self._servers: list[Server] = []
        self._certificate = Certificate(Path(settings.tls.cert_dir), "router") if settings.tls else None
        self._sockets = SocketListener(context)
        self._gateways = GatewayDefaults(context.settings.namespace, settings.default_gateway)
        self._tracer = _tracer(settings.tracing) if settings.tracing else None
        observers: tuple[Observer, ...] = (self._tracer,) if self._tracer else ()
        observers += (log_call,) if settings.access_log else ()

        limits, metrics, workers = settings.limits, RouterMetrics(), WorkerIndex(context)
        queue_limits = QueueLimits(limits.waiting_per_function, limits.waiting_in_all)
        history = History(database)
        deps = BackendDeps(
            queue_limits, workers, limits.waiting_seconds, capacity, context.identity, background, history.add_failure
        )
        backends = Backends(deps, metrics, observers, settings.debug_errors)
        directory.subscribe(workers.on_worker)
        context.informer(FUNCTION).subscribe(backends.on_function)
        self._parent = processes.ParentProcess(metrics, context.stopping.set) if processes.is_child() else None
        self._children = children = processes.ProcessSupervisor(0 if self._parent else settings.processes - 1)
        context.metrics.append(lambda: metrics.render(children.readings))
        context.before_metrics.append(children.refresh)

        self._responses = responses = LocalResponses(metrics, logs=settings.access_log)
        self._probes = Probes(context, responses, background, limits.waiting_seconds, limits.waiting_in_all)
        self._routes = Routes(context.informer(HTTP_TRIGGER), backends)
        self._hosts = HostPolicyUpdater(context, self._routes, settings.shared_hosts)
        header_policy = HeaderPolicy(settings.proxy_networks())
        self._proxy_pods = self._find_proxy_pods(header_policy)
        fdk = FdkGateway(limits, context.informer(FUNCTION), backends, responses, background)
        addresses = Addresses(self._routes, self._certificate.names if self._certificate else self._sockets.names)
        apps = AppGateway(self._routes, addresses, header_policy, responses, settings.use_encoded_path)
        verifier = SignatureVerifier(context.keys)
        attempts = Attempts(database, backends, fdk, addresses)
        self._invocations = invocations = Invocations(
            attempts, history, context.informer(FUNCTION), responses, background
        )
        if database.settings.enabled:
            context.metrics.append(invocations.dispatcher.metrics)
        self._versions = Versions(context, backends, database)
        login, keys = self._jwt_authenticator(responses), ApiKeys()
        self._internal = InternalListener(
            settings,
            backends,
            fdk,
            apps,
            responses,
            self._probes,
            verifier,
            header_policy,
            background,
            invocations,
            context.keys,
            login,
        )
        self._local = LocalClient(self._internal.take_local, context.platform.router_url)
        if context.platform.router_selector is None:  # on a cluster, the Service spreads calls over the routers
            context.local_router = self._local
        context.informer(API_KEY).subscribe(keys.on_change)
        self._api_keys = ApiKeyController(context)
        is_alone = not database.settings.enabled or (database.is_private and settings.processes == 1)
        self._limiter = RateLimiter(None if is_alone else database.state)
        self._guards = guards = Guards(
            context, self._routes, keys, responses, header_policy, self._limiter, background, settings.trusted_issuers
        )
        context.metrics.append(lambda: guards.metrics(children.readings))
        claims_of, start_tool = login.claims_of if login else None, self._internal.start_tool
        self._public = PublicListener(
            self._routes,
            responses,
            self._probes,
            self._internal,
            fdk,
            apps,
            login,
            header_policy,
            guards=guards,
            mcp=McpEndpoint(context, settings.mcp, keys, claims_of, backends, start_tool, responses, background),
            gateways=GatewayFilter(self._routes, self._gateways, fdk.find, settings.use_encoded_path),
            use_encoded_path=settings.use_encoded_path,
            takes_signed=context.platform.internal_port is None,
            takes_unsigned=settings.unsigned_function_urls,
            is_fn_port=context.platform.is_fn_load_balancer,
        )

    async def run(self) -> NoReturn:
        try:
            async with running({"router tasks": self._background.run()}):
                await (self._run_as_child(self._parent) if self._parent else self._run_as_parent())
        finally:
            for server in self._servers:
                server.close()

    async def _run_as_parent(self) -> NoReturn:
        context = self._context
        await self._listen()
        context.drains += self._drain, self._children.drain
        async with running({"child processes": self._children.run([self.port, self.tls_port])}):
            await context.platform.publish_invoke_key()
            await self._sync()
            await self._children.ready()
            context.ready("router")
            await run_together(
                {
                    "async calls": self._dispatch(),
                    "leader": context.as_leader("router", self._lead),
                    "public sockets": self._sockets.run(
                        self._public, self._servers[0].limits, self._responses.rejection
                    ),
                }
            )

    async def _lead(self) -> NoReturn:
        ingress_class, guarded = self._settings.ingress_class_name, self._guards.condition_of
        routes = TriggerController(self._context, self._routes, ingress_class, self._gateways, guarded)
        await run_together(
            {
                "routes": routes.run(),
                "API keys": self._api_keys.run(),
                "sweeper": self._invocations.lead(),
                "versions": self._versions.lead(),
            }
        )

    async def _dispatch(self) -> NoReturn:
        await self._context.all_ready.wait()  # the executor may be in this process
        await self._invocations.run()

    async def _run_as_child(self, parent: processes.ParentProcess) -> NoReturn:
        async def drain() -> None:
            await self._drain()
            await parent.report()

        context = self._context
        await parent.connect()
        async with running({"the parent process": parent.handle_commands()}):
            await self._sync()
            self.port = await self._serve(self._public, parent.port, "port")
            await self._serve_tls(parent.tls_port)
            context.drains.append(drain)
            context.ready("router")
            await parent.report()
            await self._dispatch()

    async def _sync(self) -> None:
        self._background.spawn("follow the router's address", self._hosts.run())
        if self._proxy_pods:
            self._background.spawn("find the proxies", self._proxy_pods.run())
            await self._proxy_pods.synced()
        self._background.spawn("share rate limits", self._limiter.run())
        informer = self._context.informer
        for source in (informer(FUNCTION), informer(HTTP_TRIGGER), informer(API_KEY), self._directory):
            await source.synced()
        await self._versions.synced()
        self._background.spawn("report alias moves", self._versions.run())
        await self._hosts.synced.wait()
        self._probes.synced.set()

    async def _listen(self) -> None:
        platform, settings = self._context.platform, self._settings
        self.port = await self._serve(self._public, *platform.public_port(settings.port))
        if settings.tls:
            await self._serve_tls(settings.tls.port)
        port = platform.internal_port if settings.internal_port is None else settings.internal_port
        if port is not None:
            self.internal_port = await self._serve(self._internal, port, "internalPort")

    async def _serve_tls(self, port: int) -> None:
        if (certificate := self._certificate) and (settings := self._settings.tls):
            self.tls_port = await self._serve(self._public, port, "tls.port", certificate.tls)
            self._background.spawn("follow the certificate", certificate.follow(settings.reload_seconds))

    async def _serve(
        self, handler: Callable[[Request], None], port: int, option: str, tls: ssl.SSLContext | None = None
    ) -> int:
        host, ours = self._context.bind, self._settings.limits
        limits = Limits(
            head_bytes=ours.header_bytes,
            body_bytes=ours.body_bytes,
            head_seconds=ours.header_seconds,
            stall_seconds=ours.stall_seconds,
            idle_seconds=ours.idle_seconds,
        )
        self._servers.append(server := Server(handler, limits, tls=tls, error_response=self._responses.rejection))
        is_shared = handler is not self._internal and self._settings.processes > 1
        with listen_errors(host, port, option):
            return await server.listen(host, port, reuse_port=is_shared)

    async def _drain(self) -> None:
        """The process is already unready. That takes a while to reach whatever sends traffic here."""
        seconds, delay = self._settings.drain_seconds, self._settings.drain_delay_seconds
        # Async calls drain first, as on a node their functions may still need this router's port for the SDK.
        attempts = asyncio.create_task(self._invocations.dispatcher.drain(seconds), name="drain async calls")
        began = time.monotonic()
        try:
            for server in self._servers:
                server.begin_draining()
            if self._context.platform.has_services:
                await asyncio.sleep(delay)
                began += delay
            else:
                await attempts
            self._invocations.polls.stop()
            await self._sockets.drain(seconds)  # before the node's own port, which these calls' functions may need
            seconds = max(seconds - (time.monotonic() - began), 1)
            ports = (server.drain(seconds) for server in self._servers)
            await asyncio.gather(*ports, self._local.drain(seconds), attempts)
        finally:
            attempts.cancel()
        await self._invocations.flush()
        if self._tracer:
            await asyncio.to_thread(self._tracer.close)

    def _find_proxy_pods(self, header_policy: HeaderPolicy) -> ProxyPods | None:
        settings, services = self._settings, self._settings.proxy_services
        if self._context.platform.has_services:
            store, of_classes = self._context.store, settings.trust_ingress_controllers
            return ProxyPods(store, services, header_policy.trust_pods, of_classes=of_classes, gateways=self._gateways)
        if services:
            raise UserError(
                f"trustedProxies in {settings.variable} names the Service {services[0]}, and this node has none.",
                "Give the proxy's address.",
            )
        return None

    def _jwt_authenticator(self, responses: LocalResponses) -> "JwtAuthenticator | None":
        if self._settings.login is None:
            return None
        # PyJWT costs memory, and most installs do without.
        from fissile.services.router.auth.login import JwtAuthenticator

        return JwtAuthenticator(self._settings.login, responses, self._background)


def _tracer(settings: Tracing) -> "Tracer":
    try:
        from fissile.services.router.tracing import Tracer
    except ModuleNotFoundError as error:
        raise UserError(f"tracing needs the module {error.name}.", f"{extra_hint('tracing')}.") from None
    return Tracer(settings)

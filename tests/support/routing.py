"""Real routers on a real store, in this process.

In a `scripted_site` the test plays the executor: it starts real agents behind their sidecars, in front of one
application that shows what a function sees.
"""

import asyncio
import contextlib
import itertools
import json
from dataclasses import dataclass, replace

import aiohttp
from aiohttp import web
from yarl import URL

from fissile.agent.sidecar import Sidecar
from fissile.auth.authenticator import RequestAuthenticator, mounted_keys
from fissile.auth.keys import Keyring
from fissile.base.metrics import stream
from fissile.base.tasks import run_together
from fissile.http.web import listening
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER
from fissile.node.cluster import ClusterPlatform
from fissile.node.standalone import NodeWorkers, StandalonePlatform
from fissile.protocol.capacity import HOLD_SECONDS, CapacityUnavailable, EndpointSet, WorkerAddress
from fissile.services.context import Context
from fissile.services.router.invocations.database import Database
from fissile.services.router.service import Router
from fissile.settings import CommonSettings
from fissile.settings.home import Home
from fissile.settings.invocations import InvocationSettings
from fissile.settings.router import RouterSettings
from fissile.settings.storage import ArchivePlace
from fissile.state.sqlite import SqliteState
from fissile.store.sqlite import SqliteStore
from fissile.workers.base import Worker, WorkerFeed
from tests.support.agents import running_agent
from tests.support.metrics import sample_sum
from tests.support.proxy import make_request
from tests.support.waiting import eventually

MASTER = Keyring(b"the master", b"the old master")


def trigger_spec(path, function="hello", *, prefix=False, methods=("GET", "POST"), **more):
    if isinstance(function, dict):
        reference = {"type": "function-weights", "name": "", "functionweights": function}
    else:
        reference = {"type": "name", "name": function}
    address = {"prefix": path, "relativeurl": ""} if prefix else {"relativeurl": path}
    return {"functionref": reference, "methods": list(methods), **address, **more}


def function_spec(namespace, name, **more):
    return {
        "environment": {"namespace": namespace, "name": "python"},
        "package": {"packageref": {"namespace": namespace, "name": name}},
        "InvokeStrategy": {"StrategyType": "execution", "ExecutionStrategy": {"ExecutorType": "poolmgr"}},
    } | more


@dataclass
class Reply:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def seen(self, header):
        """The values of a header as the function got it."""
        return [value for name, value in self.json["headers"] if name.lower() == header.lower()]


class RunningRouter:
    def __init__(self, context, service, session):
        self.context, self.service, self.session = context, service, session
        self.task = asyncio.create_task(run_together({"shared": context.run(), "router": service.run()}))

    async def ready(self):
        await eventually(lambda: self.context.all_ready.is_set() or self.task.done(), "the router")
        if self.task.done():
            self.task.result()
        return self

    def url(self, target, internal=False):
        port = self.service.internal_port if internal else self.service.port
        return URL(f"http://127.0.0.1:{port}{target}", encoded=True)

    def tls_url(self, target):
        return URL(f"https://127.0.0.1:{self.service.tls_port}{target}", encoded=True)

    async def ask(self, target, method="GET", internal=False, **options):
        url = self.url(target, internal)
        async with self.session.request(method, url, allow_redirects=False, **options) as response:
            return Reply(response.status, response.headers, await response.read())

    def begin(self, target, **options):
        # A POST, as the client would itself send a GET again.
        return asyncio.create_task(self.ask(target, "POST", **options))

    async def wait_for_status(self, target, status=200, **options):
        """Waits for a change to reach this router."""

        async def probe():
            reply = await self.ask(target, **options)
            assert reply.status == status, reply
            return reply

        return await eventually(probe, f"{status} from {target}")

    async def connect(self, request):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.service.port)
        writer.write(request)
        return reader, writer

    def metric(self, name, **labels):
        return sample_sum("".join(stream(self.context.metrics)), name, **labels)

    async def holds(self, count):
        await eventually(lambda: (self.metric("http_requests_in_flight") or 0) == count, f"{count} calls in the router")

    async def kill(self):
        """With no drain, and no last word to the executor."""
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)


class Site:
    def __init__(self, folder, stack, store, directory, capacity):
        self.state = None
        self.folder, self.stack, self.store, self.directory, self.capacity = folder, stack, store, directory, capacity
        self.numbers = itertools.count(1)
        self.routers = []

    def context(self, role, *, embedded=True, port=0, namespace=None):
        """With an install `namespace`, only the tenants that it names are served."""
        common = CommonSettings(all_namespaces=namespace is None, namespace=namespace or "fission")
        shared = common.namespace, self.store, MASTER, ArchivePlace()
        workers = NodeWorkers(self.directory, getattr(self.directory, "agents", {}), self.directory)
        return Context(
            settings=common,
            platform=StandalonePlatform(Home(self.folder), *shared, ("127.0.0.1", port), workers, self.state)
            if embedded
            else ClusterPlatform(*shared),
            store=self.store,
            keys=MASTER,
            roles=frozenset([role]),
            identity=f"{role}-{next(self.numbers)}",
        )

    async def start_router(self, context=None, *, wait=True, **settings):
        self.state = self.state or await self.stack.enter_async_context(SqliteState(self.folder / "invocations.db"))
        context = context or self.context("router")
        settings = RouterSettings(**{"port": 0, "internal_port": 0} | settings)
        connector = aiohttp.TCPConnector(limit=0)
        session = await self.stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        database = Database(
            InvocationSettings(), self.state, None, is_private=False
        )  # with no storage for large bodies
        router = RunningRouter(context, Router(context, self.directory, self.capacity, settings, database), session)
        self.stack.push_async_callback(router.kill)
        self.routers.append(router)
        return await router.ready() if wait else router

    async def seen(self, kind, raw):
        """Waits until every live router has that version of an object, or a later one."""
        metadata = raw["metadata"]

        def has_it(router):
            known = router.context.informer(kind).get(metadata["namespace"], metadata["name"])
            return known and int(known.metadata.resource_version) >= int(metadata["resourceVersion"])

        live = [router for router in self.routers if not router.task.done()]
        await eventually(lambda: all(map(has_it, live)), f"the routers to see {metadata['name']}")
        return raw

    async def route(self, path, function="hello", namespace="default", name=None, **more):
        name = name or f"route-{next(self.numbers)}"
        raw = HTTP_TRIGGER.manifest(namespace, name, spec=trigger_spec(path, function, **more))
        await self.seen(HTTP_TRIGGER, await self.store.create(HTTP_TRIGGER, raw))
        return namespace, name

    async def edit_route(self, key, **spec):
        await self.seen(HTTP_TRIGGER, await self.store.patch(HTTP_TRIGGER, *key, {"spec": spec}))

    async def condition(self, key, type_, status, reason):
        async def probe():
            trigger = HTTP_TRIGGER.parse(await self.store.get(HTTP_TRIGGER, *key))
            found = trigger.status.condition(type_)
            assert found and (found.status, found.reason) == (status, reason), trigger.status
            assert found.observed_generation == trigger.metadata.generation
            return found

        return await eventually(probe, f"{type_} {reason}")


class Directory(WorkerFeed):
    async def synced(self):
        return

    def publish(self, worker, **changes):
        self._publish(worker.key, replace(worker, **changes))


class ScriptedExecutor:
    """Keeps each report, and holds it as the real one does."""

    def __init__(self):
        self.demands, self.replies, self.is_away = [], 0, False
        self._supply, self._changed = EndpointSet(), asyncio.Event()

    def offer(self, *workers, **more):
        self._supply = EndpointSet(endpoints=tuple(worker.endpoint for worker in workers), **more)
        self._changed.set()
        self._changed = asyncio.Event()

    async def report(self, demand):
        self.demands.append(demand)
        if self.is_away:
            raise CapacityUnavailable("away")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HOLD_SECONDS):
                while demand.waiting and not self._supply.failure:
                    if {endpoint.worker for endpoint in self._supply.endpoints} - demand.known:
                        break
                    await self._changed.wait()
        self.replies += 1
        return self._supply

    async def hears(self, **expected):
        def probe():
            return self.demands and all(getattr(self.demands[-1], name) == value for name, value in expected.items())

        await eventually(probe, f"a demand with {expected}")


class ScriptedWorker:
    """`?hold=NAME` makes a call wait for `site.release(NAME)`. `?do=` picks another behaviour."""

    def __init__(self, site, name):
        self.site, self.name = site, name
        self.calls = self.open = self.most_open = self.port = 0

    async def listen(self):
        """Starts its sidecar, on the same port as before."""
        self.server = Sidecar(
            self.agent,
            RequestAuthenticator(self.name, mounted_keys(self.site.folder / self.name)),
            ready_when_loaded=False,
        ).server
        self.site.stack.callback(self.server.close)
        self.port = await self.server.listen("127.0.0.1", self.port)

    async def handle(self, request):
        self.calls += 1
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            return await getattr(self, request.query.get("do", "echo"))(request)
        finally:
            self.open -= 1

    async def _pause(self, request):
        if "hold" in request.query:
            await self.site.gate(request.query["hold"]).wait()

    async def echo(self, request):
        body = await request.read()
        await self._pause(request)
        seen = {"worker": self.name, "method": request.method, "target": request.raw_path, "body": body.decode()}
        seen["headers"] = [(name.decode(), value.decode()) for name, value in request.raw_headers]
        headers = [tuple(header.split(":", 1)) for header in request.query.getall("header", [])]
        return web.json_response(seen, status=int(request.query.get("status", 200)), headers=headers)

    async def stream(self, request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"data: first\n\n")
        await self._pause(request)
        await response.write(b"data: last\n\n")
        return response

    async def mirror(self, request):
        response = web.StreamResponse()
        await response.prepare(request)
        async for piece in request.content.iter_any():
            await response.write(piece)
        return response

    async def socket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for message in socket:
            await socket.send_str(message.data.upper())
        return socket

    async def die(self, request):
        request.transport.abort()
        return web.Response()


class ScriptedSite(Site):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._gates = {}

    def gate(self, name):
        return self._gates.setdefault(name, asyncio.Event())

    def release(self, name):
        self.gate(name).set()

    async def function(self, name="hello", namespace="default", serving="rev-1", **spec):
        raw = FUNCTION.manifest(namespace, name, spec=function_spec(namespace, name, **spec))
        raw = await self.seen(FUNCTION, await self.store.create(FUNCTION, raw))
        return await self.serve(serving, name, namespace, spec.get("style", "")) if serving else raw

    async def serve(self, revision, name="hello", namespace="default", style=""):
        change = {"status": {"servingRevision": f"{name}-{revision}", "servingStyle": style}}
        return await self.seen(FUNCTION, await self.store.patch(FUNCTION, namespace, name, change, status=True))

    async def worker(self, function="hello", namespace="default", revision="rev-1", *, listed=True, **terms):
        worker = ScriptedWorker(self, f"worker-{next(self.numbers)}")
        app = web.Application(client_max_size=0)
        app.router.add_route("*", "/{any:(?s:.*)}", worker.handle)
        upstream = await self.stack.enter_async_context(listening(app, "127.0.0.1", 0))
        folder = self.folder / worker.name
        worker.agent = self.stack.enter_context(running_agent(folder, worker.name, upstream_port=upstream))
        order = make_request(namespace=namespace, revision=f"{function}-{revision}", interface_version=0, **terms)
        await worker.agent.specialize(order)
        (folder / "key").write_bytes(MASTER.of("agent").scoped(namespace).current)
        await worker.listen()
        address = f"127.0.0.1:{worker.port}"
        worker.endpoint = WorkerAddress(
            worker=worker.name,
            address=address,
            revision=order["revision"],
            slots=order["slots"],
            once_only=order["once_only"],
        )
        worker.entry = Worker(
            namespace=namespace,
            name=worker.name,
            group="pool",
            version="1",
            owner_uid="",
            claimed=True,
            address=address,
            ready=True,
            revisions=frozenset([order["revision"]]),
        )
        if listed:
            self.directory.publish(worker.entry)
        return worker

    async def deploy(self, name="hello", namespace="default", slots=1, **spec):
        """A function with one warm worker."""
        await self.function(name, namespace, requestsPerPod=slots, **spec)
        return await self.worker(name, namespace, slots=slots, call_timeout=spec.get("functionTimeout", 60))


@contextlib.asynccontextmanager
async def scripted_site(folder, store=None):
    async with contextlib.AsyncExitStack() as stack:
        store_stack = await stack.enter_async_context(contextlib.AsyncExitStack())
        store = store or await store_stack.enter_async_context(SqliteStore(folder / "store.db"))
        site = ScriptedSite(folder, stack, store, Directory(), ScriptedExecutor())
        site.lose_store = store_stack.aclose
        yield site

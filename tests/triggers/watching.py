"""The watcher over a real store, with ConfigMaps for what a cluster has."""

import asyncio
import json
from contextlib import asynccontextmanager

from fissile.auth.keys import Keyring
from fissile.base.tasks import running
from fissile.client import manifests
from fissile.dispatch.dispatcher import DeliveryResult
from fissile.model.kinds import CONFIG_MAP, WATCH_TRIGGER
from fissile.node.cluster import ClusterPlatform
from fissile.services.context import Context
from fissile.services.watcher.service import WatchController
from fissile.settings import CommonSettings
from fissile.settings.storage import ArchivePlace
from tests.support.waiting import eventually


class World:
    """It is also the dispatcher: `failing` names objects whose calls fail, and the function `slow` waits for `go`."""

    def __init__(self, store, namespace="team", dispatcher=None):
        self.namespace, self.dispatcher, self.failure, self.failed = namespace, dispatcher or self, "undelivered", []
        self.store, self.seen, self.bodies, self.failing, self.go = store, [], {}, set(), asyncio.Event()
        self.called = set()

    async def call(self, _trigger, function, headers, body, fields):
        raw = json.loads(body)
        name = raw["metadata"]["name"]
        self.called.add(function)
        if function == "slow":
            await self.go.wait()
            return DeliveryResult("delivered")
        if name in self.failing:
            self.failed.append(name)
            return DeliveryResult(self.failure, "no luck")
        self.seen.append(f"{headers['X-Kubernetes-Event-Type']} {name}")
        self.bodies[name] = raw
        return DeliveryResult("delivered")

    def record_skip(self, _trigger, _skip):
        """The status has the same."""

    @asynccontextmanager
    async def watcher(self, *, drain=True):
        settings = CommonSettings(all_namespaces=True)
        keys = Keyring(b"k")
        platform = ClusterPlatform(settings.namespace, self.store, keys, ArchivePlace())
        context = Context(
            settings=settings, platform=platform, store=self.store, keys=keys, roles=frozenset(), identity="one"
        )
        watches = WatchController(context, self.dispatcher, {"POD": CONFIG_MAP})
        async with running({"context": context.run(), "watches": watches.run()}):
            yield
            if drain:
                self.go.set()
                context.stopping.set()
                await asyncio.gather(*(one() for one in context.drains))

    async def trigger(self, name="watch", function="fn", metadata=None, **spec):
        spec = {"namespace": self.namespace, "type": "pod", "functionref": manifests.function_ref(function), **spec}
        await self.store.create(WATCH_TRIGGER, WATCH_TRIGGER.manifest(self.namespace, name, metadata, spec=spec))

    async def add(self, *names, namespace=None, **labels):
        for name in names:
            await self.store.create(
                CONFIG_MAP, CONFIG_MAP.manifest(namespace or self.namespace, name, {"labels": labels})
            )

    async def change(self, name, value):
        await self.store.patch(CONFIG_MAP, self.namespace, name, {"data": {"value": value}})

    async def sees(self, *events):
        """Exactly those, since the last time."""
        await eventually(lambda: len(self.seen) >= len(events), f"{events}")
        assert sorted(self.seen) == sorted(events)
        self.seen.clear()

    async def status(self):
        return WATCH_TRIGGER.parse(await self.store.get(WATCH_TRIGGER, self.namespace, "watch")).status

    async def reports(self, type_, reason):
        async def holds():
            found = (await self.status()).condition(type_)
            return found and found.reason == reason

        await eventually(holds, reason)

"""The canary role: shifts a route's weights, as `steps` decides."""

import json
import math
import time
from typing import NoReturn

import aiohttp

from fissile.base.metrics import Metric, render
from fissile.control.queue import WorkQueue
from fissile.control.status import publish
from fissile.model.conditions import condition
from fissile.model.kinds import CANARY, HTTP_TRIGGER
from fissile.model.resources.canary import WEIGHTS_ANNOTATION, CanaryConfig, canary_error, canary_route_error
from fissile.model.resources.httptrigger import HTTPTrigger
from fissile.model.schema.fields import UNSUPPORTED_FIELD, Key
from fissile.model.schema.rules import ResourceError
from fissile.services.canary import routers, steps
from fissile.services.context import Context
from fissile.settings.triggers import CanarySettings
from fissile.store.base import find

_LABELS = ("canary_namespace", "canary_name", "status")
WEIGHT = Metric("fissile_canary_weight", "gauge", "The new function's share of a route, in percent.", _LABELS)


async def run(context: Context, settings: CanarySettings) -> NoReturn:
    async with aiohttp.ClientSession() as session:
        scrape = routers.in_pods(context, session) if context.platform.router_selector else routers.in_process(context)
        await context.informer(CANARY).synced()
        context.ready("canary")
        await context.all_ready.wait()  # the router may be in this process
        await context.as_leader("canary", lambda: CanaryController(context, scrape, settings).run())


class CanaryController:
    """Reconciles CanaryConfigs. It reads the store, as a stale cache could set an earlier step's weights."""

    def __init__(self, context: Context, scrape: routers.Scraper, settings: CanarySettings) -> None:
        self._context, self._store, self._scrape, self._poll = context, context.store, scrape, settings.poll_seconds
        self._canaries = context.informer(CANARY)
        self._queue: WorkQueue[Key] = WorkQueue("canaries", self._reconcile)

    async def run(self) -> NoReturn:
        unsubscribe = self._canaries.subscribe(self._on_canary)
        self._context.metrics.append(self._metrics)
        try:
            await self._queue.run()
        finally:
            self._context.metrics.remove(self._metrics)
            unsubscribe()

    def _on_canary(self, old: CanaryConfig | None, new: CanaryConfig | None) -> None:
        # Under traffic each pass writes the status, so that must not start the next.
        if new and not (old and _inputs(old) == _inputs(new)):
            self._queue.add(new.key)

    async def _reconcile(self, key: Key) -> float | None:
        if self._canaries.get(*key) is None:
            return None
        canary = CANARY.parse(await self._store.get(CANARY, *key))
        if canary.metadata.deletion_timestamp:
            return None
        if steps.is_over(canary):
            # The same conditions, for the present generation.
            await publish(self._store, CANARY, canary, canary.status.conditions)
            return None
        if error := canary_error(canary):
            await self._report_blocked(canary, *error)
            return None
        route = await find(self._store, HTTP_TRIGGER, key[0], canary.spec.trigger)
        if route and route.unsupported:
            await self._report_blocked(canary, UNSUPPORTED_FIELD, f"Its route does not serve: {route.unsupported}")
            return self._poll
        if route and steps.was_overruled(canary, route.spec):
            await self._report(canary, steps.abort(canary))
            return None
        if error := self._route_conflict(canary) or canary_route_error(canary, route.spec if route else None):
            await self._report_blocked(canary, *error)
            return self._poll
        assert route
        return await self._advance(canary, route)

    async def _advance(self, canary: CanaryConfig, route: HTTPTrigger) -> float | None:
        if not steps.has_begun(canary):
            await self._report(canary, steps.begin(canary, route.spec))
            return 0
        if weights := steps.weights_due(canary, route.spec):
            annotation = json.dumps({name: weight for name, weight in weights.items() if weight is not None})
            change = {
                "metadata": {
                    "resourceVersion": route.metadata.resource_version,
                    "annotations": {WEIGHTS_ANNOTATION: annotation},
                },
                "spec": {"functionref": {"functionweights": weights}},
            }
            await self._store.patch(HTTP_TRIGGER, *route.key, change)
        if canary.status.step.verdict:
            await self._report(canary, steps.conclude(canary))
            return None
        report = steps.observe(canary, route.spec, await self._scrape(), math.floor(time.time()))
        canary = await self._report(canary, report)
        if report.reason != "InProgress":
            return self._poll
        return min(self._poll, max(math.ceil(steps.ends_at(canary)) - time.time(), 0.01)) if report.step.since else 0

    def _route_conflict(self, canary: CanaryConfig) -> ResourceError | None:
        """Of the canaries for one route, the oldest goes first."""
        for other in self._canaries.all():
            shares_route = (other.key[0], other.spec.trigger) == (canary.key[0], canary.spec.trigger)
            if shares_route and _age(other) < _age(canary) and not steps.is_over(other) and not canary_error(other):
                message = f"CanaryConfig {other.key[1]!r} has this route. Wait, or delete it."
                return ResourceError("WaitingForRoute", message)
        return None

    async def _report_blocked(self, canary: CanaryConfig, reason: str, message: str) -> None:
        conditions = [condition(type_, False, reason, message) for type_ in ("Progressing", "Ready")]
        await publish(self._store, CANARY, canary, conditions, status="pending")

    async def _report(self, canary: CanaryConfig, report: steps.Report) -> CanaryConfig:
        fields = {"status": report.status, "release": canary.release, "step": report.step}
        written = await publish(self._store, CANARY, canary, report.conditions(), (), **fields)
        return CANARY.parse(written) if written else canary

    def _metrics(self) -> str:
        weights = {(*one.key, one.status.status or "pending"): one.status.step.weight for one in self._canaries.all()}
        return render({WEIGHT: weights})


def _inputs(canary: CanaryConfig) -> tuple[object, ...]:
    return canary.metadata.uid, canary.metadata.generation, canary.metadata.annotations


def _age(canary: CanaryConfig) -> tuple[str, str]:
    return canary.metadata.creation_timestamp, canary.metadata.name

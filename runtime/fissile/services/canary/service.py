"""The canary role: shifts a route's or an alias's weights, as `steps` decides."""

import json
import math
import time
from typing import NoReturn

import aiohttp

from fissile.base.metrics import Metric, render
from fissile.control.queue import WorkQueue
from fissile.control.status import publish
from fissile.model import releases
from fissile.model.conditions import condition
from fissile.model.kinds import CANARY, FUNCTION_ALIAS, HTTP_TRIGGER
from fissile.model.resources.alias import FunctionAlias
from fissile.model.resources.canary import (
    WEIGHTS_ANNOTATION,
    CanaryConfig,
    canary_alias_error,
    canary_error,
    canary_route_error,
)
from fissile.model.resources.httptrigger import HTTPTrigger, HTTPTriggerSpec
from fissile.model.schema.fields import UNSUPPORTED_FIELD, Key
from fissile.model.schema.rules import ResourceError
from fissile.services.canary import aliases, routers, steps
from fissile.services.context import Context
from fissile.settings.triggers import CanarySettings
from fissile.store.base import find

ALIAS_POLL_SECONDS = 0.25  # while an alias moves

_LABELS = ("canary_namespace", "canary_name", "status")
WEIGHT = Metric("fissile_canary_weight", "gauge", "The new function's share of the calls, in percent.", _LABELS)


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
        if canary.spec.alias:
            return await self._advance_alias(canary, await find(self._store, FUNCTION_ALIAS, key[0], canary.spec.alias))
        route = await find(self._store, HTTP_TRIGGER, key[0], canary.spec.trigger)
        if route and route.spec.function_ref.alias:
            return await self._advance_alias(canary, await self._alias_of(route))
        if route and route.unsupported:
            await self._report_blocked(canary, UNSUPPORTED_FIELD, f"Its route does not serve: {route.unsupported}")
            return self._poll
        if route and steps.was_overruled(canary, route.spec):
            await self._report(canary, steps.abort(canary, f"HTTPTrigger {canary.spec.trigger!r}"))
            return None
        if error := self._route_conflict(canary) or canary_route_error(canary, route.spec if route else None):
            await self._report_blocked(canary, *error)
            return self._poll
        assert route
        return await self._advance(canary, route)

    async def _advance(self, canary: CanaryConfig, route: HTTPTrigger) -> float | None:
        if not steps.has_begun(canary):
            await self._report(canary, steps.begin(canary, route.spec.function_ref.weights))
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
        return await self._observe(canary, route.spec)

    async def _alias_of(self, route: HTTPTrigger) -> FunctionAlias | None:
        reference = route.spec.function_ref
        found = map(FUNCTION_ALIAS.parse, (await self._store.list(FUNCTION_ALIAS, route.key[0])).items)
        return releases.aliases_of(one for one in found if one.spec.function_name == reference.name).get(
            reference.alias
        )

    async def _advance_alias(self, canary: CanaryConfig, alias: FunctionAlias | None) -> float | None:
        """Calls are counted, and a verdict is given, only once every router has the step's weights."""
        if alias and steps.has_begun(canary) and aliases.was_overruled(canary, alias):
            await self._report(canary, steps.abort(canary, f"alias {alias.alias!r}"))
            return None
        if error := self._route_conflict(canary) or canary_alias_error(canary, alias):
            await self._report_blocked(canary, *error)
            return self._poll
        assert alias
        if not steps.has_begun(canary):
            await self._report(canary, steps.begin(canary, alias.shares))
            return 0
        if change := aliases.change_due(canary, alias):
            await self._store.patch(FUNCTION_ALIAS, *alias.key, change)
            return ALIAS_POLL_SECONDS
        ready = alias.status.condition("Ready")
        if ready is None or ready.observed_generation != alias.metadata.generation or ready.status == "Unknown":
            return ALIAS_POLL_SECONDS
        if canary.status.step.verdict:
            await self._report(canary, steps.conclude(canary))
            return None
        if ready.status == "False":
            await self._report(canary, steps.give_up(ready.message.partition(" Calls stay with ")[0].rstrip(".")))
            return 0
        return await self._observe(canary, None)

    async def _observe(self, canary: CanaryConfig, route: HTTPTriggerSpec | None) -> float:
        report = steps.observe(canary, route, await self._scrape(), math.floor(time.time()))
        canary = await self._report(canary, report)
        if report.reason != "InProgress":
            return self._poll
        return min(self._poll, max(math.ceil(steps.ends_at(canary)) - time.time(), 0.01)) if report.step.since else 0

    def _route_conflict(self, canary: CanaryConfig) -> ResourceError | None:
        """Of the canaries for one route or alias, the oldest goes first."""
        for other in self._canaries.all():
            shares_route = _subject(other) == _subject(canary)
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


def _subject(canary: CanaryConfig) -> tuple[str, str, str]:
    return canary.key[0], canary.spec.trigger, canary.spec.alias


def _age(canary: CanaryConfig) -> tuple[str, str]:
    return canary.metadata.creation_timestamp, canary.metadata.name

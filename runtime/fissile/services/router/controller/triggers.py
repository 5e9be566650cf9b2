"""The HTTPTrigger controller, which the leading router runs: each trigger's conditions, claim and exposure."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from msgspec.structs import replace

from fissile.base.metrics import Metric, render
from fissile.base.tasks import Job, run_together
from fissile.control.queue import WorkQueue
from fissile.control.status import publish
from fissile.model.conditions import condition, timestamp
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER
from fissile.model.resources.guards import GUARDED
from fissile.model.resources.httptrigger import HTTPTrigger, method_names, route_error
from fissile.model.routes import ingress as rules
from fissile.model.routes.admission import CONFLICT, NOT_GRANTED
from fissile.model.routes.claims import claims_of
from fissile.model.routes.gateway import GATEWAY_READY, GatewayDefaults
from fissile.model.routes.ingress import INGRESS_READY, Grants
from fissile.model.schema.fields import Condition, Key
from fissile.model.schema.rules import ResourceError
from fissile.services.context import Context
from fissile.services.router.controller.http_routes import HttpRoutes
from fissile.services.router.controller.ingress import Ingresses
from fissile.services.router.routing.routes import Routes
from fissile.services.router.routing.table import RouteConflict

RETRY_SECONDS = 5
RECHECK_SECONDS = 30  # Gateways are not watched, and one that is deleted may leave its verdicts behind
# Stand for many triggers in the queue, so that a burst of changes costs one pass over them.
_CONFLICTING: Key = ("", "conflicting")
_ALL: Key = ("", "all")
_CONDITIONS = {"ingress": INGRESS_READY, "gateway": GATEWAY_READY}  # by provider
_NOT_HERE = {
    provider: condition(
        type_,
        False,
        "NotOnKubernetes",
        f"This node has no {provider.title()}. The route answers on the node's own port.",
    )
    for provider, type_ in _CONDITIONS.items()
}
EXPOSED = Metric(
    "fissile_router_exposed_routes",
    "gauge",
    "Routes that ask for an Ingress or a Gateway, by their condition's reason. Only the leading router has it.",
    ("provider", "reason"),
)


def describe_conflict(conflict: RouteConflict) -> ResourceError:
    methods = ", ".join(method_names([method.decode() for method in conflict.methods]))
    message = f"The older route {conflict.winner[1]} takes {methods} on this URL. Change or delete one of the two."
    return ResourceError(CONFLICT, message)


def describe_missing(functions: list[str], namespace: str) -> ResourceError:
    what = "alias or version" if ":" in functions[0] else "function"
    message = f"Namespace {namespace} has no {what} {', '.join(functions)}. Create it, or change the route."
    return ResourceError("FunctionNotFound", message)


def _condition(type_: str, error: ResourceError | None) -> Condition:
    return condition(type_, False, *error) if error else condition(type_, True, "RouteAdmitted")


class TriggerController:
    """Reconciles HTTPTriggers. Make one for each term as leader."""

    def __init__(
        self,
        context: Context,
        routes: Routes,
        ingress_class: str | None,
        gateways: GatewayDefaults,
        guard_condition: Callable[[Key], Condition | None] = lambda _key: None,
    ) -> None:
        self._context = context
        self._routes = routes
        self._triggers = context.informer(HTTP_TRIGGER)
        self._functions = context.informer(FUNCTION)
        self._queue: WorkQueue[Key] = WorkQueue("routes", self._reconcile)
        self._gateways, self._guard_condition = gateways, guard_condition
        self._providers: dict[str, Ingresses | HttpRoutes] = {}
        self._http_routes: HttpRoutes | None = None
        if context.platform.has_ingresses:
            store, tenants, on_change = context.store, context.tenants, self._queue.add
            self._http_routes = HttpRoutes(store, gateways, tenants, on_change)
            ingresses = Ingresses(store, context.settings.namespace, tenants, ingress_class, on_change)
            self._providers = {"ingress": ingresses, "gateway": self._http_routes}
        self._conflicting: set[Key] = set()

    async def run(self) -> NoReturn:
        await self._context.tenants.synced()  # or every grant would seem withdrawn
        jobs: dict[str, Job] = {"routes": self._queue.run()}
        if self._http_routes:
            jobs |= {"ingresses": self._providers["ingress"].informer.run(), "HTTPRoutes": self._http_routes.run()}
        self._context.metrics.append(self._metrics)
        self._routes.on_change = self._on_change
        unfollow = self._context.tenants.follow(lambda _served: self._queue.add(_ALL))  # at once, too
        try:
            await run_together(jobs)
        finally:
            unfollow()
            self._context.metrics.remove(self._metrics)
            self._routes.on_change = lambda _key: None

    def _on_change(self, key: Key) -> None:
        self._queue.add(key)
        if self._conflicting:
            self._queue.add_after(_CONFLICTING, 0.1)
        if entry := self._routes.table.get(key):
            for duplicate in self._routes.table.duplicates(entry):
                self._queue.add(duplicate.key)

    async def _reconcile(self, key: Key) -> float | None:
        if key in (_ALL, _CONFLICTING):
            for each in [trigger.key for trigger in self._triggers.all()] if key == _ALL else self._conflicting:
                self._queue.add(each)
            return None
        # What is missing from a cache that is still filling is not missing.
        if self._context.tenants.serves(key[0]) and not (
            self._triggers.covers(key[0]) and self._functions.covers(key[0])
        ):
            return 0.5
        trigger, entry = self._triggers.get(*key), self._routes.table.get(key)
        conflict = self._routes.table.conflict(entry) if entry else None
        (self._conflicting.add if conflict else self._conflicting.discard)(key)
        if trigger is None or trigger.metadata.deletion_timestamp:
            for provider in self._providers.values():
                await provider.remove(key)
            return None
        known, claims = self._routes.entries.get(key), self._claims(trigger)
        invalid = known.route.error if known else route_error(trigger.spec)
        excluded = self._exclusion(trigger)
        refused = invalid or excluded or (describe_conflict(conflict) if conflict else None)
        missing = describe_missing(entry.route.missing, key[0]) if entry and entry.route.missing else None
        exposure = await self._expose(trigger, is_valid=not invalid, excluded=excluded)
        unexposed = exposure if self._providers and exposure and exposure.status != "True" else None
        ready = _condition("Ready", refused or missing)
        guarded = self._guard_condition(key)
        for part in filter(None, (guarded, unexposed)):
            if ready.status == "True" and part.status != "True":
                ready = replace(part, type="Ready")  # Unknown, while an issuer or a Gateway has yet to answer
        is_on_gateway = exposure is not None and exposure.type == GATEWAY_READY
        url = await self._http_routes.url(trigger) if self._http_routes and is_on_gateway else ""
        conditions = [_condition("RouteAdmitted", refused), ready, *filter(None, [exposure, guarded])]
        store, stale = self._context.store, [*_CONDITIONS.values(), GUARDED]
        await publish(store, HTTP_TRIGGER, trigger, conditions, stale, gateway_url=url, **claims)
        return RETRY_SECONDS if unexposed else RECHECK_SECONDS if self._http_routes and is_on_gateway else None

    def _claims(self, trigger: HTTPTrigger) -> dict[str, Any]:
        key, admission = trigger.key, self._routes.admission
        claim, is_granted = admission.claims[key], partial(admission.policy.is_granted, key[0])
        urls, host = claims_of(trigger, claim.paths, timestamp())
        takes_all = admission.is_catch_all(claim) and is_granted(rules.EVERY_HOST)
        has_grant = any(map(is_granted, claim.claimed_hosts))
        return {
            "claim": replace(urls, refused=bool(admission.error(key)), granted=takes_all),
            "host_claim": replace(host, refused=bool(admission.host_error(key)), granted=has_grant),
        }

    def _exclusion(self, trigger: HTTPTrigger) -> ResourceError | None:
        key, admission = trigger.key, self._routes.admission
        error = admission.error(key)
        if error is None or error.reason != NOT_GRANTED:
            return error
        host = admission.claims[key].host
        lacking = Grants(hosts=frozenset([host if host and admission.host_error(key) else rules.EVERY_HOST]))
        if provider := rules.provider_of(trigger.spec):
            needs_of = self._gateways.needs_of if provider == "gateway" else rules.needs_of
            lacking |= needs_of(trigger.spec).beyond(self._context.tenants.grants(key[0]))
        setting = rules.grants_setting(key[0], is_tenant=not self._context.tenants.is_plain(key[0]))
        fix = rules.how_to_grant(lacking, setting, exposed_by="")
        return ResourceError(NOT_GRANTED, f"{error.message} To allow it, have the install {fix}")

    async def _expose(
        self, trigger: HTTPTrigger, *, is_valid: bool, excluded: ResourceError | None
    ) -> Condition | None:
        wanted = rules.provider_of(trigger.spec)
        if not self._providers:
            return _NOT_HERE.get(wanted)
        # Annotations on another namespace's URL could redirect its traffic before it gets here.
        provider = None if excluded and excluded.reason == CONFLICT else self._providers.get(wanted)
        taken = provider and self._routes.admission.ingress_error(trigger.key, *rules.exposed_hosts(trigger.spec))
        for each in self._providers.values():
            if each is not provider or taken:
                await each.remove(trigger.key)
        if taken:
            return condition(_CONDITIONS[wanted], False, *taken)
        if provider and is_valid:
            return await provider.ensure(trigger, is_admitted=not excluded)
        if provider:
            await provider.remove_if_revoked(trigger.key)
        return None

    def _metrics(self) -> str:
        counts = Counter(
            (provider, found.reason)
            for trigger in self._triggers.all()
            for provider, type_ in _CONDITIONS.items()
            if (found := trigger.status.condition(type_))
        )
        return render({EXPOSED: counts}) if counts else ""

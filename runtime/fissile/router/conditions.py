"""What the leading router does besides routing: each trigger's conditions, its claim and its Ingress."""

from typing import NoReturn

from fissile.control.informer import Key
from fissile.control.queue import WorkQueue
from fissile.control.status import publish
from fissile.control.tasks import Job, run_together
from fissile.model.conditions import condition, timestamp
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER
from fissile.model.resources.fields import Condition
from fissile.model.resources.httptrigger import HTTPTrigger
from fissile.model.routechecks import Problem, problem_with
from fissile.role.context import Context
from fissile.router.claims import claim_of
from fissile.router.ingress import INGRESS_READY, Ingresses
from fissile.router.routes import Route, Routes
from fissile.router.table import Age, Clash, Entry

RETRY_SECONDS = 5
# Stand for many triggers in the queue, so that a burst of changes costs one pass over them.
_CLASHING: Key = ("", "clashing")
_ALL: Key = ("", "all")
_NO_INGRESS_HERE = condition(
    INGRESS_READY, False, "NotOnKubernetes", "This node has no Ingress. The route answers on the node's own port."
)


def describe_clash(clash: Clash, namespace: str) -> Problem:
    if clash.winner[0] != namespace:
        message = f"An older route of namespace {clash.winner[0]} takes this URL. Choose another host or path."
    else:
        methods = b", ".join(sorted(clash.methods)).decode()
        message = f"The older route {clash.winner[1]} takes {methods} on this URL. Change or delete one of the two."
    return Problem("RouteConflict", message)


def describe_missing(functions: list[str], namespace: str) -> Problem:
    message = f"Namespace {namespace} has no function {', '.join(functions)}. Create it, or change the route."
    return Problem("FunctionNotFound", message)


def _verdict(type_: str, problem: Problem | None) -> Condition:
    return condition(type_, False, *problem) if problem else condition(type_, True, "RouteAdmitted")


class TriggerController:
    """Make one for each term as leader."""

    def __init__(self, context: Context, routes: Routes, ingress_class: str | None) -> None:
        self._context = context
        self._routes = routes
        self._triggers = context.informer(HTTP_TRIGGER)
        self._functions = context.informer(FUNCTION)
        self._queue: WorkQueue[Key] = WorkQueue("routes", self._reconcile)
        self._ingresses = None
        if not context.embedded:
            self._ingresses = Ingresses(
                context.store, context.settings.namespace, context.tenants, ingress_class, self._queue.add
            )
        self._clashing: set[Key] = set()
        self._ages: dict[Key, Age] = {}
        self._newest: Age = ("", 0)

    async def run(self) -> NoReturn:
        await self._context.tenants.synced()  # or every grant would seem withdrawn
        jobs: dict[str, Job] = {"routes": self._queue.run()}
        if self._ingresses:
            jobs["ingresses"] = self._ingresses.informer.run()
        self._routes.on_change = self._on_change
        unfollow = self._context.tenants.follow(lambda _served: self._queue.add(_ALL))  # at once, too
        try:
            await run_together(jobs)
        finally:
            unfollow()
            self._routes.on_change = lambda _key: None

    def _on_change(self, key: Key) -> None:
        self._queue.add(key)
        if self._clashing:
            self._queue.add_after(_CLASHING, 0.1)
        if entry := self._routes.table.get(key):
            for twin in self._routes.table.twins(entry):
                self._queue.add(twin.key)
            # A namespace that comes to be served may bring routes that are older than those already judged.
            if key not in self._ages and entry.age[0] < self._newest[0]:
                self._queue.add_after(_ALL, 1)

    async def _reconcile(self, key: Key) -> float | None:
        if key in (_ALL, _CLASHING):
            for each in [trigger.key for trigger in self._triggers.all()] if key == _ALL else self._clashing:
                self._queue.add(each)
            return None
        # What is missing from a cache that is still filling is not missing.
        if self._context.tenants.serves(key[0]) and not (
            self._triggers.covers(key[0]) and self._functions.covers(key[0])
        ):
            return 0.5
        trigger, entry = self._triggers.get(*key), self._routes.table.get(key)
        clash = self._note(key, entry)
        if trigger is None or trigger.metadata.deletion_timestamp:
            if self._ingresses:
                await self._ingresses.remove(key)
            return None
        invalid = entry.route.problem if entry else problem_with(trigger.spec)
        refused = invalid or (describe_clash(clash, key[0]) if clash else None)
        missing = describe_missing(entry.route.missing, key[0]) if entry and entry.route.missing else None
        ingress = await self._settle_ingress(
            trigger, is_valid=not invalid, is_foreign=bool(clash and clash.winner[0] != key[0])
        )
        unexposed = None
        if self._ingresses and ingress and ingress.status != "True":
            unexposed = Problem(ingress.reason, ingress.message)
        conditions = [_verdict("RouteAdmitted", refused), _verdict("Ready", refused or missing or unexposed)]
        # A trigger that leaves the table gives up its claim, or it could come back and oust a newer route.
        claim = claim_of(trigger, entry.address if entry else "none", timestamp())
        conditions += [ingress] if ingress else []
        await publish(self._context.store, HTTP_TRIGGER, trigger, conditions, [INGRESS_READY], claim=claim)
        return RETRY_SECONDS if unexposed else None

    def _note(self, key: Key, entry: Entry[Route] | None) -> Clash | None:
        clash = self._routes.table.clash(entry) if entry else None
        (self._clashing.add if clash else self._clashing.discard)(key)
        if entry:
            self._ages[key] = entry.age
            if entry.age[0][:1].isdigit():
                self._newest = max(self._newest, entry.age)
        else:
            self._ages.pop(key, None)
        return clash

    async def _settle_ingress(self, trigger: HTTPTrigger, *, is_valid: bool, is_foreign: bool) -> Condition | None:
        if self._ingresses is None:
            return _NO_INGRESS_HERE if trigger.spec.create_ingress else None
        # Annotations on another namespace's URL could redirect its traffic before it gets here.
        if not trigger.spec.create_ingress or is_foreign:
            await self._ingresses.remove(trigger.key)
            return None
        if is_valid:
            return await self._ingresses.ensure(trigger)
        await self._ingresses.remove_if_revoked(trigger.key)
        return None

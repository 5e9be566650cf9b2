"""Reconciles the Secret, Deployment and KEDA objects of each `mqtkind: keda` trigger."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from fissile.base.tasks import run_together
from fissile.control.informer import Informer
from fissile.kube.errors import Forbidden, Invalid, NotFound
from fissile.model.conditions import condition
from fissile.model.kinds import DEPLOYMENT, SCALED_OBJECT, Kind
from fissile.model.names import KEDA_FINALIZER, QUEUE_TRIGGER_UID
from fissile.model.resources.core import Generic
from fissile.model.resources.queuetrigger import MessageQueueTrigger
from fissile.model.schema.fields import Condition, Json, Key
from fissile.services.context import Context
from fissile.services.queues.activity import Tally
from fissile.services.queues.keda.manifests import KedaPlan, build_objects, object_names
from fissile.services.queues.keda.pods import ConsumerPods
from fissile.services.queues.keda.scalers import replicas_for, wakes_for_any_message
from fissile.services.queues.subscription import Subscription, TriggerError
from fissile.workers.pods.owned import OwnedObjects

# KEDA's conditions name no generation, so for this long after a write a complaint may be about what was there before.
STALE_STATUS_SECONDS = 15
# The operator restarts when a namespace is added, and then waits for its own lease to end.
OPERATOR_START_SECONDS = 60


def scaler_ready(scaler: Generic | None) -> Json:
    conditions: list[Json] = scaler.status.get("conditions", []) if scaler else []
    return next((one for one in conditions if one["type"] == "Ready"), {})


def finds_nothing(scaler: Generic | None) -> bool:
    """Whether KEDA follows the topic and finds it empty, which is all that is known of a trigger with no pods."""
    if not scaler or KEDA_FINALIZER not in scaler.metadata.finalizers:
        return False
    holds = {one["type"]: one.get("status") for one in scaler.status.get("conditions", [])}
    is_idle = (holds.get("Ready"), holds.get("Active")) == ("True", "False") and holds.get("Paused") != "True"
    first = scaler.spec["triggers"][0]
    return is_idle and wakes_for_any_message(first["type"], first["metadata"])


def readiness(subscription: Subscription, scaler: Generic | None, seconds_since_write: float) -> Condition:
    """A trigger's Ready condition, from KEDA's status of its ScaledObject."""
    # A status outlasts the operator's interest in a namespace. The finalizer does not.
    if scaler and KEDA_FINALIZER not in scaler.metadata.finalizers:
        advice = f"add {subscription.namespace} to keda.watchNamespaces, or see that KEDA's operator runs"
        if seconds_since_write > OPERATOR_START_SECONDS:
            return condition("Ready", False, "KedaNotWatching", f"nothing scales this trigger: {advice}")
        return condition("Ready", None, "WaitingForKeda", f"if this lasts, {advice}")
    ready = scaler_ready(scaler)
    if ready.get("status") == "True":
        return condition("Ready", True, "Scaling")
    detail = subscription.redacted(ready.get("message", ""))
    if ready.get("status") == "False" and seconds_since_write > STALE_STATUS_SECONDS:
        return condition("Ready", False, "ScalerFailed", f"KEDA says: {detail}")
    return condition("Ready", None, "WaitingForKeda", detail)


class KedaReconciler:
    def __init__(self, context: Context, enqueue: Callable[[Key], None]) -> None:
        self._store = store = context.store
        self._owned = {kind: OwnedObjects(store, kind, context.tenants, QUEUE_TRIGGER_UID) for kind in object_names("")}
        self._scalers = Informer(store, SCALED_OBJECT, context.tenants, {QUEUE_TRIGGER_UID: None})
        self._caches = [self._scalers, *(owned.cache for owned in self._owned.values())]
        self._written_at: dict[Key, float] = {}

        def enqueue_owners(old: Generic | None, new: Generic | None) -> None:
            for child in filter(None, (old, new)):
                for owner in child.metadata.owner_references:
                    enqueue((child.metadata.namespace, owner.name))

        for cache in self._caches:
            cache.subscribe(enqueue_owners)
        self._pods = ConsumerPods(store, context.tenants)
        self._caches.append(self._pods.cache)

    async def run(self) -> NoReturn:
        await run_together({f"consumers' cache {at}": cache.run() for at, cache in enumerate(self._caches)})

    async def ensure(self, plan: KedaPlan) -> Condition:
        """Returns the trigger's Ready condition. Raises TriggerError."""
        key, wanted = plan.trigger.key, build_objects(plan)
        namespace, names = key[0], object_names(key[1])
        for kind in wanted:
            await self._check_ownership(kind, namespace, names[kind])
        spec, fails = plan.trigger.spec, scaler_ready(self._scalers.get(*key)).get("status") == "False"

        def size(live: int | None) -> int:
            return replicas_for(spec.message_queue_type, live, spec.min_replica_count or 0, scaler_fails=fails)

        for kind, raw in wanted.items():
            try:
                if await self._owned[kind].ensure(raw, size if kind is DEPLOYMENT else None):
                    self._written_at[key] = time.monotonic()
            except (Invalid, Forbidden) as error:
                raise TriggerError("Refused", f"the cluster refuses its {kind.name}: {error}") from None
            except NotFound as error:
                return condition("Ready", None, "WaitingForKeda", f"its {kind.name} cannot be made yet: {error}")
        for kind in names.keys() - wanted.keys():
            await self._delete(kind, namespace, names[kind])
        deployment = self._owned[DEPLOYMENT].cache.get(*key)
        if deployment and (message := deployment.status.get("error")):
            return condition("Ready", False, "Refused", message)
        age = time.monotonic() - self._written_at.get(key, -math.inf)
        return readiness(plan.assignment.subscription, self._scalers.get(*key), age)

    async def sample(self, trigger: MessageQueueTrigger, tally: Tally) -> int | None:
        """Adds its pods' failures to `tally`, and returns its backlog."""
        backlog = await self._pods.sample(trigger, tally)
        return 0 if backlog is None and finds_nothing(self._scalers.get(*trigger.key)) else backlog

    async def remove(self, key: Key) -> None:
        self._written_at.pop(key, None)
        for kind, name in reversed(object_names(key[1]).items()):
            await self._delete(kind, key[0], name)

    async def _delete(self, kind: Kind[Any], namespace: str, name: str) -> None:
        found = self._owned[kind].cache.get(namespace, name)
        if found and not found.metadata.deletion_timestamp:
            await self._owned[kind].delete(namespace, name)

    async def _check_ownership(self, kind: Kind[Any], namespace: str, name: str) -> None:
        """The objects bear the trigger's name, which an application may have used too."""
        if self._owned[kind].cache.get(namespace, name) is None:
            with suppress(NotFound):
                found = await self._store.get(kind, namespace, name)
                if QUEUE_TRIGGER_UID not in found["metadata"].get("labels", {}):
                    advice = "give the trigger another name, or delete that"
                    raise TriggerError("NameTaken", f"{kind.name} {name} exists and is not this trigger's: {advice}")

"""The `mqtrigger` role: gives each trigger its consumer, in this process or in pods that KEDA scales, never both."""

import asyncio
import base64
import logging
import math
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from msgspec.structs import replace

from fissile.base.tasks import Background, Job, run_together
from fissile.control.queue import WorkQueue
from fissile.control.status import publish
from fissile.dispatch.client import RouterClient, function_keys
from fissile.model.conditions import condition
from fissile.model.kinds import QUEUE_TRIGGER, SECRET
from fissile.model.pods import safety
from fissile.model.resources.queue_parameters import exposed_credentials
from fissile.model.resources.queuetrigger import MessageQueueTrigger, QueueActivity, Start
from fissile.model.resources.revision import SERVICE_ACCOUNT_ANNOTATION
from fissile.model.schema.fields import UNSUPPORTED_FIELD, Condition, Key
from fissile.model.validation import admission_violations
from fissile.services.context import Context
from fissile.services.queues.activity import SAMPLE_SECONDS, Tally, backlog_of
from fissile.services.queues.addresses import TenantAddresses
from fissile.services.queues.brokers.base import check_peer
from fissile.services.queues.consumer import Consumer
from fissile.services.queues.health import DELIVERING, conditions_to_write, render_metrics
from fissile.services.queues.subscription import InvalidSpec, Subscription, TriggerError, start_of, subscription_of
from fissile.settings.triggers import QueueSettings
from fissile.settings.workers import WorkerSettings
from fissile.store.base import find

if TYPE_CHECKING:
    from fissile.services.queues.keda.reconciler import KedaReconciler

log = logging.getLogger(__name__)

ROLE = "mqtrigger"
CREDENTIALS_PRIVATE = "CredentialsPrivate"
RESYNC_SECONDS = 10  # Secrets are read again, not watched: a watch would bring every one of them here
_HERE = ""  # the source of the reports of a consumer in this process


@dataclass
class _TriggerState:
    """What the leader remembers of one trigger between reconciles. The times are monotonic."""

    uid: str
    start: Start  # it reaches the status with the next write
    activity: QueueActivity  # so does this, which changes only with a sample
    tally: Tally
    unknown_since: float | None = None
    written_at: float = -math.inf


async def run(context: Context, settings: QueueSettings, pods: WorkerSettings) -> NoReturn:
    await QueueController(context, settings, pods).run()


class QueueController:
    """Reconciles MessageQueueTriggers."""

    def __init__(self, context: Context, settings: QueueSettings, pods: WorkerSettings) -> None:
        self._context, self._settings, self._pods = context, settings, pods
        self._triggers = context.informer(QUEUE_TRIGGER)
        self._queue: WorkQueue[Key] = WorkQueue("queue triggers", self._reconcile, concurrency=16)
        # Apart, so that a slow broker or pod holds up no edit.
        self._samples: WorkQueue[Key] = WorkQueue("queue activity", self._sample, concurrency=64)
        self._client = RouterClient(context.platform.router_url, lambda: context.local_router)
        self._tasks = Background()
        self._consumers: dict[Key, tuple[Consumer, asyncio.Task[object]]] = {}
        self._states: dict[Key, _TriggerState] = {}
        self._keda: KedaReconciler | None = None
        self._addresses: TenantAddresses | None = None

    async def run(self) -> NoReturn:
        context = self._context
        context.drains.append(self._drain)
        context.metrics.append(lambda: render_metrics([consumer.health for consumer, _ in self._consumers.values()]))
        await self._triggers.synced()
        context.ready(ROLE)
        async with self._client:
            await context.as_leader(ROLE, self._lead)

    async def _lead(self) -> NoReturn:
        jobs: dict[str, Job] = {"consumers": self._tasks.run(), "triggers": self._queue.run()}
        jobs["activity"] = self._samples.run()
        if self._settings.keda and self._context.platform.has_workloads:
            from fissile.services.queues.keda.reconciler import KedaReconciler

            self._keda = KedaReconciler(self._context, self._queue.add)
            jobs["scaled"] = self._keda.run()
        unsubscribe = self._triggers.subscribe_keys(self._queue.add)
        unfollow = self._context.tenants.follow(self._on_tenants)
        try:
            await run_together(jobs)
        finally:
            unfollow()
            unsubscribe()
            self._consumers.clear()
            self._states.clear()
            self._addresses = None

    def _on_tenants(self, _namespaces: object) -> None:
        """A service account may have been added, removed or annotated."""
        for trigger in self._triggers.all():
            if SERVICE_ACCOUNT_ANNOTATION in trigger.metadata.annotations:
                self._queue.add(trigger.key)

    async def _drain(self) -> None:
        await asyncio.gather(*map(self._stop, list(self._consumers)))

    async def _reconcile(self, key: Key) -> float | None:
        trigger = self._triggers.get(*key)
        if trigger is None or trigger.metadata.deletion_timestamp:
            self._states.pop(key, None)
            await self._stop(key)
            # A namespace that is no longer served keeps its objects, as we have no permissions there.
            if self._keda and self._triggers.covers(key[0]):
                await self._keda.remove(key)
            return None
        if key not in self._states or self._states[key].uid != trigger.metadata.uid:
            await self._stop(key)  # a namesake's consumer, whose failures are not this trigger's
            status = trigger.status
            self._states[key] = _TriggerState(
                trigger.metadata.uid, status.start, status.activity, Tally(status.activity)
            )
            self._samples.add_after(key, SAMPLE_SECONDS)
        state = self._states[key]
        try:
            conditions = await self._serve(trigger, state)
        except TriggerError as error:
            await self._stop(key)
            if self._keda and error.reason != "Refused":
                await self._keda.remove(key)
            conditions = [condition("Ready", False, error.reason, str(error))]
        return await self._report(trigger, state, conditions)

    async def _sample(self, key: Key) -> float | None:
        trigger, state = self._triggers.get(*key), self._states.get(key)
        if not (trigger and state):
            return None
        backlog = None
        if running := self._consumers.get(key):
            report = await running[0].report(with_backlog=True)
            if self._consumers.get(key) is running:  # or `_stop` has counted it
                state.tally.add(_HERE, report)
                backlog = backlog_of([report])
        elif self._keda and trigger.metadata.uid == state.uid:
            backlog = await self._keda.sample(trigger, state.tally)
        if (activity := state.tally.activity(backlog)) != state.activity:
            state.activity = activity
            self._queue.add(key)
        return SAMPLE_SECONDS

    async def _report(self, trigger: MessageQueueTrigger, state: _TriggerState, conditions: list[Condition]) -> float:
        """Returns the seconds until the next reconcile."""
        now, is_unknown = time.monotonic(), any(one.status == "Unknown" for one in conditions)
        state.unknown_since = (state.unknown_since or now) if is_unknown else None
        if exposed := "; ".join(map(str, exposed_credentials(trigger.spec.metadata))):
            conditions = [*conditions, condition(CREDENTIALS_PRIVATE, False, "CredentialInMetadata", exposed)]
        due = conditions_to_write(trigger, conditions, now - (state.unknown_since or now), now - state.written_at)
        if due is None:
            return 1
        drop = DELIVERING, CREDENTIALS_PRIVATE
        called = trigger.spec.function_ref
        target = called.target if called and (called.alias or called.version) else ""
        fields = {"start": state.start, "target": target, "activity": state.activity}
        if await publish(self._context.store, QUEUE_TRIGGER, trigger, due, drop, **fields):
            state.written_at = now
            if exposed and not trigger.status.condition(CREDENTIALS_PRIVATE):
                log.warning("a credential is exposed", extra={"trigger": "/".join(trigger.key), "detail": exposed})
        return RESYNC_SECONDS

    async def _serve(self, trigger: MessageQueueTrigger, state: _TriggerState) -> list[Condition]:
        if trigger.metadata.namespace == self._context.platform.reserved_namespace:
            raise InvalidSpec("the platform's own namespace runs no triggers: use another")
        if trigger.unsupported:
            raise TriggerError(UNSUPPORTED_FIELD, trigger.unsupported)
        # To stop the consumer would not hide a credential that is stored already.
        exposed = set(exposed_credentials(trigger.spec.metadata))
        if violations := [one for one in admission_violations(QUEUE_TRIGGER, trigger) if one not in exposed]:
            raise InvalidSpec("; ".join(map(str, violations)))
        subscription = subscription_of(trigger, await self._secret_of(trigger), _shared_kafka(self._settings))
        state.start = start_of(trigger, subscription, state.start, int(time.time()))
        subscription = replace(subscription, since=state.start.time)
        if trigger.spec.mqtkind == "keda" and self._context.platform.has_workloads:
            await self._stop(trigger.key)
            return [await self._scale(trigger, subscription)]
        if self._keda:
            await self._keda.remove(trigger.key)
        return await self._consume(trigger.key, subscription)

    async def _scale(self, trigger: MessageQueueTrigger, subscription: Subscription) -> Condition:
        from fissile.services.queues.keda.manifests import KedaPlan
        from fissile.services.queues.pod import Assignment

        if self._keda is None:
            raise TriggerError("KedaMissing", "this install has no KEDA: set its keda.mode to install or existing")
        assignment = Assignment(
            subscription=subscription,
            router_url=self._client.url,
            key=function_keys(self._context.keys, subscription.namespace, subscription.function).current,
            drain_seconds=self._settings.drain_seconds,
            linger_seconds=SAMPLE_SECONDS + 5,
        )
        tenants, account = self._context.tenants, trigger.metadata.annotations.get(SERVICE_ACCOUNT_ANNOTATION, "")
        accounts = tenants.service_accounts(subscription.namespace)
        identity = tenants.identity(subscription.namespace, account)
        return await self._keda.ensure(KedaPlan(trigger, assignment, accounts, self._settings, self._pods, identity))

    async def _consume(self, key: Key, subscription: Subscription) -> list[Condition]:
        if key in self._consumers and self._consumers[key][0].subscription != subscription:
            await self._stop(key)
        if self._context.stopping.is_set():
            return [condition("Ready", None, "Stopping")]
        if key not in self._consumers:
            keys = function_keys(self._context.keys, subscription.namespace, subscription.function)
            drain_seconds = self._settings.drain_seconds
            consumer = Consumer(subscription, self._client, keys, drain_seconds, lambda: self._queue.add(key))
            self._consumers[key] = consumer, self._tasks.spawn(f"consumer {key[0]}/{key[1]}", self._run(consumer))
        return self._consumers[key][0].health.conditions()

    async def _run(self, consumer: Consumer) -> None:
        context, subscription = self._context, consumer.subscription
        # The install's own brokers are for everyone, wherever they run.
        is_shared = subscription.get("bootstrapServers") == ",".join(self._settings.kafka_brokers)
        if context.platform.isolates_namespaces and not is_shared:
            if self._addresses is None:  # few installs need it, and it watches every pod
                self._addresses = TenantAddresses(context.store, context.tenants)
                self._tasks.spawn("addresses", self._addresses.run())
            check_peer.set(partial(self._addresses.check, subscription.namespace))
        await consumer.run()

    async def _stop(self, key: Key) -> None:
        if running := self._consumers.get(key):
            running[0].stop()
            await asyncio.wait([running[1]])
            self._consumers.pop(key, None)
            if state := self._states.get(key):
                state.tally.add(_HERE, running[0].health.report())

    async def _secret_of(self, trigger: MessageQueueTrigger) -> dict[str, str]:
        if not (name := trigger.spec.secret):
            return {}
        if not (secret := await find(self._context.store, SECRET, trigger.metadata.namespace, name)):
            raise TriggerError("SecretMissing", f"there is no Secret {name} in this namespace: create it")
        if errors := safety.secret_errors(name, secret.type):
            raise InvalidSpec(errors[0])
        return {key: base64.b64decode(value).decode(errors="replace") for key, value in secret.data.items()}


def _shared_kafka(settings: QueueSettings) -> dict[str, str]:
    files = Path(settings.kafka_secret_dir).glob("[!.]*") if settings.kafka_secret_dir else ()
    credentials = {file.name: file.read_text(errors="replace") for file in files if file.is_file()}
    return {"bootstrapServers": ",".join(settings.kafka_brokers)} | credentials

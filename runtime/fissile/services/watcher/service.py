"""The kubewatcher role: runs a TriggerWatch for each trigger, and saves its checkpoint in the status."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import msgspec

from fissile.base.aio import move_on_after
from fissile.base.metrics import Metric, render
from fissile.base.tasks import Background, run_together
from fissile.control.queue import WorkQueue
from fissile.control.status import publish
from fissile.dispatch import recording
from fissile.dispatch.client import RouterClient, trigger_fields
from fissile.dispatch.dispatcher import DeliveryResult
from fissile.dispatch.recording import RecordingDispatcher, Skip
from fissile.kube.errors import ApiError, Conflict
from fissile.model import kinds
from fissile.model.conditions import timestamp
from fissile.model.kinds import WATCH_TRIGGER, Kind
from fissile.model.resources.core import Generic
from fissile.model.resources.delivery import (
    MODE_ANNOTATION,
    RETRIES_ANNOTATION,
    Skipped,
    delivery_error,
    is_async,
    max_retries,
    target_error,
)
from fissile.model.resources.watchtrigger import KubernetesWatchTrigger
from fissile.model.schema.fields import Key
from fissile.model.schema.rules import ResourceError, summary
from fissile.model.validation import admission_violations
from fissile.services.context import Context
from fissile.services.watcher.checkpoint import Checkpoint
from fissile.services.watcher.watch import TriggerWatch, retry_policy, subscribed
from fissile.store.base import Event

WATCHED: Mapping[str, Kind[Any]] = {
    "POD": kinds.POD,
    "SERVICE": kinds.SERVICE,
    "REPLICATIONCONTROLLER": Kind("v1", "ReplicationController", "replicationcontrollers", Generic),
    "JOB": Kind("batch/v1", "Job", "jobs", Generic),
}
_NO_CLUSTER = ResourceError("NeedsKubernetes", "The embedded node has no Kubernetes objects to watch. Use a cluster.")

METRICS = recording.dispatch_metrics("kubewatcher")
RETRYING = Metric(
    "fissile_kubewatcher_retrying", "gauge", "Objects whose event waits for a retry.", recording.TRIGGER_LABELS
)


async def run(context: Context) -> NoReturn:
    triggers = context.informer(WATCH_TRIGGER)
    async with RouterClient(context.platform.router_url) as client:
        dispatcher = RecordingDispatcher("kubewatcher", client, context.keys)
        triggers.subscribe(dispatcher.forget_deleted)
        context.metrics.append(dispatcher.metrics)
        await triggers.synced()
        context.ready("kubewatcher")
        await context.all_ready.wait()  # the router may be in this process
        await context.as_leader("kubewatcher", lambda: WatchController(context, dispatcher).run())


@dataclass
class _RunningWatch:
    trigger: KubernetesWatchTrigger
    watch: TriggerWatch
    task: asyncio.Task[object]
    skipped: Skipped


class WatchController:
    """Reconciles KubernetesWatchTriggers. There is a new one for each term as leader."""

    def __init__(
        self, context: Context, dispatcher: RecordingDispatcher, watched: Mapping[str, Kind[Any]] = WATCHED
    ) -> None:
        self._context, self._dispatcher, self._watched = context, dispatcher, watched
        self._triggers = context.informer(WATCH_TRIGGER)
        self._queue: WorkQueue[Key] = WorkQueue("watches", self._reconcile)
        self._tasks = Background()
        self._running: dict[Key, _RunningWatch] = {}

    async def run(self) -> NoReturn:
        unsubscribe = self._triggers.subscribe(self._on_trigger)
        self._context.drains.append(self._drain)
        self._context.metrics.append(self._metrics)
        try:
            await run_together({"watches": self._queue.run(), "trigger watches": self._tasks.run()})
        finally:
            self._context.drains.remove(self._drain)
            self._context.metrics.remove(self._metrics)
            unsubscribe()

    def _on_trigger(self, old: KubernetesWatchTrigger | None, new: KubernetesWatchTrigger | None) -> None:
        if (trigger := new or old) and not (old and new and _version(old) == _version(new)):
            self._queue.add(trigger.key)

    async def _reconcile(self, key: Key) -> None:
        if self._context.stopping.is_set():
            return
        trigger, former = self._triggers.get(*key), self._running.get(key)
        if trigger and trigger.metadata.deletion_timestamp:
            trigger = None
        if former and (not trigger or _version(trigger) != _version(former.trigger) or former.task.done()):
            former.task.cancel()
            await asyncio.wait([former.task])
            if trigger and trigger.metadata.uid == former.trigger.metadata.uid:
                await self._save(former, with_conditions=False)
            del self._running[key]
        if trigger is None:
            return
        if key in self._running:
            await self._save(self._running[key])
        else:
            await self._start(await self._read(key))

    async def _start(self, trigger: KubernetesWatchTrigger) -> None:
        if error := self._validate(trigger):
            await publish(self._context.store, WATCH_TRIGGER, trigger, subscribed(False, *error))
            return
        key, kind, selector = trigger.key, self._watched[trigger.spec.type.upper()], trigger.spec.label_selector
        checkpoint = Checkpoint.unpack(trigger.status.checkpoint, kind.name, selector)

        def save_soon() -> None:
            # Each save stores the whole checkpoint, so a large one is saved less often.
            self._queue.add_after(key, 0.5 + len(checkpoint.objects) / 500)

        def count(skip: Skip) -> None:
            running.skipped = recording.with_skips(running.skipped, [skip], timestamp())
            self._dispatcher.record_skip(key, skip)

        deliver, policy = partial(self._deliver, trigger, kind), retry_policy(max_retries(trigger.metadata))
        store = self._context.store
        watch = TriggerWatch(store, kind, key[0], selector, checkpoint, deliver, save_soon, count, policy)
        task = self._tasks.spawn(f"watch {trigger.metadata.name}", watch.run())
        task.add_done_callback(lambda _: self._queue.add_after(key, 5))  # one that has failed starts again
        self._running[key] = running = _RunningWatch(trigger, watch, task, trigger.status.skipped)

    def _validate(self, trigger: KubernetesWatchTrigger) -> ResourceError | None:
        if error := delivery_error(trigger):
            return error
        if violations := admission_violations(WATCH_TRIGGER, trigger):
            return ResourceError("WatchStartFailed", summary(WATCH_TRIGGER.name, trigger.metadata.name, violations))
        return target_error(trigger.spec.function_ref) if self._context.platform.has_workloads else _NO_CLUSTER

    async def _deliver(self, trigger: KubernetesWatchTrigger, kind: Kind[Any], event: Event) -> DeliveryResult:
        headers = {
            "Content-Type": "application/json",
            "X-Kubernetes-Event-Type": event.type,
            "X-Kubernetes-Object-Type": kind.name,
        }
        body = msgspec.json.format(msgspec.json.encode(event.object), indent=4)
        fields = trigger_fields(f"watch/{trigger.metadata.name}", is_async=is_async(trigger.metadata))
        return await self._dispatcher.call(trigger.key, trigger.spec.function_ref.target, headers, body, fields=fields)

    async def _read(self, key: Key) -> KubernetesWatchTrigger:
        """The cache may not have the last checkpoint yet."""
        return WATCH_TRIGGER.parse(await self._context.store.get(WATCH_TRIGGER, *key))

    async def _save(self, running: _RunningWatch, *, with_conditions: bool = True) -> None:
        live, watch = await self._read(running.trigger.key), running.watch
        if live.metadata.uid == running.trigger.metadata.uid:
            is_current = with_conditions and _version(live) == _version(running.trigger)
            conditions = watch.conditions() if is_current else []
            checkpoint, skipped = watch.checkpoint.pack(), running.skipped
            await publish(self._context.store, WATCH_TRIGGER, live, conditions, checkpoint=checkpoint, skipped=skipped)

    async def _drain(self) -> None:
        await asyncio.gather(*map(self._finish, list(self._running.values())))

    async def _finish(self, running: _RunningWatch) -> None:
        async with move_on_after(recording.DRAIN_SECONDS):
            await running.watch.call_lock.acquire()
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(5):
                try:
                    await self._save(running)
                except Conflict:  # with the last of the usual saves
                    await self._save(running)

    def _metrics(self) -> str:
        return render({RETRYING: {key: len(running.watch.pending) for key, running in self._running.items()}})


def _version(trigger: KubernetesWatchTrigger) -> tuple[object, ...]:
    metadata = trigger.metadata
    options = map(metadata.annotations.get, (RETRIES_ANNOTATION, MODE_ANNOTATION))
    return metadata.uid, metadata.generation, metadata.deletion_timestamp, *options

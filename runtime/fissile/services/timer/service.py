"""The timer role: calls functions on cron schedules. Each attempt is claimed in the status before it is made."""

import asyncio
import secrets
import time
from dataclasses import dataclass
from typing import NoReturn

from fissile.base.aio import move_on_after
from fissile.base.tasks import Background, run_together
from fissile.control.queue import WorkQueue
from fissile.control.status import publish
from fissile.dispatch.client import RouterClient, trigger_fields
from fissile.dispatch.dispatcher import DeliveryResult
from fissile.dispatch.recording import DRAIN_SECONDS, RecordingDispatcher, dispatch_metrics, with_skips
from fissile.model.conditions import condition, timestamp
from fissile.model.invoking import run_name
from fissile.model.kinds import TIME_TRIGGER
from fissile.model.resources.delivery import delivery_error, is_async, max_retries
from fissile.model.resources.timetrigger import Tick, TimeTrigger, tick_headers, timer_error
from fissile.model.schema.fields import Key
from fissile.services.context import Context
from fissile.services.timer import ticks
from fissile.settings.triggers import TimerSettings

# The loop's clock stands still while a machine sleeps, and the wall clock may be set.
_LONGEST_SLEEP_SECONDS = 30
_CONDITIONS = ("Scheduled", "Ready")

METRICS = dispatch_metrics("timer")


async def run(context: Context, settings: TimerSettings) -> NoReturn:
    triggers = context.informer(TIME_TRIGGER)
    async with RouterClient(context.platform.router_url) as client:
        dispatcher = RecordingDispatcher("timer", client, context.keys)
        triggers.subscribe(dispatcher.forget_deleted)
        context.metrics.append(dispatcher.metrics)
        await triggers.synced()
        context.ready("timer")
        await context.all_ready.wait()  # the router may be in this process
        await context.as_leader("timer", lambda: TimerController(context, dispatcher, settings).run())


@dataclass
class _Attempt:
    tick: Tick
    result: DeliveryResult | None = None
    is_recorded: bool = False


class TimerController:
    """Reconciles TimeTriggers and fires their ticks. There is a new one for each term as leader."""

    def __init__(self, context: Context, dispatcher: RecordingDispatcher, settings: TimerSettings) -> None:
        self._context, self._dispatcher, self._settings = context, dispatcher, settings
        self._leader = f"{context.identity}/{secrets.token_hex(4)}"
        self._triggers = context.informer(TIME_TRIGGER)
        self._queue: WorkQueue[Key] = WorkQueue("timers", self._reconcile, concurrency=16)
        self._calls = Background()
        self._attempts: dict[str, _Attempt] = {}  # the latest, by the trigger's uid
        self._reconciling = 0

    async def run(self) -> NoReturn:
        unsubscribe = self._triggers.subscribe(self._on_trigger)
        self._context.drains.append(self._drain)
        try:
            await run_together({"timers": self._queue.run(), "timers' calls": self._calls.run()})
        finally:
            self._context.drains.remove(self._drain)
            unsubscribe()

    def _on_trigger(self, old: TimeTrigger | None, new: TimeTrigger | None) -> None:
        if old and (not new or new.metadata.uid != old.metadata.uid):
            self._attempts.pop(old.metadata.uid, None)
        if new:
            self._queue.add(new.key)

    async def _reconcile(self, key: Key) -> float | None:
        trigger = self._triggers.get(*key)
        if trigger is None or trigger.metadata.deletion_timestamp:
            return None
        if error := delivery_error(trigger) or timer_error(trigger.spec):
            conditions = [condition(type_, False, *error) for type_ in _CONDITIONS]
            await publish(self._context.store, TIME_TRIGGER, trigger, conditions, cron="", since=0)
            return None
        self._reconciling += 1
        try:
            return await self._advance(trigger)
        finally:
            self._reconciling -= 1

    async def _advance(self, trigger: TimeTrigger) -> float | None:
        self._call_if_claimed(trigger)  # a write may have landed though its response was lost
        attempt, cron = self._attempts.get(trigger.metadata.uid), trigger.spec.cron
        result = attempt.result if attempt and attempt.tick == trigger.status.last_tick else None
        now, retries, stopping = int(time.time()), max_retries(trigger.metadata), self._context.stopping.is_set()
        plan = ticks.plan(
            cron, trigger.status, result, now, self._leader, self._settings, retries=retries, stopping=stopping
        )
        conditions = [condition(type_, True, "CronRegistered") for type_ in _CONDITIONS]
        conditions += [plan.delivered] if plan.delivered else []
        written = await publish(
            self._context.store,
            TIME_TRIGGER,
            trigger,
            conditions,
            cron=cron,
            since=plan.since,
            last_tick=plan.tick,
            skipped=with_skips(trigger.status.skipped, plan.skips, timestamp(now)),
        )
        for skip in plan.skips:
            self._dispatcher.record_skip(trigger.key, skip)
            function, run = trigger.spec.function_ref.name, run_name(now, secrets.token_hex(4))
            self._calls.spawn("report a skip", self._dispatcher.put_in_history(trigger.key, function, run, skip))
        if attempt and result:
            attempt.is_recorded = True
        if written:
            self._call_if_claimed(TIME_TRIGGER.parse(written))
        return None if plan.wake_at is None else min(max(plan.wake_at - time.time(), 0.005), _LONGEST_SLEEP_SECONDS)

    def _call_if_claimed(self, trigger: TimeTrigger) -> None:
        tick, known = trigger.status.last_tick, self._attempts.get(trigger.metadata.uid)
        is_new = known is None or (tick.time, tick.attempts) > (known.tick.time, known.tick.attempts)
        if tick.state == "Calling" and tick.caller == self._leader and is_new:
            self._attempts[trigger.metadata.uid] = attempt = _Attempt(tick)
            self._calls.spawn(f"timer {trigger.metadata.name}", self._call(trigger, attempt))

    async def _call(self, trigger: TimeTrigger, attempt: _Attempt) -> None:
        spec, name, due, is_stored = trigger.spec, trigger.metadata.name, attempt.tick.time, is_async(trigger.metadata)
        fields = trigger_fields(f"timer/{name}", is_async=is_stored, run=run_name(due))
        result = DeliveryResult("failed", "The call could not be made; see the timer's log.")
        try:
            result = await self._dispatcher.call(
                trigger.key,
                spec.function_ref.target,
                tick_headers(name, due),
                method=spec.method.upper() or "POST",
                subpath=spec.subpath,
                fields=fields,
            )
            if is_stored and result.outcome == "interrupted":  # its dedup key makes another attempt safe
                result = result._replace(outcome="undelivered")
        finally:
            attempt.result = result
            self._queue.add(trigger.key)

    async def _drain(self) -> None:
        async with move_on_after(DRAIN_SECONDS):
            while self._reconciling or not all(attempt.is_recorded for attempt in self._attempts.values()):
                await asyncio.sleep(0.05)

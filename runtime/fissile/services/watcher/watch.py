"""One trigger's Kubernetes watch and the delivery of its events, for as long as its spec stays the same.

- The checkpoint moves only after the function has responded, so whatever is cut short is delivered again.
- One call is open at a time, and the watch is not read meanwhile: the API server is the queue.
- An event that did not reach the function stays pending, and is retried until it does. Later events of its object
  merge into it, and other objects go on, until MAX_PENDING wait.
- An event on which the function fails is tried `retries` more times, and then counted as skipped.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

from fissile.base.aio import Signal
from fissile.base.retries import backoff
from fissile.base.tasks import run_together
from fissile.dispatch.dispatcher import FORGIVEN_INTERRUPTIONS, Attempts, DeliveryResult, RetryPolicy
from fissile.dispatch.recording import Skip
from fissile.kube.errors import ApiError, Expired
from fissile.model.conditions import condition
from fissile.model.kinds import Kind
from fissile.model.schema.fields import Condition
from fissile.services.watcher.checkpoint import MAX_OBJECTS, Checkpoint, merged
from fissile.store.base import Event, Store

log = logging.getLogger(__name__)

MAX_PENDING = 200
RELIST_SECONDS = 60  # after too many objects matched


class TooManyObjects(Exception): ...


@dataclass
class PendingEvent:
    event: Event
    attempts: Attempts = field(default_factory=Attempts)
    due: float = 0
    result: DeliveryResult | None = None


def retry_policy(retries: int) -> RetryPolicy:
    return RetryPolicy(retries=retries, forgiven_interruptions=FORGIVEN_INTERRUPTIONS, backoff=(1, 60))


def subscribed(holds: bool, reason: str, message: str = "") -> list[Condition]:
    return [condition(type_, holds, reason, message) for type_ in ("Subscribed", "Ready")]


def _version(event: Event) -> object:
    return event.object["metadata"].get("resourceVersion")


def _title(event: Event) -> str:
    return f"{event.type} of {event.object['metadata']['name']}"


@dataclass(eq=False)
class TriggerWatch:
    store: Store
    kind: Kind[Any]
    namespace: str
    selector: Mapping[str, str]
    checkpoint: Checkpoint
    deliver: Callable[[Event], Awaitable[DeliveryResult]]
    on_change: Callable[[], None]
    on_skip: Callable[[Skip], None]
    policy: RetryPolicy

    def __post_init__(self) -> None:
        self.call_lock = asyncio.Lock()  # held for each call
        self._since = self.checkpoint.position if self.checkpoint.selector == self.selector else ""
        self.pending: dict[str, PendingEvent] = {}  # by the object's uid
        self._pending_changed = Signal()
        self._subscribed: list[Condition] = []
        self._latest: DeliveryResult | None = None

    def conditions(self) -> list[Condition]:
        if failure := next((pending.result for pending in self.pending.values() if pending.result), None):
            message = f"Objects that wait for another attempt: {len(self.pending)}. {failure.message}"
            return [*self._subscribed, condition("Delivered", False, "Retrying", message)]
        return [*self._subscribed, *([self._latest.condition()] if self._latest else [])]

    async def run(self) -> NoReturn:
        await run_together({"watch": self._list_and_watch(), "retries": self._retry_pending()})

    async def _list_and_watch(self) -> NoReturn:
        failures = 0
        while True:
            try:
                if not self._since:
                    await self._relist()
                await self._watch()
                failures = 0
                self._set_subscribed(True, "Subscribed")
            except Expired:
                about = {"kind": self.kind.name, "namespace": self.namespace}
                log.warning("a watch fell behind Kubernetes' history, and reports only final states", extra=about)
                self._advance_to("")
            except ApiError as error:
                if failures >= 2:  # new permissions take a moment, and connections drop
                    self._set_subscribed(False, "WatchStartFailed", str(error))
            except TooManyObjects:
                advice = f"More than {MAX_OBJECTS} objects match. Narrow the watch with labelselector."
                self._set_subscribed(False, "TooManyObjects", advice)
                self._advance_to("")
                await asyncio.sleep(RELIST_SECONDS)
            failures += 1
            await asyncio.sleep(backoff(failures, longest=15))

    async def _relist(self) -> None:
        listing = await self.store.list(self.kind, self.namespace, self.selector)
        if len(listing.items) > MAX_OBJECTS:
            raise TooManyObjects
        self.checkpoint.position = ""
        self.checkpoint.reselect(self.selector, listing.items)
        self._set_subscribed(True, "Subscribed")
        for event in self.checkpoint.missed(listing.items, self.namespace, self.kind.api_version):
            pending = self.pending.get(event.object["metadata"]["uid"])
            if not (pending and pending.event.type == event.type == "DELETED"):  # that one has the whole object
                await self._handle(event)
        self._advance_to(listing.resource_version)

    async def _watch(self) -> None:
        if not self._subscribed:
            self._set_subscribed(True, "Subscribed")
        async with aclosing(self.store.watch(self.kind, self.namespace, self._since, self.selector)) as events:
            async for event in events:
                self._set_subscribed(True, "Subscribed")
                if len(self.checkpoint.objects) > MAX_OBJECTS + MAX_PENDING:
                    raise TooManyObjects
                if event.type != "BOOKMARK":
                    await self._handle(event)
                self._advance_to(event.object["metadata"]["resourceVersion"])

    async def _handle(self, event: Event) -> None:
        uid = event.object["metadata"]["uid"]
        await self._pending_changed.wait_for(lambda: uid in self.pending or len(self.pending) < MAX_PENDING)
        async with self.call_lock:
            self.checkpoint.expect(event)
            if pending := self.pending.get(uid):
                if _version(pending.event) != _version(event):  # a fresh list repeats it
                    message = f"{_title(pending.event)} was still waiting when it changed again."
                    self.on_skip(Skip("Merged", 1, message))
                    pending.attempts = Attempts(pending.attempts.total)  # new retries, at the same backoff
                pending.event = merged(pending.event, event)
            else:
                await self._attempt(uid, PendingEvent(event))

    async def _retry_pending(self) -> NoReturn:
        loop = asyncio.get_running_loop()
        while True:
            uid = min(self.pending, key=lambda uid: self.pending[uid].due, default=None)
            if uid is None or self.pending[uid].due > loop.time():
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(self.pending[uid].due if uid else None):
                        await self._pending_changed.wait()
                continue
            async with self.call_lock:
                await self._attempt(uid, self.pending[uid])
                self._advance_to(self._since)

    async def _attempt(self, uid: str, pending: PendingEvent) -> None:
        self._latest = pending.result = result = await self.deliver(pending.event)
        decision = self.policy.decide(pending.attempts, result.outcome)
        if decision.retry:
            pending.attempts = decision.attempts
            pending.due = asyncio.get_running_loop().time() + self.policy.delay(decision)
            self.pending[uid] = pending
        else:
            if result.outcome != "delivered":
                message = f"{_title(pending.event)} was given up. {result.message}"
                self.on_skip(Skip(result.outcome.capitalize(), 1, message))
            self.pending.pop(uid, None)
            self.checkpoint.record(pending.event)
        self.on_change()
        self._pending_changed.notify()

    def _advance_to(self, version: str) -> None:
        self._since = version
        self.checkpoint.position = "" if self.pending else version
        self.on_change()

    def _set_subscribed(self, holds: bool, reason: str, message: str = "") -> None:
        self._subscribed = subscribed(holds, reason, message)
        self.on_change()

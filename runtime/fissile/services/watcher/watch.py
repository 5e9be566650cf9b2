"""One trigger's watch, for as long as its spec stays the same.

- The ledger moves only after the function has answered, so whatever is cut short is delivered again.
- One call is open at a time, and the watch is not read meanwhile: the API server is the queue.
- An event that did not reach the function is set aside and tried until it does. Later events of its object merge into
  it, and other objects go on, until MAX_SET_ASIDE wait.
- An event on which the function fails is tried `retries` more times, and then counted as skipped.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from fissile.base.retries import backoff
from fissile.base.tasks import run_together
from fissile.dispatch.dispatcher import FORGIVEN_BREAKS, DeliveryResult, Skip
from fissile.kube.errors import ApiError, Expired
from fissile.model.conditions import condition
from fissile.model.kinds import Kind
from fissile.model.schema.fields import Condition
from fissile.services.watcher.checkpoint import MAX_OBJECTS, Checkpoint, merged
from fissile.store.base import Event, Store

log = logging.getLogger(__name__)

MAX_SET_ASIDE = 200
LONGEST_PAUSE_SECONDS = 60


class TooManyObjects(Exception): ...


@dataclass
class _Owed:
    event: Event
    attempts: int = 0
    failures: int = 0
    breaks: int = 0
    due: float = 0
    outcome: DeliveryResult | None = None

    def note(self, outcome: DeliveryResult) -> None:
        self.outcome = outcome
        self.attempts += 1
        self.breaks += outcome.kind == "interrupted"
        is_forgiven = outcome.kind == "interrupted" and self.breaks <= FORGIVEN_BREAKS
        self.failures += not is_forgiven and outcome.kind not in ("delivered", "undelivered")


def subscribed(holds: bool, reason: str, message: str = "") -> list[Condition]:
    return [condition(type_, holds, reason, message) for type_ in ("Subscribed", "Ready")]


def _version(event: Event) -> object:
    return event.object["metadata"].get("resourceVersion")


def _title(event: Event) -> str:
    return f"{event.type} of {event.object['metadata']['name']}"


class TriggerWatch:
    def __init__(
        self,
        store: Store,
        kind: Kind[Any],
        namespace: str,
        selector: Mapping[str, str],
        ledger: Checkpoint,
        deliver: Callable[[Event], Awaitable[DeliveryResult]],
        on_change: Callable[[], None],
        on_skip: Callable[[Skip], None],
        retries: int,
    ) -> None:
        self._store, self._kind, self._namespace, self._selector = store, kind, namespace, selector
        self._deliver, self._on_change, self._on_skip, self._retries = deliver, on_change, on_skip, retries
        self.ledger = ledger
        self.turn = asyncio.Lock()  # held for each call
        self._since = ledger.position if ledger.selector == selector else ""
        self._owed: dict[str, _Owed] = {}
        self._owed_changed = asyncio.Condition()
        self._standing: list[Condition] = []
        self._latest: DeliveryResult | None = None

    @property
    def set_aside(self) -> int:
        return len(self._owed)

    def conditions(self) -> list[Condition]:
        if failure := next((owed.outcome for owed in self._owed.values() if owed.outcome), None):
            message = f"Objects that wait for another attempt: {len(self._owed)}. {failure.message}"
            return [*self._standing, condition("Delivered", False, "Retrying", message)]
        return [*self._standing, *([self._latest.condition()] if self._latest else [])]

    async def run(self) -> NoReturn:
        await run_together({"watch": self._follow(), "retries": self._retry()})

    async def _follow(self) -> NoReturn:
        failures = 0
        while True:
            try:
                if not self._since:
                    await self._catch_up()
                await self._watch()
                failures = 0
                self._stand(True, "Subscribed")
            except Expired:
                about = {"kind": self._kind.name, "namespace": self._namespace}
                log.warning("a watch fell behind Kubernetes' history, and reports only final states", extra=about)
                self._move_to("")
            except ApiError as error:
                if failures >= 2:  # new rights take a moment, and connections drop
                    self._stand(False, "WatchStartFailed", str(error))
            except TooManyObjects:
                advice = f"More than {MAX_OBJECTS} objects match. Narrow the watch with labelselector."
                self._stand(False, "TooManyObjects", advice)
                self._move_to("")
                await asyncio.sleep(LONGEST_PAUSE_SECONDS)
            failures += 1
            await asyncio.sleep(backoff(failures, longest=15))

    async def _catch_up(self) -> None:
        listing = await self._store.list(self._kind, self._namespace, self._selector)
        if len(listing.items) > MAX_OBJECTS:
            raise TooManyObjects
        self.ledger.position = ""
        self.ledger.reselect(self._selector, listing.items)
        self._stand(True, "Subscribed")
        for event in self.ledger.missed(listing.items, self._namespace, self._kind.api_version):
            owed = self._owed.get(event.object["metadata"]["uid"])
            if not (owed and owed.event.type == event.type == "DELETED"):  # that one has the whole object
                await self._take(event)
        self._move_to(listing.resource_version)

    async def _watch(self) -> None:
        if not self._standing:
            self._stand(True, "Subscribed")
        async with aclosing(self._store.watch(self._kind, self._namespace, self._since, self._selector)) as events:
            async for event in events:
                self._stand(True, "Subscribed")
                if len(self.ledger.told) > MAX_OBJECTS + MAX_SET_ASIDE:
                    raise TooManyObjects
                if event.type != "BOOKMARK":
                    await self._take(event)
                self._move_to(event.object["metadata"]["resourceVersion"])

    async def _take(self, event: Event) -> None:
        uid = event.object["metadata"]["uid"]
        async with self._owed_changed:
            await self._owed_changed.wait_for(lambda: uid in self._owed or len(self._owed) < MAX_SET_ASIDE)
        async with self.turn:
            self.ledger.expect(event)
            if owed := self._owed.get(uid):
                if _version(owed.event) != _version(event):  # a fresh list repeats it
                    self._on_skip(Skip("Merged", 1, f"{_title(owed.event)} was still waiting when it changed again."))
                    owed.failures = owed.breaks = 0
                owed.event = merged(owed.event, event)
            else:
                await self._attempt(uid, _Owed(event))

    async def _retry(self) -> NoReturn:
        loop = asyncio.get_running_loop()
        while True:
            async with self._owed_changed:
                uid = min(self._owed, key=lambda uid: self._owed[uid].due, default=None)
                if uid is None or self._owed[uid].due > loop.time():
                    with suppress(TimeoutError):
                        async with asyncio.timeout_at(self._owed[uid].due if uid else None):
                            await self._owed_changed.wait()
                    continue
            async with self.turn:
                await self._attempt(uid, self._owed[uid])
                self._move_to(self._since)

    async def _attempt(self, uid: str, owed: _Owed) -> None:
        self._latest = outcome = await self._deliver(owed.event)
        owed.note(outcome)
        if outcome.kind != "delivered" and owed.failures <= self._retries:
            owed.due = asyncio.get_running_loop().time() + backoff(owed.attempts, 1, LONGEST_PAUSE_SECONDS)
            self._owed[uid] = owed
        else:
            if outcome.kind != "delivered":
                why = f"{_title(owed.event)} was given up. {outcome.message}"
                self._on_skip(Skip(outcome.kind.capitalize(), 1, why))
            self._owed.pop(uid, None)
            self.ledger.record(owed.event)
        self._on_change()
        async with self._owed_changed:
            self._owed_changed.notify_all()

    def _move_to(self, version: str) -> None:
        self._since = version
        self.ledger.position = "" if self._owed else version
        self._on_change()

    def _stand(self, holds: bool, reason: str, message: str = "") -> None:
        self._standing = subscribed(holds, reason, message)
        self._on_change()

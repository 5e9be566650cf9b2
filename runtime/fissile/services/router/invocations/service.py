"""One router's async calls and history: puts the parts together, and reads and changes single invocations."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import NoReturn

from fissile.base.aio import move_on_after
from fissile.base.tasks import Background, forever, run_together
from fissile.control.informer import Informer
from fissile.model.resources.function import Function
from fissile.model.resources.invocation import DEFAULT_ATTEMPTS
from fissile.model.schema.fields import Key
from fissile.services.router.invocations import retries
from fissile.services.router.invocations.acceptor import Acceptor
from fissile.services.router.invocations.attempts import Attempts
from fissile.services.router.invocations.backlogs import Backlogs, async_limit
from fissile.services.router.invocations.dispatcher import LAST_WRITE_SECONDS, Dispatcher
from fissile.services.router.invocations.history import History
from fissile.services.router.invocations.statistics import MinuteCounts
from fissile.services.router.invocations.sweeper import Sweeper
from fissile.services.router.invocations.waiting import LongPolls
from fissile.services.router.messages.responses import LocalResponses
from fissile.state.base import StateUnavailable
from fissile.state.history import Get
from fissile.state.queue import Cancel, Changed, Redrive, RedriveEach
from fissile.state.records import Invocation, Policy

REDRIVEN_AT_ONCE = 50  # each may hold 128 KiB, and calls wait for the commit


class Invocations:
    """Its methods raise StateUnavailable."""

    def __init__(
        self,
        attempts: Attempts,
        history: History,
        functions: Informer[Function],
        responses: LocalResponses,
        background: Background,
    ) -> None:
        self.database = database = attempts.database
        self.history, self.functions, self._background = history, functions, background
        self._backends = attempts.backends
        self.statistics = MinuteCounts(database, responses.metrics)
        self.polls = LongPolls(polls=not database.is_private)
        self._policy = lru_cache(4096)(self._read_policy)
        self._backlogs = backlogs = Backlogs(database.settings, self._async_limit)
        self.dispatcher = Dispatcher(
            database, backlogs, attempts, self._policy, self._timeout, self.polls.notify, background
        )
        fdk_bytes = attempts.fdk.limits.fdk_request_bytes
        self.acceptor = Acceptor(
            database, backlogs, self._policy, self.dispatcher.wake, responses, background, fdk_bytes
        )
        functions.subscribe(self._on_function)

    async def run(self) -> NoReturn:
        if not self.database.settings.enabled:
            await forever()
        await run_together(
            {"dispatcher": self.dispatcher.run(), "history": self.history.run(), "statistics": self.statistics.run()}
        )

    async def lead(self) -> NoReturn:
        await (Sweeper(self.database, self.functions).run() if self.database.settings.enabled else forever())

    async def flush(self) -> None:
        """Before the router stops."""
        with suppress(StateUnavailable):
            async with move_on_after(LAST_WRITE_SECONDS):
                await self.history.flush()
                await self.statistics.flush()

    def capacity(self, key: Key) -> int:
        """How many calls the function can take at once, or 0 for any number."""
        function = self.functions.get(*key)
        return function.call_settings.slots * function.call_settings.max_workers if function else 0

    async def get(
        self, invocation_id: str, may_read: Callable[[Invocation], bool], wait: float = 0
    ) -> Invocation | None:
        """Waits that long for it to finish. One that the caller may not read is as good as missing."""

        async def read() -> Invocation | None:
            call = await self.database.state.run(Get(invocation_id))
            return call if call and may_read(call) else None

        return await self.polls.until(invocation_id, read, lambda call: call is None or call.is_finished, wait)

    async def cancel(self, invocation_id: str) -> Changed | None:
        changed = await self._change(Cancel(invocation_id, time.time()))
        if changed and changed.was_changed:
            self.dispatcher.abort(invocation_id)
            self.polls.notify(invocation_id)
        return changed

    async def redrive(self, invocation_id: str) -> Changed | None:
        changed = await self._change(Redrive(invocation_id, time.time()))
        if changed and changed.was_changed:
            self._backlogs.on_stored(changed.call.key, changed.call.size, changed.call.due)
            self.dispatcher.wake()
        return changed

    async def redrive_each(self, ids: list[str]) -> int:
        """Gives how many were dead letters."""
        count = 0
        for start in range(0, len(ids), REDRIVEN_AT_ONCE):
            now = time.time()
            redriven = await self.database.state.run(RedriveEach(ids[start : start + REDRIVEN_AT_ONCE], now))
            for function, size in redriven.sizes:
                self._backlogs.on_stored(function, size, now)
            count += len(redriven.sizes)
            self.dispatcher.wake()
            self._delete(redriven.unused_payloads)
        return count

    async def _change(self, operation: Cancel | Redrive) -> Changed | None:
        changed = await self.database.state.run(operation)
        if changed:
            self._delete(changed.unused_payloads)
        return changed

    def _delete(self, payloads: list[str]) -> None:
        if payloads:
            self._background.spawn("delete payloads", self.database.payloads.delete(payloads))

    def _on_function(self, old: Function | None, new: Function | None) -> None:
        if (old and old.spec.invocation) != (new and new.spec.invocation):
            self._policy.cache_clear()
        if old and not new:
            self.dispatcher.forget(old.key)

    def _read_policy(self, key: Key, is_detached: bool = False) -> Policy:
        """Fn runs a detached call once, so its functions are retried only if they ask."""
        function = self.functions.get(*key)
        given = function.spec.invocation if function else None
        return retries.policy_of(given, 1 if is_detached else DEFAULT_ATTEMPTS)

    def _async_limit(self, key: Key) -> int:
        return async_limit(self.capacity(key), self.database.settings)

    def _timeout(self, key: Key) -> float:
        backend = self._backends.get(key)
        return backend.call_seconds if backend else 60

"""The dispatcher: claims stored calls, makes their attempts, keeps their leases, and stores their outcomes.

Every router has one. It starts what its own router has accepted at once, and finds the rest by a poll. All its
operations are made from one loop, one at a time, so they never wait for each other's locks.
"""

import asyncio
import logging
import math
import random
import secrets
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from fissile.base.aio import Signal, move_on_after
from fissile.base.metrics import Metric, render
from fissile.base.retries import backoff
from fissile.base.tasks import Background
from fissile.model.schema.fields import Key
from fissile.services.router.invocations import retries
from fissile.services.router.invocations.attempts import Attempts, OpenAttempt
from fissile.services.router.invocations.backlogs import Backlogs
from fissile.services.router.invocations.database import Database
from fissile.services.router.invocations.retries import Ending
from fissile.state import queue
from fissile.state.base import StateUnavailable
from fissile.state.queue import Backlog, Exchange, ListBacklogs, Renew, Rescue, Settlement
from fissile.state.records import Invocation, Policy

log = logging.getLogger(__name__)

BUSY_SECONDS, IDLE_SECONDS = 1, 5  # between polls
ROUND_SECONDS = 0.005  # while calls trickle in, so that one commit serves several
SETTLED_AT_ONCE = 256
LAST_WRITE_SECONDS = 3

_FUNCTION = ("function_namespace", "function_name")
DELIVERIES = Metric("fission_async_deliveries_total", "counter", "Attempts of async calls.", _FUNCTION)
RETRIES = Metric("fission_async_retries_total", "counter", "Attempts that another will follow.", _FUNCTION)
DEAD = Metric("fission_async_dlq_total", "counter", "Async calls that were given up.", _FUNCTION)
DESTINATIONS = Metric("fission_async_destinations_total", "counter", "Outcomes sent on to a destination.", _FUNCTION)
DEPTH = Metric("fission_async_queue_depth", "gauge", "Queued async calls. Every router reports all.", _FUNCTION)
AGE = Metric("fission_async_oldest_age_seconds", "gauge", "How long the first queued call has been due.", _FUNCTION)
DATABASE_UP = Metric("fissile_database_up", "gauge", "1 if the router reaches the database of invocations.")


@dataclass(slots=True)
class _Ended:
    settlement: Settlement
    size: int  # as it was stored
    payloads: list[str]  # all that it has named


@dataclass(eq=False)
class Dispatcher:
    database: Database
    backlogs: Backlogs
    attempts: Attempts
    policy_of: Callable[[Key], Policy]
    timeout_of: Callable[[Key], float]
    on_finished: Callable[[str], None]
    background: Background

    def __post_init__(self) -> None:
        self.error = ""  # why the database cannot be reached
        self._open: dict[str, OpenAttempt] = {}
        self._ended: list[_Ended] = []
        self._woken, self._changed = asyncio.Event(), Signal()
        self._counts: dict[Metric, Counter[Key]] = {one: Counter() for one in (DELIVERIES, RETRIES, DEAD, DESTINATIONS)}
        self._polled: list[Backlog] = []
        self._poll_at = 0.0
        self._reachable_since = math.inf
        self._has_rescued_all = not self.database.is_private
        self._is_stopping = False

    def wake(self) -> None:
        self._woken.set()

    def abort(self, invocation_id: str) -> None:
        """Its lease is lost, so nothing is stored of the attempt."""
        if attempt := self._open.pop(invocation_id, None):
            attempt.task.cancel()
            self.backlogs.on_end(attempt.invocation.key)
            self._changed.notify()
        self._poll_at = min(self._poll_at, time.time() + BUSY_SECONDS)  # so that the limits stop counting it
        self.wake()

    def forget(self, function: Key) -> None:
        for counts in self._counts.values():
            counts.pop(function, None)

    async def run(self) -> NoReturn:
        failures = 0
        while True:
            try:
                self._woken.clear()
                began = time.time()
                if not self._poll_at - IDLE_SECONDS <= began < self._poll_at:  # the clock may have been set back
                    await self._poll()
                has_more = await self._exchange()
            except StateUnavailable as error:
                if str(error) != self.error:
                    log.warning("async calls wait, as the database is down", extra={"error": str(error)})
                failures, self.error, self._reachable_since, self._poll_at = failures + 1, str(error), math.inf, 0
                await asyncio.sleep(backoff(failures, longest=1))
                continue
            if self.error:
                log.info("the database is back")
            failures, self.error = 0, ""
            if not has_more:
                await self._rest(began)

    async def drain(self, seconds: float) -> None:
        """Attempts that have not ended by then are stopped, and queued for another router."""
        self._is_stopping = True
        for attempt in [one for one in self._open.values() if not one.is_sent]:
            self._hand_back(attempt)
        async with move_on_after(seconds):
            await self._changed.wait_for(lambda: not self._open)
        for attempt in list(self._open.values()):
            self._hand_back(attempt)
        async with move_on_after(LAST_WRITE_SECONDS):
            await self._changed.wait_for(lambda: not self._ended)

    def metrics(self) -> str:
        queued, now = [one for one in self._polled if not one.is_running], time.time()
        depths = {one.function: one.calls for one in queued}
        ages = {one.function: max(now - (one.first_due or now), 0) for one in queued}
        return render({**self._counts, DEPTH: depths, AGE: ages, DATABASE_UP: int(not self.error)})

    async def _rest(self, began: float) -> None:
        if not self._woken.is_set():
            now = time.time()
            seconds = min(self._poll_at, self.backlogs.next_due(began)) - now
            timer = asyncio.get_running_loop().call_later(max(min(seconds, IDLE_SECONDS), 0.001), self.wake)
            await self._woken.wait()
            timer.cancel()
        if 0 < (early := began + ROUND_SECONDS - time.time()) <= ROUND_SECONDS:
            await asyncio.sleep(early)

    async def _exchange(self) -> bool:
        """Whether there is more to do at once."""
        now, ended = time.time(), self._ended[:SETTLED_AT_ONCE]
        requests = [] if self._is_stopping else self.backlogs.take_requests(now, len(self._open))
        if not (ended or requests):
            return False
        lease, until = secrets.token_hex(8), now + self.database.settings.lease_seconds
        result = await self.database.state.run(Exchange([one.settlement for one in ended], requests, lease, now, until))
        del self._ended[: len(ended)]
        settled = set(result.settled)
        for one in ended:
            self._on_settled(one, one.settlement.call.id in settled)
        for request, claim in zip(requests, result.claims, strict=True):
            if claim.next_due is not None:
                self.backlogs.on_due(request.function, claim.next_due)
            if claim.is_at_limit:
                self.backlogs.on_full(request.function, now + BUSY_SECONDS)
            for call in claim.calls:
                self._start(call, now)
        self._poll_at = min(self._poll_at, now + BUSY_SECONDS)
        self._changed.notify()
        if ended or any(claim.calls for claim in result.claims):
            self.wake()  # a destination, a retry or a function beyond this round's may be due
        is_limited = any(
            self.backlogs.running.calls[request.function] >= request.limit or claim.is_at_limit
            for request, claim in zip(requests, result.claims, strict=True)
        )
        return is_limited or len(ended) == SETTLED_AT_ONCE

    def _start(self, call: Invocation, now: float) -> None:
        if call.id in self._open:  # an earlier attempt whose lease ran out
            self.abort(call.id)
        attempt = self._open[call.id] = OpenAttempt(call, renewed=now)
        self.backlogs.on_start(call.key)
        attempt.task = self.background.spawn("async call", self._make(attempt))
        if self._is_stopping:
            self._hand_back(attempt)

    async def _make(self, attempt: OpenAttempt) -> None:
        call = attempt.invocation
        if reason := retries.reason_not_to_start(call, time.time()):
            self._end(attempt, lambda now: retries.give_up(call, reason, now))
            return
        try:
            ending = await self.attempts.make(attempt, self.timeout_of(call.target))
        except Exception:
            log.exception("an attempt failed unexpectedly", extra={"invocation": call.id})
            ending = Ending("interrupted", "the router failed; its log says why")
        if ending.attempt:
            self._counts[DELIVERIES][call.key] += 1
        pause = retries.UNDELIVERED_SECONDS if ending.verdict == "undelivered" else 0
        self._end(attempt, lambda now: retries.apply(call, ending, now, random.random()), pause)
        if ending.attempt and not call.is_finished:
            self._counts[RETRIES][call.key] += 1

    def _hand_back(self, attempt: OpenAttempt) -> None:
        call = attempt.invocation

        def queue_again(now: float) -> None:
            if attempt.is_sent:
                queue.interrupt(call, now)
            call.state, call.lease, call.due = "queued", "", call.terms.created

        self._end(attempt, queue_again)
        attempt.task.cancel()

    def _end(self, attempt: OpenAttempt, change: Callable[[float], None], pause: float = 0) -> None:
        call, now = attempt.invocation, time.time()
        if self._open.get(call.id) is not attempt:
            return
        del self._open[call.id]
        assert call.request
        lease, body, size, payloads = call.lease, call.request.body, call.size, call.payloads
        change(now)
        destination = retries.destination_of(
            call, body, lambda name: self.policy_of((call.namespace, name)), self.database.settings.max_depth
        )
        self._ended.append(_Ended(Settlement(call, lease, destination), size, payloads))
        self.backlogs.on_end(call.key, pause and now + pause)
        self.wake()

    def _on_settled(self, ended: _Ended, was_held: bool) -> None:
        call, destination = ended.settlement.call, ended.settlement.destination
        if not was_held:  # it may also be a write that is repeated, so its payloads are left to the sweep
            return
        if call.is_finished:
            self.backlogs.stored.add(call.key, -1, -ended.size)
            self.on_finished(call.id)
        else:
            self.backlogs.on_due(call.key, call.due)
        if call.state == "failed":
            self._counts[DEAD][call.key] += 1
            about = {"function": "/".join(call.key), "invocation": call.id, "reason": call.progress.reason}
            log.debug("an async call was given up", extra=about)
        if destination:
            self._counts[DESTINATIONS][call.key] += 1
            self.backlogs.on_stored(destination.key, destination.size, destination.due)
        if ended.payloads and (unused := set(ended.payloads).difference(call.payloads)):
            self.background.spawn("delete payloads", self.database.payloads.delete(unused))

    async def _poll(self) -> None:
        """Also keeps this router's leases, and takes back those of routers that are gone."""
        state, seconds = self.database.state, self.database.settings.lease_seconds
        await self._renew(seconds)
        self.backlogs.begin_poll()
        self._polled = await state.run(ListBacklogs())
        self.backlogs.on_poll(self._polled)
        now = time.time()
        self._reachable_since = min(self._reachable_since, now)
        # After an outage every lease has run out, and its holder needs a moment to renew it.
        ended_before = now if now - self._reachable_since >= seconds / 3 else 0
        if not self._has_rescued_all:  # whatever ran before this process did has stopped
            ended_before = math.inf
        for backlog in self._polled:
            if backlog.is_running and (backlog.first_due or math.inf) < ended_before:
                while await state.run(Rescue(backlog.function, ended_before, now)) == queue.RESCUED_AT_ONCE:
                    pass
                self.backlogs.on_due(backlog.function, now)
        self._has_rescued_all = True
        is_busy = any(one.is_running or (one.first_due or 0) <= now for one in self._polled)
        self._poll_at = now + min(BUSY_SECONDS if is_busy else IDLE_SECONDS, seconds / 4)

    async def _renew(self, seconds: float) -> None:
        now = time.time()
        held = [one for one in self._open.values() if now - one.invocation.started > min(BUSY_SECONDS, seconds / 4) / 2]
        # So that a call which has ended is not taken for lost while others are settled before it.
        leases = {one.settlement.call.id: one.settlement.lease for one in self._ended if self.error}
        leases |= {one.invocation.id: one.invocation.lease for one in held}
        if not leases:
            return
        extends = bool(self.error) or any(now - one.renewed > seconds / 6 for one in held)
        lost = await self.database.state.run(Renew(leases, now + seconds if extends else None))
        for one in held if extends else ():
            one.renewed = now
        for invocation_id in lost:
            self.abort(invocation_id)
            self.on_finished(invocation_id)

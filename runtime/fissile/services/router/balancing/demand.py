"""Tells the executor how many calls one function has in this router, and how quickly they end.

Calls that no worker could take are reported at once. Otherwise they first queue briefly, and are then reported at
intervals that grow while the load lasts. So are the calls of an app that only overlap, which may need more cores.
"""

import asyncio
import itertools
import logging
import math
from collections.abc import Sized
from typing import Protocol

from fissile.base.aio import Deadline
from fissile.base.cpu import runnable_seconds
from fissile.base.retries import backoff
from fissile.base.tasks import Background
from fissile.model.schema.fields import Key
from fissile.protocol.capacity import (
    DEMAND_SECONDS,
    Capacity,
    CapacityUnavailable,
    Demand,
    EndpointSet,
    report_interval,
)
from fissile.services.router.balancing.endpoints import EndpointPicker
from fissile.services.router.balancing.pace import PaceMeter

log = logging.getLogger(__name__)

BRIEF_SECONDS = 0.01
# A burst grows by one call at a time. With no worker, it is reported in steps of this length.
GROWTH_SECONDS = 0.005
# With workers, it is news once it has grown by this factor.
GROWTH = 1.25
# An executor that replies at once with nothing new must not be asked in a tight loop.
RENEWAL_SECONDS = 0.05
OVERLAP_SECONDS = 0.5


class Reported(Protocol):
    """A function's Backend, as its reporter uses it."""

    key: Key
    name: str  # with its version, if it runs one
    epoch: int
    running: int
    ended: int
    endpoints: EndpointPicker

    @property
    def waiting(self) -> Sized: ...

    def can_serve_queue(self) -> bool:
        """Whether waiting calls will be served even if no worker is started."""

    def watch_for_overlap(self) -> None: ...

    def on_endpoints(self, offered: EndpointSet, epoch: int) -> None: ...


class DemandReporter:
    def __init__(
        self, backend: Reported, capacity: Capacity, router: str, sequence: "itertools.count[int]", tasks: Background
    ) -> None:
        self.failures = 0  # reports in a row that no executor replied to
        self.has_queue = False
        self.news_from = 0.0  # the number of calls at which `update` has something to do
        self._backend, self._capacity, self._router, self._sequence = backend, capacity, router, sequence
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._timer = Deadline(self._send)
        self._meter: PaceMeter | None = None
        self._has_overlap = self._is_reported = self._had_waiting = False
        self._began = self._sent_at = -math.inf
        self._sent = self._last_reply = 0

    def update(self, *, lost_a_worker: bool = False) -> None:
        """Call it when the queue has begun or ended, or has grown to `news_from`."""
        backend, now = self._backend, self._loop.time()
        waiting = len(backend.waiting)
        if self.has_queue != bool(waiting):
            self.has_queue = bool(waiting)
            if self._meter:
                self._meter.set_queued(self.has_queue, now)
        if not waiting:
            if self._had_waiting:  # so that starts that are no longer needed are called off
                self._timer.at(self._sent_at + report_interval(0) if self._meter else 0)
        elif self.failures and self._is_reported:
            return
        elif lost_a_worker or (self.news_from <= waiting + backend.running and not backend.can_serve_queue()):
            self._timer.at(self._sent_at + GROWTH_SECONDS if self._is_reported else 0)
        elif self._meter is None:
            self._begin(now)
            self._timer.at(now + BRIEF_SECONDS)
        elif self.news_from <= waiting + backend.running:
            self._began, self.news_from = now, math.inf
            self._timer.at(max(now + BRIEF_SECONDS, self._sent_at + report_interval(0)))

    def on_overlap(self) -> None:
        """Two calls run at once. It need not be told again until it asks."""
        self._has_overlap = True
        if self._meter is None:
            self._begin(self._loop.time())
            self._timer.after(OVERLAP_SECONDS / 2)

    def _begin(self, now: float) -> None:
        self._began = now
        self._meter = PaceMeter(now, self._backend.ended, runnable_seconds())
        self._meter.set_queued(self.has_queue, now)

    def _send(self) -> None:
        backend, now = self._backend, self._loop.time()
        waiting, has_overlap, pace = len(backend.waiting), self._has_overlap and backend.epoch >= 0, None
        self._has_overlap = False
        backend.watch_for_overlap()
        if not (can_serve := backend.can_serve_queue()):
            self._meter = None
        elif self._meter:
            pace = self._meter.read(now, backend.running, backend.ended, runnable_seconds())
        elif waiting or has_overlap:
            self._begin(now)
        # A queue that comes and goes may have stood for much of the time, though it is empty just now.
        is_active = bool(waiting or has_overlap or (pace and pace.queued_seconds >= BRIEF_SECONDS / 2))
        calls = waiting + backend.running
        self.news_from = (calls * GROWTH if can_serve else calls + 1) if waiting else 0
        if not is_active:
            self._meter = pace = None
            if not self._is_reported:
                return
        elif not self.failures and (can_serve or not waiting):
            self._timer.at(
                now + (OVERLAP_SECONDS if has_overlap and not waiting else report_interval(now - self._began))
            )
        self._is_reported, self._had_waiting = is_active, bool(waiting)
        self._sent, self._sent_at = next(self._sequence), now
        endpoints = backend.endpoints.all()
        demand = Demand(
            router=self._router,
            sequence=self._sent,
            namespace=backend.key[0],
            function=backend.name,
            waiting=waiting,
            running=backend.running,
            known=frozenset(endpoint.name for endpoint in endpoints),
            gone=frozenset(endpoint.name for endpoint in endpoints if endpoint.lost),
            pace=pace,
        )
        self._tasks.spawn("report demand", self._report(demand, backend.epoch, has_overlap))

    async def _report(self, demand: Demand, epoch: int, has_overlap: bool) -> None:
        try:
            async with asyncio.timeout(DEMAND_SECONDS * 2):
                offered = await self._capacity.report(demand)
        except Exception as error:
            is_expected = isinstance(error, CapacityUnavailable | TimeoutError)
            if not self.failures or not is_expected:
                fields = {"function": self._backend.key, "error": str(error)}
                log.warning("the executor did not answer", exc_info=not is_expected, extra=fields)
            self.failures += 1
            again = self._loop.time() + backoff(self.failures, first=RENEWAL_SECONDS, longest=1)
        else:
            self.failures = 0
            again = self._sent_at + (RENEWAL_SECONDS if demand.waiting else OVERLAP_SECONDS)
            if (demand.waiting or (has_overlap and offered.endpoints)) and demand.sequence > self._last_reply:
                self._last_reply = demand.sequence
                self._backend.on_endpoints(offered, epoch)
        if demand.sequence == self._sent and self._is_reported:
            self._timer.at(again)

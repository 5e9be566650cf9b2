"""Demand reports, which tell the executor how many calls a function has here while some of them wait."""

import asyncio
import itertools
import logging
from dataclasses import dataclass, field
from typing import Protocol

from fissile.base.aio import Deadline
from fissile.base.retries import backoff
from fissile.base.tasks import Background
from fissile.control.informer import Key
from fissile.protocol.capacity import DEMAND_SECONDS, Capacity, CapacityUnavailable, Demand, EndpointSet
from fissile.services.router.balancing.endpoints import EndpointPicker
from fissile.services.router.balancing.queue import RequestQueue

log = logging.getLogger(__name__)

# A burst grows by one call at a time, and is reported in steps of this length.
GROWTH_SECONDS = 0.005
# An executor that replies at once with nothing new must not be asked in a tight loop.
RENEWAL_SECONDS = 0.05


@dataclass
class DemandClient:
    """The connection to the executor, which the reporters of all functions share."""

    capacity: Capacity
    router: str
    background: Background
    sequence: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))


class DemandSource(Protocol):
    """What a reporter needs of a function's Backend."""

    key: Key
    running: int
    epoch: int
    queue: RequestQueue
    endpoints: EndpointPicker

    def on_endpoints(self, offered: EndpointSet, epoch: int) -> None: ...


class DemandReporter:
    def __init__(self, backend: DemandSource, client: DemandClient) -> None:
        self.failures = 0  # reports in a row that no executor replied to
        self._backend = backend
        self._client = client
        self._loop = asyncio.get_running_loop()
        self._timer = Deadline(self._send)
        self._sent_at = 0.0
        self._reported = 0  # the calls in the last report; 0 once it is withdrawn
        self._sent = self._last_reply = 0

    def update(self, *, lost_a_worker: bool = False) -> None:
        """Call it when the number of waiting calls has changed."""
        waiting = len(self._backend.queue.calls)
        if not waiting:
            if self._reported:
                self._timer.at(0)
        elif not self._reported:
            self._timer.at(0)
        elif not self.failures and (lost_a_worker or waiting + self._backend.running > self._reported):
            self._timer.at(self._sent_at + GROWTH_SECONDS)

    def _send(self) -> None:
        backend, client = self._backend, self._client
        waiting = len(backend.queue.calls)
        if not waiting and not self._reported:
            return
        self._reported = waiting and waiting + backend.running
        self._sent, self._sent_at = next(client.sequence), self._loop.time()
        endpoints = backend.endpoints.all()
        demand = Demand(
            router=client.router,
            sequence=self._sent,
            namespace=backend.key[0],
            function=backend.key[1],
            waiting=waiting,
            running=backend.running,
            known=frozenset(endpoint.name for endpoint in endpoints),
            gone=frozenset(endpoint.name for endpoint in endpoints if endpoint.lost),
        )
        client.background.spawn("report demand", self._report(demand, backend.epoch))

    async def _report(self, demand: Demand, epoch: int) -> None:
        try:
            async with asyncio.timeout(DEMAND_SECONDS * 2):
                offered = await self._client.capacity.report(demand)
        except Exception as error:
            is_expected = isinstance(error, CapacityUnavailable | TimeoutError)
            if not self.failures or not is_expected:
                fields = {"function": self._backend.key, "error": str(error)}
                log.warning("the executor did not answer", exc_info=not is_expected, extra=fields)
            self.failures += 1
            again = self._loop.time() + backoff(self.failures, first=RENEWAL_SECONDS, longest=1)
        else:
            self.failures = 0
            again = self._sent_at + RENEWAL_SECONDS
            if demand.waiting and demand.sequence > self._last_reply:
                self._last_reply = demand.sequence
                self._backend.on_endpoints(offered, epoch)
        if demand.sequence == self._sent and self._reported:
            self._timer.at(again)

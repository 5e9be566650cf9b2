"""Tells the executor how many calls one function has here, for as long as some of them wait."""

import asyncio
import itertools
import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fissile.base.retries import backoff
from fissile.base.tasks import Background
from fissile.protocol.capacity import DEMAND_SECONDS, Capacity, CapacityUnavailable, Demand

if TYPE_CHECKING:
    from fissile.services.router.balancing.backend import Backend

log = logging.getLogger(__name__)

# A burst grows by one call at a time, and is reported in steps of this length.
GROWTH_SECONDS = 0.005
# An executor that answers at once with nothing new must not be asked in a tight loop.
RENEWAL_SECONDS = 0.05


@dataclass
class DemandClient:
    """What the reporters of all functions share."""

    capacity: Capacity
    router: str
    background: Background
    sequence: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))


class DemandReporter:
    def __init__(self, backend: "Backend", hotline: DemandClient) -> None:
        self.failures = 0  # reports in a row that no executor answered
        self._backend = backend
        self._hotline = hotline
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.Handle | None = None
        self._due = self._sent_at = 0.0
        self._standing = 0  # the calls in the last report; 0 once it is withdrawn
        self._sent = self._heard = 0

    def notice(self, *, lost_a_worker: bool = False) -> None:
        """Call it when the number of waiting calls has changed."""
        waiting = len(self._backend.room.calls)
        if not waiting:
            if self._standing:
                self._schedule(0)
        elif not self._standing:
            self._schedule(0)
        elif not self.failures and (lost_a_worker or waiting + self._backend.running > self._standing):
            self._schedule(self._sent_at + GROWTH_SECONDS)

    def _schedule(self, due: float) -> None:
        if self._timer is not None:
            if self._due <= due:
                return
            self._timer.cancel()
        self._due = due
        is_now = due <= self._loop.time()
        self._timer = self._loop.call_soon(self._send) if is_now else self._loop.call_at(due, self._send)

    def _send(self) -> None:
        self._timer = None
        backend, hotline = self._backend, self._hotline
        waiting = len(backend.room.calls)
        if not waiting and not self._standing:
            return
        self._standing = waiting and waiting + backend.running
        self._sent, self._sent_at = next(hotline.sequence), self._loop.time()
        seats = backend.seats.all()
        demand = Demand(
            router=hotline.router,
            sequence=self._sent,
            namespace=backend.key[0],
            function=backend.key[1],
            waiting=waiting,
            running=backend.running,
            known=frozenset(seat.name for seat in seats),
            gone=frozenset(seat.name for seat in seats if seat.lost),
        )
        hotline.background.spawn("report demand", self._report(demand, backend.epoch))

    async def _report(self, demand: Demand, epoch: int) -> None:
        try:
            async with asyncio.timeout(DEMAND_SECONDS * 2):
                supply = await self._hotline.capacity.report(demand)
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
            if demand.waiting and demand.sequence > self._heard:
                self._heard = demand.sequence
                self._backend.on_supply(supply, epoch)
        if demand.sequence == self._sent and self._standing:
            self._schedule(again)

"""One function as a router sees it: its workers, and the calls that wait for them.

Invariants:
- While a call waits, no worker is free. So a new call that finds a free worker overtakes nobody.
- A call that finds a free worker touches nothing but that worker.
- All seats are for one revision: the function's serving one, or a newer word from the executor until the watch
  brings a change.
"""

import asyncio
import logging
from dataclasses import dataclass
from time import monotonic

from fissile.base.retries import backoff
from fissile.control.informer import Key
from fissile.http.proxy.calls import Refusal
from fissile.model.resources.function import Function
from fissile.protocol.capacity import EndpointSet
from fissile.services.router.balancing.call import Call
from fissile.services.router.balancing.demand import DemandClient, DemandReporter
from fissile.services.router.balancing.endpoints import Endpoint, EndpointPicker
from fissile.services.router.balancing.queue import QueueLimits, RequestQueue
from fissile.services.router.balancing.workers import WorkerIndex
from fissile.services.router.messages import failures
from fissile.services.router.messages.headers import function_fields
from fissile.workers.base import Worker

log = logging.getLogger(__name__)

# A worker that another router fills is asked again this often, and less often when there are many.
BUSY_SECONDS = 0.025
WORKERS_PER_BUSY_STEP = 8
# With calls waiting at several routers, each leaves a worker to the others after this many such pauses.
TURN_PAUSES = 20


@dataclass
class BackendDeps:
    lobby: QueueLimits
    hotline: DemandClient
    fleet: WorkerIndex
    waiting_seconds: float | None


class Backend:
    def __init__(self, function: Function, surroundings: BackendDeps) -> None:
        self.key: Key = function.key
        self.running = 0
        self.epoch = 0  # rises whenever the watch brings another serving revision
        self.revision = ""
        self.seats = EndpointPicker(function.spec.slots)
        self.room = RequestQueue(surroundings.lobby, self._on_late)
        self._around = surroundings
        self._reporter = DemandReporter(self, surroundings.hotline)
        self._serving = ""
        self._has_rivals = False
        self.update(function)

    def update(self, function: Function) -> None:
        self.fields = function_fields(function.metadata)
        serving, spec = function.status.serving_revision, function.call_settings
        # A spec that is still on trial, or that failed it, says nothing about the workers that serve.
        if serving and serving == self._serving:
            return
        self._timeout, self.is_fdk = spec.call_seconds, spec.is_fdk
        # Fn's timeout starts once a container has the call.
        own = 0 if spec.is_fdk else max(spec.function_timeout, 0)
        self._patience = self._around.waiting_seconds or own or spec.load_seconds
        if not self.revision or serving not in ("", self.revision):
            self.seats.slots, self._once_only = spec.slots, spec.once_only and spec.slots > 0
        self._most_workers = spec.max_workers
        if serving != self._serving:
            self._serving = serving
            self.epoch += 1
            self._switch_to(serving)
            self._pump()

    def close(self) -> None:
        """The function is gone. Calls that a worker has still finish."""
        self._serving = ""
        self.epoch = -1
        self._switch_to("")
        self._fail_all(failures.NO_FUNCTION)

    def admit(self, call: Call) -> None:
        while (seat := self.seats.take()) is not None:
            if self._send(call, seat):
                return
        if self.room.is_hopeless(self._patience) and self._is_at_its_limit():
            call.fail(failures.OVERLOADED)
            return
        self._wait(call, first=False)
        self._reporter.notice()

    def withdraw(self, call: Call) -> None:
        self.room.leave(call)
        self._reporter.notice()

    def on_refused(self, call: Call, refusal: Refusal) -> None:
        self._take_refusal(call.seat, refusal)
        if call.request.gone:
            call.on_client_gone()
        elif self.epoch < 0:
            call.fail(failures.NO_FUNCTION)
        elif call.is_late:
            call.fail(self._why_late())
        else:
            self._wait(call, first=True)
        self._pump()

    def on_end(self, seat: Endpoint) -> None:
        self.running -= 1
        seat.refusals = 0
        if self._once_only:
            self._lose(seat)
        elif seat.resting and not seat.lost:
            seat.resting = False
        elif self._has_rivals:
            self._take_turns(seat)
        self.seats.give_back(seat)
        if self.room.calls:
            self.room.note_progress()
            self._pump()

    def _on_worker(self, old: Worker | None, new: Worker | None) -> None:
        worker = new or old
        if worker is None:
            return
        if new and new.ready and self.revision in new.revisions:
            self._list(new.name, new.address, watched=True)
            self._pump()
        # The executor's word stands for a worker that the watch has not yet seen turn ready.
        elif (seat := self.seats.get(worker.name)) and (seat.watched or new is None or new.stopping):
            seat.watched = seat.supplied = False
            self.seats.review(seat)

    def on_supply(self, supply: EndpointSet, epoch: int) -> None:
        """`epoch` is the one in which the executor was asked."""
        first = supply.endpoints[0] if supply.endpoints else None
        if epoch != self.epoch and not (first and first.revision == self.revision):
            return
        self._has_rivals = supply.contended
        if first:
            self._switch_to(first.revision)
            self.seats.slots, self._once_only = first.slots, first.once_only
        for seat in self.seats.all():
            seat.supplied = False
        for endpoint in supply.endpoints:
            if endpoint.revision == self.revision:
                self._list(endpoint.worker, endpoint.address, watched=False)
        for seat in self.seats.all():
            self.seats.review(seat)
        self._pump()
        if supply.failure and self.room.calls and not self._has_workers():
            log.warning("start failed", extra={"function": self.key, "error": supply.failure})
            self._fail_all(failures.START_FAILED, supply.failure)

    def _send(self, call: Call, seat: Endpoint) -> bool:
        call.seat, call.revision, call.timeout = seat, self.revision, self._timeout
        self.running += 1
        refusal = seat.link.send(call)
        if refusal is not None:
            self._take_refusal(seat, refusal)
        return refusal is None

    def _wait(self, call: Call, *, first: bool) -> None:
        if not self.room.enter(call, self._patience, first=first):
            call.fail(failures.ROOM_FULL)

    def _pump(self) -> None:
        while self.room.calls and (seat := self.seats.take()) is not None:
            call = self.room.next()
            if not self._send(call, seat):
                self._wait(call, first=True)
        self._reporter.notice()

    def _take_refusal(self, seat: Endpoint, refusal: Refusal) -> None:
        self.running -= 1
        if refusal != "busy":
            self._lose(seat)
        elif not seat.resting:
            seat.refusals += 1
            self._rest(seat, backoff(seat.refusals, first=0.002, longest=self._busy_seconds()))
        self.seats.give_back(seat)

    def _lose(self, seat: Endpoint) -> None:
        seat.supplied = False
        if not seat.lost:
            seat.refusals += 1
            self._rest(seat, backoff(seat.refusals, first=0.5, longest=5), lost=True)
            self._reporter.notice(lost_a_worker=True)

    def _on_silence(self, worker: str) -> None:
        if seat := self.seats.get(worker):
            self._lose(seat)

    def _take_turns(self, seat: Endpoint) -> None:
        """A freed slot goes to this router's next call at once, so the others would never find it free."""
        now, pause = monotonic(), self._busy_seconds()
        if not self.room.calls:
            self._has_rivals = False
        elif now - seat.turn_began > pause * TURN_PAUSES and not seat.resting:
            self._rest(seat, pause * 1.5)

    def _rest(self, seat: Endpoint, seconds: float, *, lost: bool = False) -> None:
        if seat.alarm is not None:
            seat.alarm.cancel()
        seat.resting, seat.lost = True, lost
        seat.alarm = asyncio.get_running_loop().call_later(seconds, self._wake, seat)
        self.seats.review(seat)

    def _wake(self, seat: Endpoint) -> None:
        seat.resting = seat.lost = False
        seat.turn_began = monotonic()
        self.seats.review(seat)
        self._pump()

    def _busy_seconds(self) -> float:
        return BUSY_SECONDS * max(1, len(self.seats) / WORKERS_PER_BUSY_STEP)

    def _list(self, name: str, address: str, *, watched: bool) -> None:
        seat = self.seats.get(name)
        if seat and seat.address != address:
            self.seats.forget(seat)
            seat = None
        if seat is None:
            link = self._around.fleet.connect(self.key[0], name, address, lambda: self._on_silence(name))
            if link is None:
                return
            self.seats.add(seat := Endpoint(name, address, link))
        seat.watched |= watched
        seat.supplied |= not watched
        self.seats.review(seat)

    def _switch_to(self, revision: str) -> None:
        if revision == self.revision:
            return
        fleet, namespace = self._around.fleet, self.key[0]
        fleet.unfollow(namespace, self.revision)
        self.revision = revision
        for seat in self.seats.all():
            self.seats.forget(seat)
        if revision:
            for worker in fleet.follow(namespace, revision, self._on_worker):
                self._list(worker.name, worker.address, watched=True)

    def _on_late(self, call: Call) -> None:
        call.is_late = True  # if a worker has it now and refuses, it waits no more
        if call in self.room.calls:
            self.withdraw(call)
            call.fail(self._why_late())

    def _why_late(self) -> failures.Failure:
        if self._has_workers():
            return failures.WORKERS_FULL
        return failures.NO_EXECUTOR if self._reporter.failures else failures.START_TIMED_OUT

    def _is_at_its_limit(self) -> bool:
        return not self._once_only and sum(not seat.lost for seat in self.seats.all()) >= self._most_workers

    def _has_workers(self) -> bool:
        return any(not seat.lost for seat in self.seats.all())

    def _fail_all(self, failure: failures.Failure, detail: str = "") -> None:
        while self.room.calls:
            self.room.next().fail(failure, detail)
        self._reporter.notice()

"""A function's backend in a router: it sends each call to a free endpoint, or queues it and reports demand.

Invariants:
- While a call waits, no worker is free. So a new call that finds a free worker overtakes nobody. With sticky
  routing that holds for each key.
- A call that finds a free worker touches nothing but that worker.
- All endpoints are for one revision: the function's serving one, or a newer one that the executor named, until
  the watch brings a change.
"""

import asyncio
import itertools
import logging
from collections.abc import Callable, Sized
from dataclasses import dataclass, field
from time import monotonic

from msgspec import structs

from fissile.base.retries import backoff
from fissile.base.tasks import Background
from fissile.http.heads import field as field_line
from fissile.http.proxy.calls import Refusal
from fissile.model.names import FUNCTION_UID, function_labels, function_of, qualifier_of
from fissile.model.resources.function import Function
from fissile.model.schema.fields import Key
from fissile.protocol.capacity import Capacity, EndpointSet
from fissile.services.router.balancing.call import Call
from fissile.services.router.balancing.demand import DemandReporter
from fissile.services.router.balancing.endpoints import Endpoint, EndpointPicker
from fissile.services.router.balancing.queue import QueueLimits, RequestQueue
from fissile.services.router.balancing.sticky import StickyPicker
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
    """What the backends of all functions share."""

    queue_limits: QueueLimits
    workers: WorkerIndex
    waiting_seconds: float | None
    capacity: Capacity
    router: str
    background: Background
    on_failure: Callable[[Call], None]
    sequence: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))  # of demand reports


class Backend:
    def __init__(self, function: Function, deps: BackendDeps) -> None:
        """`function` may stand for a version, as `FunctionVersion.as_function` describes."""
        self.key: Key = function.metadata.namespace, function_of(function.metadata.name)
        self.name, self.uid = function.metadata.name, function.metadata.uid
        self.running = self.ended = 0
        self.epoch = 0  # rises whenever the watch brings another serving revision
        self.revision = ""
        self.endpoints = EndpointPicker(function.spec.slots)
        self.queue = RequestQueue(deps.queue_limits, self._on_late)
        self._deps = deps
        self._reporter = DemandReporter(self, deps.capacity, deps.router, deps.sequence, deps.background)
        self._serving = self._lacks_room = ""
        self._is_contended = self._is_at_core_limit = self._is_app = self._awaits_overlap = False
        self._sticky: StickyPicker | None = None
        self.update(function)

    def update(self, function: Function) -> None:
        sticky = function.spec.state.sticky if function.spec.state else None
        if sticky != (self._sticky.sticky if self._sticky else None):
            self._sticky = StickyPicker(sticky, self.endpoints) if sticky else None
            self._send_queued()
        own = function.metadata
        self.fields = function_fields(structs.replace(own, name=self.key[1], uid=function_labels(own)[FUNCTION_UID]))
        if version := qualifier_of(own.name):
            self.fields += field_line(b"X-Fission-Function-Version", version.encode())
        serving, spec = function.status.serving_revision, function.call_settings
        style = function.status.serving_style if serving else "app" if spec.is_app else spec.style
        # A spec that is still on trial, or that failed it, says nothing about the workers that serve.
        if serving and serving == self._serving:
            self._set_style(style)
            return
        self._timeout, self.is_fdk, self._streaming = spec.call_seconds, spec.is_fdk, spec.streaming
        self._set_style(style)
        # Fn's timeout and a stream's limits start once a worker has the call.
        function_timeout = 0 if spec.is_fdk or spec.streaming else max(spec.function_timeout, 0)
        self._queue_timeout = self._deps.waiting_seconds or function_timeout or spec.load_seconds
        if not self.revision or serving not in ("", self.revision):
            self.endpoints.slots, self._once_only = spec.slots, spec.once_only and spec.slots > 0
        self._max_workers = spec.max_workers
        if serving != self._serving:
            self._serving = serving
            self.epoch += 1
            self._switch_to(serving)
            self._dispatch_queued()
        self.watch_for_overlap()

    @property
    def waiting(self) -> Sized:
        return self.queue.calls

    @property
    def call_seconds(self) -> float:
        return self._timeout

    def can_serve_queue(self) -> bool:
        return not self._once_only and self._live_workers() > 0

    def watch_for_overlap(self) -> None:
        slots = self.endpoints.slots
        self._awaits_overlap = slots == 0 or (self._is_app and slots > 1)

    def _set_style(self, style: str) -> None:
        self.preserves_host, self.is_lambda = bool(style) and not self.is_fdk, style.startswith("lambda")
        self._is_app = style == "app"
        self.is_plain = not (self.is_fdk or self.preserves_host)

    def close(self) -> None:
        """The function is deleted. Calls that a worker has still finish."""
        self._serving = ""
        self.epoch = -1
        self._switch_to("")
        self._fail_all(failures.NO_FUNCTION)

    def admit(self, call: Call) -> None:
        if self._streaming is not None and not call.take_streaming(self._streaming):
            return
        sticky = self._sticky
        while (endpoint := self.endpoints.take() if sticky is None else sticky.take(call)) is not None:
            if self._send(call, endpoint):
                if self._awaits_overlap and self.running > 1:
                    self._awaits_overlap = False
                    self._reporter.on_overlap()
                return
        if self.queue.would_time_out(self._queue_timeout) and not self._can_grow():
            call.fail(failures.OVERLOADED, self._lacks_room)
            return
        self._wait(call, first=False)
        reporter = self._reporter
        if not reporter.has_queue or len(self.queue.calls) + self.running >= reporter.news_from:
            reporter.update()

    def withdraw(self, call: Call) -> None:
        self.queue.leave(call)
        self._reporter.update()

    def on_refused(self, call: Call, refusal: Refusal) -> None:
        self._take_refusal(call, refusal)
        if call.request.gone:
            call.on_client_gone()
        elif self.epoch < 0:
            call.fail(failures.NO_FUNCTION)
        elif call.is_late:
            call.fail(self._timeout_failure(), self._lacks_room)
        else:
            self._wait(call, first=True)
        self._dispatch_queued()

    def on_end(self, endpoint: Endpoint) -> None:
        self.running -= 1
        self.ended += 1
        endpoint.refusals = 0
        if self._once_only:
            self._mark_lost(endpoint)
        elif endpoint.cooling_down and not endpoint.lost:
            endpoint.cooling_down = False
        elif self._is_contended:
            self._take_turns(endpoint)
        self.endpoints.release(endpoint)
        if self.queue.calls:
            self.queue.record_progress()
            self._send_queued()
            if not self.queue.calls:
                self._reporter.update()

    def on_failure(self, call: Call) -> None:
        self._deps.on_failure(call)

    def _on_worker(self, name: str, new: Worker | None) -> None:
        if new and new.ready and self.revision in new.revisions:
            self._add_endpoint(new.name, new.address, watched=True)
            self._dispatch_queued()
        # The executor's listing holds for a worker that the watch has not yet seen turn ready.
        elif (endpoint := self.endpoints.get(name)) and (endpoint.watched or new is None or new.stopping):
            endpoint.watched = endpoint.offered = False
            self.endpoints.refresh(endpoint)
            self._reporter.update(lost_a_worker=True)

    def on_endpoints(self, offered: EndpointSet, epoch: int) -> None:
        """`epoch` is the one in which the executor was asked."""
        first = offered.endpoints[0] if offered.endpoints else None
        if epoch != self.epoch and not (first and first.revision == self.revision):
            return
        self._is_contended, self._is_at_core_limit = offered.contended, offered.at_core_limit
        self._lacks_room = offered.lacks_room
        if first:
            self._switch_to(first.revision)
            self.endpoints.slots, self._once_only = first.slots, first.once_only
        for endpoint in self.endpoints.all():
            endpoint.offered = False
        for one in offered.endpoints:
            if one.revision == self.revision:
                self._add_endpoint(one.worker, one.address, watched=False)
        for endpoint in self.endpoints.all():
            self.endpoints.refresh(endpoint)
        self.endpoints.spread_over(one.worker for one in offered.endpoints[: offered.spread])
        self._dispatch_queued()
        if offered.failure and self.queue.calls and not self._live_workers():
            log.warning("start failed", extra={"function": self.key, "error": offered.failure})
            self._fail_all(failures.START_FAILED, offered.failure)

    def _send(self, call: Call, endpoint: Endpoint) -> bool:
        call.endpoint, call.revision, call.timeout = endpoint, self.revision, self._timeout
        self.running += 1
        refusal = endpoint.link.send(call)
        if refusal is not None:
            self._take_refusal(call, refusal)
        return refusal is None

    def _wait(self, call: Call, *, first: bool) -> None:
        if not self.queue.enter(call, self._queue_timeout, first=first):
            call.fail(failures.QUEUE_FULL)

    def _dispatch_queued(self) -> None:
        self._send_queued()
        self._reporter.update()

    def _send_queued(self) -> None:
        if self._sticky is not None:
            self._send_queued_by_key(self._sticky)
            return
        while self.queue.calls and (endpoint := self.endpoints.take()) is not None:
            call = self.queue.next()
            if not self._send(call, endpoint):
                self._wait(call, first=True)

    def _send_queued_by_key(self, sticky: StickyPicker) -> None:
        for call in list(self.queue.calls):
            while self.endpoints.has_free and call in self.queue.calls and (endpoint := sticky.take(call)) is not None:
                self.queue.leave(call)
                if not self._send(call, endpoint):
                    self._wait(call, first=True)

    def _take_refusal(self, call: Call, refusal: Refusal) -> None:
        endpoint = call.endpoint
        if self._sticky is not None:
            self._sticky.release(call)
        self.running -= 1
        if refusal != "busy":
            self._mark_lost(endpoint)
        elif not endpoint.cooling_down:
            endpoint.refusals += 1
            self._cool_down(endpoint, backoff(endpoint.refusals, first=0.002, longest=self._busy_seconds()))
        self.endpoints.release(endpoint)

    def _mark_lost(self, endpoint: Endpoint) -> None:
        endpoint.offered = False
        if not endpoint.lost:
            endpoint.refusals += 1
            self._cool_down(endpoint, backoff(endpoint.refusals, first=0.5, longest=5), lost=True)
            self._reporter.update(lost_a_worker=True)

    def _on_silence(self, worker: str) -> None:
        if endpoint := self.endpoints.get(worker):
            self._mark_lost(endpoint)

    def _take_turns(self, endpoint: Endpoint) -> None:
        """A freed slot goes to this router's next call at once, so the others would never find it free."""
        now, pause = monotonic(), self._busy_seconds()
        if not self.queue.calls:
            self._is_contended = False
        elif now - endpoint.turn_began > pause * TURN_PAUSES and not endpoint.cooling_down:
            self._cool_down(endpoint, pause * 1.5)

    def _cool_down(self, endpoint: Endpoint, seconds: float, *, lost: bool = False) -> None:
        if endpoint.timer is not None:
            endpoint.timer.cancel()
        endpoint.cooling_down, endpoint.lost = True, lost
        endpoint.timer = asyncio.get_running_loop().call_later(seconds, self._end_cooldown, endpoint)
        self.endpoints.refresh(endpoint)

    def _end_cooldown(self, endpoint: Endpoint) -> None:
        endpoint.cooling_down = endpoint.lost = False
        endpoint.turn_began = monotonic()
        self.endpoints.refresh(endpoint)
        self._dispatch_queued()

    def _busy_seconds(self) -> float:
        return BUSY_SECONDS * max(1, len(self.endpoints) / WORKERS_PER_BUSY_STEP)

    def _add_endpoint(self, name: str, address: str, *, watched: bool) -> None:
        endpoint = self.endpoints.get(name)
        if endpoint and endpoint.address != address:
            self.endpoints.forget(endpoint)
            endpoint = None
        if endpoint is None:
            link = self._deps.workers.connect(self.key[0], name, address, lambda: self._on_silence(name))
            if link is None:
                return
            self.endpoints.add(endpoint := Endpoint(name, address, link))
        endpoint.watched |= watched
        endpoint.offered |= not watched
        self.endpoints.refresh(endpoint)

    def _switch_to(self, revision: str) -> None:
        if revision == self.revision:
            return
        workers, namespace = self._deps.workers, self.key[0]
        workers.unfollow(namespace, self.revision)
        self.revision = revision
        for endpoint in self.endpoints.all():
            self.endpoints.forget(endpoint)
        if revision:
            for worker in workers.follow(namespace, revision, self._on_worker):
                self._add_endpoint(worker.name, worker.address, watched=True)

    def _on_late(self, call: Call) -> None:
        call.is_late = True  # if a worker has it now and refuses, it waits no more
        if call in self.queue.calls:
            self.withdraw(call)
            call.fail(self._timeout_failure(), self._lacks_room)

    def _timeout_failure(self) -> failures.Failure:
        if self._lacks_room:
            return failures.NO_ROOM
        if self._live_workers():
            return failures.WORKERS_FULL
        return failures.NO_EXECUTOR if self._reporter.failures else failures.START_TIMED_OUT

    def _can_grow(self) -> bool:
        return self._once_only or not (self._is_at_core_limit or self._live_workers() >= self._max_workers)

    def _live_workers(self) -> int:
        return sum(not endpoint.lost for endpoint in self.endpoints.all())

    def _fail_all(self, failure: failures.Failure, detail: str = "") -> None:
        while self.queue.calls:
            self.queue.next().fail(failure, detail)
        self._reporter.update()

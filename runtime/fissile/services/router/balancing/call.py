"""A call: one request on its way to a function and back, with its headers, metrics and failure.

Invariants:
- A call is sent again only after a refusal, which means that the function has seen nothing of it.
- Each call is counted once when its status is known, and ends once: by `on_end`, `fail`, `respond` or `on_client_gone`.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Protocol

from mypy_extensions import mypyc_attr

from fissile.http.heads import Response
from fissile.http.proxy.calls import Outcome, Refusal
from fissile.http.server.request import Request
from fissile.model.resources.streaming import Streaming
from fissile.model.schema.fields import Key
from fissile.services.router.balancing.endpoints import Endpoint
from fissile.services.router.messages import failures, streams
from fissile.services.router.messages.cors import Cors
from fissile.services.router.messages.headers import (
    chosen_id,
    log_id_field,
    new_log_id,
    request_fields,
    response_fields,
    shown_id,
    traceback_in,
    with_log_id,
    without_request_id,
)
from fissile.services.router.messages.responses import access_fields, access_log
from fissile.services.router.metrics import ByMethod, CallMetrics

CLIENT_LEFT = 499

Observer = Callable[["Call"], None]
"""Sees each call before it is sent."""


class Upstream(Protocol):
    """A function's Backend, as calls and listeners use it."""

    key: Key
    fields: bytes  # the header lines that name the function
    is_fdk: bool
    preserves_host: bool
    is_lambda: bool
    is_plain: bool  # none of those
    epoch: int  # negative once the function is deleted

    def admit(self, call: "Call") -> None: ...

    def withdraw(self, call: "Call") -> None: ...

    def on_refused(self, call: "Call", refusal: Refusal) -> None: ...

    def on_end(self, endpoint: Endpoint) -> None: ...

    def on_failure(self, call: "Call") -> None: ...


@dataclass(frozen=True, slots=True)
class RouteTarget:
    """The function that a route or the internal listener leads to, and how those calls are handled."""

    backend: Upstream
    path: str  # the route's template; empty for a call by name
    metrics: ByMethod
    cors: Cors | None
    observers: tuple[Observer, ...]
    shows_details: bool  # whether the client may be told why a start failed
    version: str = ""  # the FunctionVersion that the backend runs, if it is not the function's present code
    qualifier: str = ""  # the alias or version that the caller named


@mypyc_attr(allow_interpreted_subclasses=True)
class Call:
    __slots__ = (
        "_fields",
        "_metrics",
        "_on_ends",
        "began",
        "deadline",
        "detail",
        "endpoint",
        "failure",
        "id",
        "is_async",
        "is_late",
        "is_recorded",
        "request",
        "revision",
        "route_target",
        "status",
        "streaming",
        "target",
        "timeout",
    )

    request: Request
    route_target: RouteTarget
    target: bytes  # the path and query that the function sees
    _fields: bytes  # and its header lines
    id: bytes  # its log ID, which holds the request's
    began: float
    status: int  # 0 until it is known
    failure: failures.Failure | None
    detail: str  # the function's traceback, or more about the failure. Not for the public
    is_async: bool  # it gives way to the others in the queue
    is_recorded: bool  # whoever made it puts it in the history
    deadline: asyncio.TimerHandle | None  # for its time in the queue
    is_late: bool  # that deadline has passed
    endpoint: Endpoint  # this and the next two are set when it is sent
    revision: str
    timeout: float
    streaming: Streaming | None
    _metrics: CallMetrics
    _on_ends: tuple[Callable[[], None], ...]

    def __init__(self, request: Request, route_target: RouteTarget, target: bytes, parameters: bytes = b"") -> None:
        self.request = request
        self.route_target = route_target
        self.target = target
        chosen, ours = chosen_id(request), route_target.backend.fields + parameters
        self.id = log_id = new_log_id(chosen)
        if chosen is None:
            self._fields = request_fields(request.fields, request.target, ours, log_id)
        else:
            theirs = without_request_id(request.fields)
            self._fields = request_fields(theirs, request.target, ours + log_id_field(log_id), shown_id(log_id))
        self.began = monotonic()
        self.status = 0
        self.is_late = self.is_async = self.is_recorded = False
        self.detail = ""
        self.failure = self.deadline = self.streaming = None
        self._metrics = metrics = route_target.metrics[request.method]
        metrics.in_flight += 1
        self._on_ends = ()
        for observe in route_target.observers:
            observe(self)

    @property
    def fields(self) -> bytes:
        """A property, since compiled code would not see one that a subclass puts over an attribute."""
        return self._fields

    @fields.setter
    def fields(self, fields: bytes) -> None:
        self._fields = fields

    def at_end(self, action: Callable[[], None]) -> None:
        self._on_ends += (action,)

    def continue_request(self, log_id: bytes) -> None:
        """Takes the IDs of the request that this call is a part of."""
        self._fields, self.id = with_log_id(self._fields, self.id, log_id), log_id

    def respond(self, status: int, body: bytes, fields: bytes) -> None:
        """In the function's place, while no worker has the call."""
        self._end(status)
        self.request.respond(status, body, response_fields(fields, self.request, self.id, self.route_target.cors))

    def take_streaming(self, streaming: Streaming) -> bool:
        """False if the call has been failed, as it is not of that protocol."""
        self.streaming = streaming
        if failure := streams.refusal(streaming, self.request):
            self.fail(failure)
        return failure is None

    def take_traceback(self, response: Response) -> None:
        self.detail = traceback_in(response) or self.detail

    def on_refused(self, refusal: Refusal) -> None:
        self.route_target.backend.on_refused(self, refusal)

    def on_response(self, response: Response) -> None:
        self.status = status = response.status
        if status >= 500:
            self.take_traceback(response)
        if self.streaming is not None:
            response.fields = streams.response_fields(self.streaming, self.request, response)
        response.fields = response_fields(response.fields, self.request, self.id, self.route_target.cors)
        self._metrics.to_head[status].observe(monotonic() - self.began)

    def record(self, status: int) -> None:
        """The end of `on_response`, which has it inline for speed."""
        self.status = status
        self._metrics.to_head[status].observe(monotonic() - self.began)

    def on_end(self, outcome: Outcome) -> None:
        if outcome == "finished":
            self._end(CLIENT_LEFT)
        elif outcome == "abandoned":
            self._end_without_client()
        else:
            self.fail(_failure_of(outcome, self.streaming))
        self.route_target.backend.on_end(self.endpoint)

    def on_client_gone(self) -> None:
        """While no worker has the call."""
        self.route_target.backend.withdraw(self)
        self._end_without_client()

    def _end_without_client(self) -> None:
        if not self.status:  # Leaving is how a client ends a stream.
            self._metrics.failures[" ".join(failures.CLIENT_DISCONNECT)] += 1
        self._end(CLIENT_LEFT)

    def fail(self, failure: failures.Failure, detail: str = "") -> None:
        self.request.on_gone = None
        self.failure, self.detail = failure, detail
        self._metrics.failures[" ".join(failure.labels)] += 1
        self._end(failure.status)
        shown = detail if self.route_target.shows_details else ""
        failure.send(self.request, self.id, self.route_target.cors, shown, self._fields)

    def _end(self, default_status: int) -> None:
        metrics, seconds = self._metrics, monotonic() - self.began
        if not self.status:
            self.status = default_status
            metrics.to_head[self.status].observe(seconds)
        metrics.in_flight -= 1
        metrics.to_end.observe(seconds)
        if self.deadline is not None:
            self.deadline.cancel()
        if (self.status >= 500 or self.failure is not None) and not self.is_recorded:
            self.route_target.backend.on_failure(self)
        # They refer to the call, and a cycle would keep its body in memory until the collector runs.
        actions, self._on_ends = self._on_ends, ()
        for action in actions:
            action()


def _failure_of(outcome: Outcome, streaming: Streaming | None) -> failures.Failure:
    if outcome == "died":
        return failures.WORKER_DIED
    if streaming is None:
        return failures.TIMED_OUT
    is_idle = outcome == "idle" or (outcome == "timeout" and streaming.idle_seconds < streaming.max_seconds)
    return failures.STREAM_IDLE if is_idle else failures.STREAM_TOO_LONG


def log_call(call: Call) -> None:
    """The Observer that writes the access log."""

    def write() -> None:
        fields = access_fields(call.request, call.id, call.status)
        fields |= {"function": "/".join(call.route_target.backend.key), "seconds": round(monotonic() - call.began, 6)}
        if call.failure:
            fields["error"] = call.failure.message
        access_log.info("request", extra=fields)

    call.at_end(write)

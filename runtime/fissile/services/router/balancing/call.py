"""One request on its way to a function and back.

Invariants:
- A call is sent again only after a refusal, which means that the function has seen nothing of it.
- Each call is counted once when its status is known, and ends once: by `on_end`, `fail` or `on_client_gone`.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

from fissile.http.heads import Response
from fissile.http.proxy.calls import Outcome, Refusal
from fissile.http.server.request import Request
from fissile.services.router.balancing.endpoints import Endpoint
from fissile.services.router.messages import failures
from fissile.services.router.messages.cors import Cors
from fissile.services.router.messages.headers import new_request_id, request_fields, response_fields
from fissile.services.router.metrics import ByMethod

if TYPE_CHECKING:
    from fissile.services.router.balancing.backend import Backend

CLIENT_LEFT = 499

Observer = Callable[["Call"], None]
"""Sees each call before it is sent."""


@dataclass(frozen=True, slots=True)
class RouteTarget:
    """The way to one function from one route, or from the internal listener."""

    backend: "Backend"
    path: str  # the route's template; empty for a call by name
    meters: ByMethod
    cors: Cors | None
    observers: tuple[Observer, ...]
    explains: bool  # whether the client may be told why a start failed


class Call:
    __slots__ = (
        "_meter",
        "_on_ends",
        "began",
        "deadline",
        "failure",
        "fields",
        "id",
        "is_late",
        "leg",
        "request",
        "revision",
        "seat",
        "status",
        "target",
        "timeout",
    )

    revision: str
    timeout: float
    seat: Endpoint

    def __init__(self, request: Request, leg: RouteTarget, target: bytes, parameters: bytes = b"") -> None:
        self.request = request
        self.leg = leg
        self.target = target
        self.id = request_id = new_request_id()
        self.fields = request_fields(request, leg.backend.fields + parameters, request_id)
        self.began = monotonic()
        self.status = 0
        self.is_late = False
        self.failure: failures.Failure | None = None
        self.deadline: asyncio.TimerHandle | None = None
        self._meter = meter = leg.meters[request.method]
        meter.in_flight += 1
        self._on_ends: tuple[Callable[[], None], ...] = ()
        for observe in leg.observers:
            observe(self)

    def at_end(self, action: Callable[[], None]) -> None:
        self._on_ends += (action,)

    def on_refused(self, refusal: Refusal) -> None:
        self.leg.backend.on_refused(self, refusal)

    def on_response(self, response: Response) -> None:
        response.fields = response_fields(response.fields, self.request, self.id, self.leg.cors)
        self.status = status = response.status
        self._meter.to_head[status].observe(monotonic() - self.began)

    def on_end(self, outcome: Outcome) -> None:
        if outcome in ("finished", "abandoned"):
            self._end(CLIENT_LEFT)
        else:
            self.fail(failures.TIMED_OUT if outcome == "timeout" else failures.WORKER_DIED)
        self.leg.backend.on_end(self.seat)

    def on_client_gone(self) -> None:
        """While no worker has the call."""
        self.leg.backend.withdraw(self)
        self._end(CLIENT_LEFT)

    def fail(self, failure: failures.Failure, detail: str = "") -> None:
        self.request.on_gone = None
        self.failure = failure
        self._end(failure.status)
        failure.send(self.request, self.id, self.leg.cors, detail if self.leg.explains else "")

    def _end(self, status_if_unanswered: int) -> None:
        meter, seconds = self._meter, monotonic() - self.began
        if not self.status:
            self.status = status_if_unanswered
            meter.to_head[self.status].observe(seconds)
        meter.in_flight -= 1
        meter.to_end.observe(seconds)
        if self.deadline is not None:
            self.deadline.cancel()
        # They refer to the call, and a cycle would keep its body in memory until the collector runs.
        actions, self._on_ends = self._on_ends, ()
        for action in actions:
            action()

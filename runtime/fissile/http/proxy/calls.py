"""The interface through which a router sends a call to a worker, wherever that worker runs.

Invariants:
- Each `send` has exactly one result: a returned refusal, `on_refused`, or `on_end`.
- After a refusal the function has seen nothing and the request is whole, its body included. Only then may a
  call be sent again.
- No callback runs inside `send`, and any callback may call `send`.
- The worker's slot is free when `on_end` runs, which is before the client gets the response's last byte.
"""

from typing import Literal, Protocol

from fissile.http.heads import Response
from fissile.http.proxy.streams import StreamLimits
from fissile.http.server.request import Request

Refusal = Literal["busy", "gone", "unreachable"]
"""`busy`: try later. `gone`: that revision is not there, or is retired. `unreachable`: the connect failed."""

Outcome = Literal["finished", "abandoned", "timeout", "died", "idle", "too_long"]
"""`abandoned`: the client left, and the function has since responded or been cut off.
`idle` and `too_long`: a response that had begun passed its StreamLimits."""


CANCELLABLE = b"X-Fissile-Cancellable: 1\r\n"
"""Among a call's fields, it asks that the function's code be stopped if the sender leaves."""


def is_cancellable(fields: bytes) -> bool:
    """An FDK's headers have a prefix."""
    lines = b"\n" + fields
    return lines.find(b"\n" + CANCELLABLE) >= 0 or lines.find(b"\nFn-Http-H-" + CANCELLABLE) >= 0


class Call(Protocol):
    """One request on its way to a function. The sender makes it, and hears through it what happened."""

    request: Request
    revision: str
    target: bytes
    """The path and query that the function sees."""
    fields: bytes
    """The header lines that it sees, each ending in CRLF. `Host` and the body's framing are added for you."""
    timeout: float
    """The function's timeout. The agent enforces it; a remote link uses it to give up on a silent agent."""

    @property
    def streaming(self) -> StreamLimits | None:
        """With none, a response that has begun may take any time."""

    def on_refused(self, refusal: Refusal) -> None: ...

    def on_response(self, response: Response) -> None:
        """The function's response head, before it is relayed. `response.fields` may be replaced."""

    def on_end(self, outcome: Outcome) -> None:
        """After a failure, respond with `request.respond`, which cuts a response that has begun."""


class WorkerLink(Protocol):
    """A worker as a router sees it: an `Agent` in this process, a `RemoteWorker`, or a `WorkerOnRunner`."""

    def send(self, call: Call) -> Refusal | None:
        """Returns the refusal if it is known at once. Otherwise the link relays both bodies, or a tunnel."""

    def disconnect(self) -> None:
        """The sender has no more use for this worker. Calls in progress still finish."""

"""The dispatcher: one attempt to deliver an event to a function, and the classification of its result."""

from typing import Literal, NamedTuple

from fissile.dispatch.client import PreparedRequest, RouterClient
from fissile.http.client import IncompleteReply, NoReply, NotSent, Reply
from fissile.model.conditions import condition
from fissile.model.schema.fields import Condition

_QUOTED_BYTES = 300

# These are also values of metrics' labels and, capitalized, the reasons of conditions.
Outcome = Literal[
    "delivered",  # a 2xx
    "refused",  # a 3xx or 4xx
    "failed",  # a 5xx, a timeout, a dead worker or half a response
    "undelivered",  # the function has not run
    "interrupted",  # the connection broke, so nobody knows whether it has
]


class DeliveryResult(NamedTuple):
    outcome: Outcome
    message: str = ""
    reply: Reply | None = None

    def condition(self) -> Condition:
        holds = None if self.outcome == "interrupted" else self.outcome == "delivered"
        return condition("Delivered", holds, self.outcome.capitalize(), self.message)


def classify(reply: Reply | NoReply) -> DeliveryResult:
    if isinstance(reply, NotSent):
        return DeliveryResult("undelivered", str(reply))
    if isinstance(reply, NoReply):
        return DeliveryResult("failed" if isinstance(reply, IncompleteReply) else "interrupted", str(reply))
    if reply.ok:
        return DeliveryResult("delivered", "", reply)
    # The part of the platform that responded in the function's place. The router removes a function's own header.
    source = reply.head.get(b"x-fissile-error")
    # A function's own words stay out of the status, which more people can read.
    detail = reply.body[:_QUOTED_BYTES].decode(errors="replace").strip() if source else ""
    message = f"The call was answered with {reply.status}" + (f": {detail}" if detail else ".")
    if source in (b"router", b"executor") and reply.status not in (413, 414):  # those two are the event's own fault
        return DeliveryResult("undelivered", message, reply)
    return DeliveryResult("failed" if reply.status >= 500 else "refused", message, reply)


class Dispatcher:
    """Delivers events to functions. It keeps nothing between attempts: see `retry`."""

    def __init__(self, client: RouterClient) -> None:
        self.client = client

    async def attempt(self, request: PreparedRequest, body: bytes = b"") -> DeliveryResult:
        try:
            return classify(await self.client.call(request, body))
        except NoReply as error:
            return classify(error)

"""The dispatcher: attempts to deliver an event to a function, and the retry policy that decides on the next.

An event that is retried in place goes through `deliver`. A trigger that stores an event between its attempts, as a
timer does in its status, stores its `Attempts` too and calls `RetryPolicy.decide`.
"""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fissile.base.retries import backoff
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
    if source in (b"router", b"executor") and reply.status not in (400, 413, 414):  # those are the event's own fault
        return DeliveryResult("undelivered", message, reply)
    return DeliveryResult("failed" if reply.status >= 500 else "refused", message, reply)


class Dispatcher:
    """Delivers events to functions. It keeps nothing between attempts."""

    def __init__(self, client: RouterClient) -> None:
        self.client = client

    async def attempt(self, request: PreparedRequest, body: bytes = b"") -> DeliveryResult:
        try:
            return classify(await self.client.call(request, body))
        except NoReply as error:
            return classify(error)


FORGIVEN_INTERRUPTIONS = 3  # a router that stops breaks connections; so may a function that always dies mid-response


class Attempts(NamedTuple):
    """The ended attempts of one event."""

    total: int = 0
    failures: int = 0  # those that count against the policy's `retries`
    interruptions: int = 0


class Decision(NamedTuple):
    attempts: Attempts  # including the one just judged
    retry: bool
    is_failure: bool = False  # that one added to `failures`


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """Failures, after which the function may have run, are limited apart from attempts that did not reach it.

    A backoff is a first and a longest delay in seconds, and doubles from one to the other.
    """

    retries: int  # further attempts after failures
    backoff: tuple[float, float]
    max_undelivered: float = math.inf  # by default it goes on for as long as an outage lasts
    forgiven_interruptions: int = 0  # this many count as undelivered, and any more as failures
    undelivered_backoff: tuple[float, float] | None = None  # if set, the two kinds of attempt back off separately
    jitter: bool = True

    def decide(self, before: Attempts, outcome: Outcome) -> Decision:
        interruptions = before.interruptions + (outcome == "interrupted")
        is_forgiven = outcome == "interrupted" and interruptions <= self.forgiven_interruptions
        is_failure = outcome not in ("delivered", "undelivered") and not is_forgiven
        after = Attempts(before.total + 1, before.failures + is_failure, interruptions)
        if is_failure:
            return Decision(after, retry=after.failures <= self.retries, is_failure=True)
        return Decision(after, retry=outcome != "delivered" and after.total - after.failures < self.max_undelivered)

    def delay(self, decision: Decision) -> float:
        """The seconds until the next attempt."""
        total, failures, _ = decision.attempts
        if self.undelivered_backoff is None:
            return backoff(total, *self.backoff, jitter=self.jitter)
        if decision.is_failure:
            return backoff(failures, *self.backoff, jitter=self.jitter)
        return backoff(total - failures, *self.undelivered_backoff, jitter=self.jitter)


async def deliver(
    policy: RetryPolicy,
    attempt: Callable[[], Awaitable[DeliveryResult]],
    wait: Callable[[float, DeliveryResult, Decision], Awaitable[None]],
) -> DeliveryResult:
    """Returns the last attempt's result. `wait` sleeps for those seconds before each retry, or raises to give up."""
    attempts = Attempts()
    while (result := await attempt()).outcome != "delivered":
        decision = policy.decide(attempts, result.outcome)
        if not decision.retry:
            break
        attempts = decision.attempts
        await wait(policy.delay(decision), result, decision)
    return result

"""Decides what follows an attempt: success, a retry, or a dead letter, and what a destination is sent. No I/O."""

import base64
import json
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Literal, NamedTuple

from fissile.base.retries import backoff
from fissile.http.heads import JSON
from fissile.model.resources import invocation as config
from fissile.model.resources.invocation import Destination, InvocationConfig, seconds_or
from fissile.protocol.invocations import ID_PREFIX, Attempt
from fissile.state.records import Body, Invocation, Policy, Progress, StoredRequest, StoredResponse, Terms, new_id

MAX_INTERRUPTIONS = 20  # a call that brings down each router that takes it must not go round for ever
UNDELIVERED_SECONDS = 1

# Why a call was given up, in Fission's words where it has some, and the `condition` that its destination is told.
EXHAUSTED, EXPIRED, LEASE_EXPIRED = "retries exhausted", "expired", "retries exhausted (lease expired)"
_CONDITIONS = {"": "Success", "http_3xx": "Http4xx", "http_4xx": "Http4xx", EXPIRED: "EventAgeExceeded"}

Verdict = Literal[
    "responded",  # by the function, or by the platform for one that timed out, died or cannot start
    "undelivered",  # the function has seen nothing, and only a lack of room or an outage stood in the way
    "interrupted",  # it may have run, and the platform lost the outcome
    "unusable",  # no retry can help
]


class Ending(NamedTuple):
    verdict: Verdict
    error: str = ""  # for any caller to read; `attempt` may say more
    attempt: Attempt | None = None
    response: StoredResponse | None = None
    retry_after: float = 0


def policy_of(given: InvocationConfig | None, default_attempts: int = config.DEFAULT_ATTEMPTS) -> Policy:
    given = given or InvocationConfig()
    base = seconds_or(given.retry.backoff_base, config.DEFAULT_BACKOFF_BASE)
    return Policy(
        attempts=given.retry.max_attempts or default_attempts,
        backoff_base=base,
        backoff_cap=seconds_or(given.retry.backoff_cap, max(config.DEFAULT_BACKOFF_CAP, base)),
        jitter=given.retry.jitter is not False,
        max_age=seconds_or(given.max_age, config.DEFAULT_AGE),
        on_success=_name(given.on_success),
        on_failure=_name(given.on_failure),
    )


def _name(destination: Destination) -> str:
    return destination.function.target if destination.function else ""


def retry_after(value: bytes | None, now: float) -> float:
    """The seconds that a Retry-After header asks for, or 0."""
    text = (value or b"").decode("latin-1")
    if not text or (text.isascii() and text.isdigit()):
        return float(text[:18] or 0)
    try:
        return max(parsedate_to_datetime(text).timestamp() - now, 0)
    except (ValueError, OverflowError):
        return 0


def reason_not_to_start(call: Invocation, now: float) -> str:
    if call.progress.interruptions > MAX_INTERRUPTIONS:
        return LEASE_EXPIRED
    return EXPIRED if now > call.progress.deadline else ""


def give_up(call: Invocation, reason: str, now: float) -> None:
    progress, call.progress.reason = call.progress, reason
    if reason == EXPIRED:
        progress.error = "it grew older than its maxAge" + (f"; last, {progress.error}" if progress.error else "")
    call.finish("failed", now)


def apply(call: Invocation, ending: Ending, now: float, draw: float) -> None:
    """Changes a running call into what is to be stored. `draw` is a random number from 0 to 1."""
    progress, policy, status = call.progress, call.terms.policy, ending.response.status if ending.response else 0
    assert policy
    progress.error = ending.error
    if ending.attempt:
        progress.add(ending.attempt)
    if ending.verdict != "undelivered":
        call.response = ending.response
    if ending.verdict == "unusable":
        return give_up(call, "unusable", now)
    if ending.verdict == "undelivered":
        pause: float = UNDELIVERED_SECONDS
    elif ending.verdict == "interrupted":
        progress.interruptions += 1
        pause = backoff(progress.interruptions, 1, 60, jitter=False)
    elif 200 <= status < 300:
        return call.finish("succeeded", now)
    elif 300 <= status < 500 and status not in (408, 429):
        return give_up(call, f"http_{status // 100}xx", now)
    else:
        # A function that says "too many" waits for room as well, so only its age limits it.
        progress.failures += status != 429
        if progress.failures >= policy.attempts:
            return give_up(call, EXHAUSTED, now)
        tries = progress.attempts if status == 429 else progress.failures
        pause = backoff(tries, policy.backoff_base, policy.backoff_cap, jitter=False)
        pause *= 1 - draw / 2 if policy.jitter else 1
    due = now + max(pause, ending.retry_after * (1 + draw / 10 * policy.jitter))
    if due > progress.deadline:
        return give_up(call, EXPIRED, now)
    call.state, call.lease, call.due = "queued", "", due
    return None


def destination_of(
    call: Invocation, request: Body, policy_for: Callable[[str], Policy], max_depth: int
) -> Invocation | None:
    """The call that follows a finished one, whose `request` body that was."""
    policy, terms = call.terms.policy, call.terms
    name = policy and {"succeeded": policy.on_success, "failed": policy.on_failure}.get(call.state)
    if not name or terms.depth >= max_depth:
        return None
    response = call.response or StoredResponse(status=0)
    document = {
        "version": "1.0",
        "requestContext": {
            "invocationId": ID_PREFIX + call.id,
            "functionRef": "/".join(call.key),
            "condition": _CONDITIONS.get(call.progress.reason, "RetriesExhausted"),
            "attempts": call.progress.attempts,
            "depth": terms.depth,
        },
        **({"requestPayloadOmitted": True} if request.payload else {"requestPayload": _base64(request.data)}),
        "responseContext": {"statusCode": response.status, "truncated": response.body.size > len(response.body.data)},
        "responsePayload": _base64(response.body.data),
    }
    name, _, qualifier = name.partition(":")
    body, now, its_policy = json.dumps(document).encode(), call.due, policy_for(name)
    return Invocation(
        id=new_id(now),
        namespace=call.namespace,
        function=name,
        kind="async",
        state="queued",
        due=now,
        source=f"function/{call.function}",
        qualifier=qualifier,
        terms=Terms(
            created=now,
            request_id=terms.request_id,
            method="POST",
            path="/",
            depth=terms.depth + 1,
            parent=call.id,
            qualifier=qualifier,
            policy=its_policy,
        ),
        progress=Progress(deadline=now + its_policy.max_age),
        request=StoredRequest(url=b"/", target=b"/", fields=JSON, body=Body(body, size=len(body))),
    )


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()

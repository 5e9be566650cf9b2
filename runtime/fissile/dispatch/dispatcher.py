"""One attempt to hand a tick or an event to a function, and what its answer means."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from fissile.auth.keys import Keys
from fissile.base.metrics import Metric, render
from fissile.control.informer import Key
from fissile.dispatch.client import RouterClient, envelope, error_source, is_undelivered
from fissile.http.client import IncompleteReply, NoReply, NotSent, Reply
from fissile.model.conditions import condition
from fissile.model.invoking import function_scope
from fissile.model.resources.delivery import Skipped
from fissile.model.schema.fields import Condition, Resource

log = logging.getLogger(__name__)

DRAIN_SECONDS = 20  # how long a stopping service waits for its open calls
FORGIVEN_BREAKS = 3  # a router that stops breaks connections; so may a function that always dies mid-answer
TRIGGER_LABELS = ("trigger_namespace", "trigger_name")
_QUOTED_BYTES = 300


class DeliveryResult(NamedTuple):
    """`delivered` is a 2xx, `refused` a 3xx or 4xx, and `failed` a 5xx, a timeout or a dead worker.

    After `undelivered` the function has not run. After `interrupted`, a broken connection, nobody knows.
    """

    kind: Literal["delivered", "refused", "failed", "undelivered", "interrupted"]
    message: str = ""

    def condition(self) -> Condition:
        holds = None if self.kind == "interrupted" else self.kind == "delivered"
        return condition("Delivered", holds, self.kind.capitalize(), self.message)


class Skip(NamedTuple):
    """Ticks or events that were given up for one reason."""

    reason: str
    number: int
    message: str


def with_skips(skipped: Skipped, skips: Iterable[Skip], now: str) -> Skipped:
    for reason, number, message in skips:
        skipped = Skipped(total=skipped.total + number, last_time=now, last_reason=reason, last_message=message)
    return skipped


def outcome_of(answer: Reply) -> DeliveryResult:
    if answer.ok:
        return DeliveryResult("delivered")
    # A function's own words stay out of the status, which more people can read.
    detail = answer.body[:_QUOTED_BYTES].decode(errors="replace").strip() if error_source(answer) else ""
    message = f"The call was answered with {answer.status}" + (f": {detail}" if detail else ".")
    if is_undelivered(answer):
        return DeliveryResult("undelivered", message)
    return DeliveryResult("failed" if answer.status >= 500 else "refused", message)


def dispatch_metrics(role: str) -> tuple[Metric, Metric]:
    calls, skipped = "Attempts to call a trigger's function.", "Ticks or events that were given up."
    return (
        Metric(f"fissile_{role}_calls_total", "counter", calls, (*TRIGGER_LABELS, "outcome")),
        Metric(f"fissile_{role}_skipped_total", "counter", skipped, (*TRIGGER_LABELS, "reason")),
    )


class Dispatcher:
    """Calls functions for one role's triggers, and counts and logs what does not succeed."""

    def __init__(self, role: str, caller: RouterClient, keys: Keys) -> None:
        self._role, self._caller, self._keys = role, caller, keys.of("invoke")
        self._counts: defaultdict[Key, Counter[str]] = defaultdict(Counter)
        self._skips: defaultdict[Key, Counter[str]] = defaultdict(Counter)

    async def deliver(
        self,
        trigger: Key,
        function: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        method: str = "POST",
        subpath: str = "",
    ) -> DeliveryResult:
        namespace, counts = trigger[0], self._counts[trigger]
        keys = self._keys.scoped(function_scope(namespace, function))
        try:
            to = envelope(keys, namespace, function, headers.items(), method, subpath)
            outcome = outcome_of(await self._caller.call(to, body))
        except NotSent as error:
            outcome = DeliveryResult("undelivered", str(error))
        except IncompleteReply as error:
            outcome = DeliveryResult("failed", str(error))
        except NoReply as error:
            outcome = DeliveryResult("interrupted", str(error))
        counts[outcome.kind] += 1
        if outcome.kind not in ("delivered", "undelivered"):  # the latter may repeat for as long as an outage lasts
            self._warn("call failed", trigger, outcome=outcome.kind, detail=outcome.message)
        return outcome

    def report(self, trigger: Key, skip: Skip) -> None:
        self._skips[trigger][skip.reason.lower()] += skip.number
        self._warn("skipped", trigger, reason=skip.reason, count=skip.number, detail=skip.message)

    def _warn(self, what: str, trigger: Key, **fields: object) -> None:
        log.warning(f"{self._role} {what}", extra={"trigger": "/".join(trigger), **fields})

    def forget_deleted(self, old: Resource | None, new: Resource | None) -> None:
        if old and not new:
            self._counts.pop(old.key, None)
            self._skips.pop(old.key, None)

    def metrics(self) -> str:
        return render(
            {
                metric: {(*key, value): count for key, counts in by_trigger.items() for value, count in counts.items()}
                for metric, by_trigger in zip(dispatch_metrics(self._role), (self._counts, self._skips), strict=True)
            }
        )

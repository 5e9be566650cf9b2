"""How a consumer is doing, for its conditions and its metrics."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection

from fissile.base import metrics
from fissile.model.conditions import condition
from fissile.model.schema.fields import Condition
from fissile.services.queues.subscription import Subscription

log = logging.getLogger(__name__)

DELIVERING = "Delivering"
TROUBLE_SECONDS = 45  # longer than the longest pause between tries, so that lasting trouble shows without a gap
OUTCOMES = ("succeeded", "error_topic", "returned")


class Health:
    def __init__(self, subscription: Subscription, on_change: Callable[[], None]) -> None:
        self.ready = condition("Ready", None, "Connecting")
        self.outcomes: Counter[str] = Counter()
        self.retries = self.held = 0
        self.series = metrics.labels({"trigger_namespace": subscription.namespace, "trigger_name": subscription.name})
        self._subscription, self._on_change = subscription, on_change
        self._trouble: Condition | None = None
        self._trouble_ends = 0.0

    def connection(self, holds: bool, reason: str, message: str = "") -> None:
        before, self.ready = self.ready, condition("Ready", holds, reason, self._subscription.redacted(message))
        if self.ready != before:
            self._tell(self.ready)

    def trouble(self, reason: str, message: str) -> None:
        """A message is held up. Only the first of a spell is told, as there may be thousands."""
        if self._trouble is None or time.monotonic() > self._trouble_ends:
            self._trouble = condition(DELIVERING, False, reason, self._subscription.redacted(message))
            self._tell(self._trouble)
        if self._trouble.reason == reason:
            self._trouble_ends = time.monotonic() + TROUBLE_SECONDS

    def conditions(self) -> list[Condition]:
        if self._trouble and time.monotonic() <= self._trouble_ends:
            return [self.ready, self._trouble]
        return [self.ready, condition(DELIVERING, True, "NothingHeldUp")]

    def _tell(self, news: Condition) -> None:
        trigger = f"{self._subscription.namespace}/{self._subscription.name}"
        fields = {"trigger": trigger, "reason": news.reason, "detail": news.message}
        log.log(logging.INFO if news.status == "True" else logging.WARNING, "queue consumer", extra=fields)
        self._on_change()


def exposition(consumers: Collection[Health]) -> str:
    def of_each(name: str, type_: str, help_: str, value: Callable[[Health], int]) -> str:
        return metrics.family(f"fissile_queue_{name}", type_, help_, [("", c.series, value(c)) for c in consumers])

    outcomes = [("", f'{c.series},outcome="{name}"', c.outcomes[name]) for c in consumers for name in OUTCOMES]
    return (
        metrics.family("fissile_queue_messages_total", "counter", "Messages, by how they ended.", outcomes)
        + of_each("retries_total", "counter", "Calls after a message's first.", lambda c: c.retries)
        + of_each("held_messages", "gauge", "Messages received and not yet acknowledged.", lambda c: c.held)
        + of_each("connected", "gauge", "Whether the broker is reached.", lambda c: int(c.ready.status == "True"))
    )

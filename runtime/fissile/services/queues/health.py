"""How a consumer is doing, for its conditions and its metrics."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection

from fissile.base.metrics import Metric, render
from fissile.model.conditions import condition
from fissile.model.schema.fields import Condition
from fissile.services.queues.subscription import Subscription

log = logging.getLogger(__name__)

DELIVERING = "Delivering"
TROUBLE_SECONDS = 45  # longer than the longest pause between tries, so that lasting trouble shows without a gap
OUTCOMES = ("succeeded", "error_topic", "returned")

_LABELS = ("trigger_namespace", "trigger_name")
MESSAGES = Metric("fissile_queue_messages_total", "counter", "Messages, by how they ended.", (*_LABELS, "outcome"))
RETRIES = Metric("fissile_queue_retries_total", "counter", "Calls after a message's first.", _LABELS)
HELD = Metric("fissile_queue_held_messages", "gauge", "Messages received and not yet acknowledged.", _LABELS)
CONNECTED = Metric("fissile_queue_connected", "gauge", "Whether the broker is reached.", _LABELS)


class Health:
    def __init__(self, subscription: Subscription, on_change: Callable[[], None]) -> None:
        self.ready = condition("Ready", None, "Connecting")
        self.outcomes: Counter[str] = Counter()
        self.retries = self.held = 0
        self.key = subscription.namespace, subscription.name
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
    return render(
        {
            MESSAGES: {(*each.key, name): each.outcomes[name] for each in consumers for name in OUTCOMES},
            RETRIES: {each.key: each.retries for each in consumers},
            HELD: {each.key: each.held for each in consumers},
            CONNECTED: {each.key: each.ready.status == "True" for each in consumers},
        }
    )

"""A consumer's health: its conditions, when they are written, its report and its metrics."""

import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from fissile.base.metrics import Metric, render
from fissile.dispatch.recording import TRIGGER_LABELS
from fissile.model.conditions import condition
from fissile.model.resources.queuetrigger import MessageQueueTrigger
from fissile.model.schema.fields import Condition
from fissile.services.queues.activity import MAX_ERROR_CHARACTERS, Report
from fissile.services.queues.subscription import Subscription

log = logging.getLogger(__name__)

DELIVERING = "Delivering"
ERROR_SECONDS = 45  # longer than the longest pause between tries, so that a lasting error shows without a gap
OUTCOMES = ("succeeded", "error_topic", "returned")
QUIET_SECONDS = 5  # most consumers have connected by then, and then that is their only write
REWORD_SECONDS = 60
# Their messages quote a client or KEDA, and may differ at each attempt.
_QUOTING = ("BrokerFailed", "ScalerFailed", "WaitingForKeda", "MessageFailing", "FunctionUnreachable")

MESSAGES = Metric(
    "fissile_queue_messages_total", "counter", "Queue messages that were processed.", (*TRIGGER_LABELS, "outcome")
)
RETRIES = Metric("fissile_queue_retries_total", "counter", "Retried calls for queue messages.", TRIGGER_LABELS)
HELD = Metric("fissile_queue_held_messages", "gauge", "Queue messages held until acknowledged.", TRIGGER_LABELS)
CONNECTED = Metric("fissile_queue_connected", "gauge", "1 if the consumer is connected to its broker.", TRIGGER_LABELS)


class Health:
    def __init__(self, subscription: Subscription, on_change: Callable[[], None]) -> None:
        self.ready = condition("Ready", None, "Connecting")
        self.outcomes: Counter[str] = Counter()
        self.retries = self.held = self.failures = 0
        self.key = subscription.namespace, subscription.name
        self._subscription, self._on_change = subscription, on_change
        self._error: Condition | None = None
        self._error_expires = 0.0
        self._last_error, self._last_error_time = "", 0
        self._id, self._began = secrets.token_hex(8), time.monotonic()

    def set_ready(self, holds: bool, reason: str, message: str = "") -> None:
        before, self.ready = self.ready, condition("Ready", holds, reason, self._subscription.redacted(message))
        if self.ready != before:
            self._announce(self.ready)

    def report_error(self, reason: str, message: str) -> None:
        """A message is held up. Only the first error of a series is reported, as there may be thousands."""
        if self._error is None or time.monotonic() > self._error_expires:
            self._error = condition(DELIVERING, False, reason, self._subscription.redacted(message))
            self._announce(self._error)
        if self._error.reason == reason:
            self._error_expires = time.monotonic() + ERROR_SECONDS

    def note_error(self, why: str) -> None:
        """For the next report. `why` must quote no client and no response, as those may repeat a message."""
        self._last_error, self._last_error_time = why, int(time.time())

    def report(self, backlog: int | None = None, uncounted: int = 0) -> Report:
        return Report(
            trigger=self.key,
            consumer=self._id,
            age_seconds=time.monotonic() - self._began,
            failures=self.failures,
            last_error=self._subscription.redacted(self._last_error)[:MAX_ERROR_CHARACTERS],
            last_error_time=self._last_error_time,
            backlog=backlog,
            uncounted=uncounted,
        )

    def conditions(self) -> list[Condition]:
        if self._error and time.monotonic() <= self._error_expires:
            return [self.ready, self._error]
        return [self.ready, condition(DELIVERING, True, "NothingHeldUp")]

    def _announce(self, changed: Condition) -> None:
        fields = {"trigger": "/".join(self.key), "reason": changed.reason, "detail": changed.message}
        log.log(logging.INFO if changed.status == "True" else logging.WARNING, "queue consumer", extra=fields)
        self._on_change()


def conditions_to_write(
    trigger: MessageQueueTrigger, wanted: Iterable[Condition], unknown_for: float, written_ago: float
) -> list[Condition] | None:
    """None if it is too early to write. `unknown_for` is how long Ready has been neither true nor false.

    Fission's CLI updates a trigger with a read and a write, and fails if its status changes between the two.
    """
    found = []
    for new in wanted:
        if new.status == "Unknown" and unknown_for < QUIET_SECONDS:
            return None
        old = trigger.status.condition(new.type)
        if old and old.observed_generation == trigger.metadata.generation and old.reason == new.reason:
            new = old if new.reason in _QUOTING and written_ago < REWORD_SECONDS else new
        found.append(new)
    return found


def render_metrics(consumers: Collection[Health]) -> str:
    return render(
        {
            MESSAGES: {(*each.key, name): each.outcomes[name] for each in consumers for name in OUTCOMES},
            RETRIES: {each.key: each.retries for each in consumers},
            HELD: {each.key: each.held for each in consumers},
            CONNECTED: {each.key: each.ready.status == "True" for each in consumers},
        }
    )

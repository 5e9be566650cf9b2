"""Which of a trigger's conditions are written now. No I/O.

Fission's CLI updates a trigger with a read and a write, and fails if its status changes between the two.
"""

from collections.abc import Iterable

from fissile.model.resources.queuetrigger import MessageQueueTrigger
from fissile.model.schema.fields import Condition

QUIET_SECONDS = 5  # most consumers have connected by then, and then that is their only write
REWORD_SECONDS = 60
# Their messages quote a client or KEDA, and may differ at each attempt.
_QUOTING = ("BrokerFailed", "ScalerFailed", "WaitingForKeda", "MessageFailing", "FunctionUnreachable")


def to_write(
    trigger: MessageQueueTrigger, wanted: Iterable[Condition], unknown_for: float, written_ago: float
) -> list[Condition] | None:
    """None if it is too early to write. `unknown_for` is how long Ready has been neither true nor false."""
    found = []
    for new in wanted:
        if new.status == "Unknown" and unknown_for < QUIET_SECONDS:
            return None
        old = trigger.status.condition(new.type)
        if old and old.observed_generation == trigger.metadata.generation and old.reason == new.reason:
            new = old if new.reason in _QUOTING and written_ago < REWORD_SECONDS else new
        found.append(new)
    return found

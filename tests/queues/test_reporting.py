"""What reaches a queue trigger's status, and when."""

import pytest
from msgspec.structs import replace

from fissile.model.conditions import condition
from fissile.model.resources.queuetrigger import Start
from fissile.services.queues.health import conditions_to_write
from fissile.services.queues.subscription import start_of, subscription_of
from tests.queues.plans import CREATED, trigger

CONNECTING, CONSUMING = condition("Ready", None, "Connecting"), condition("Ready", True, "Consuming")
REFUSED, RESET = (condition("Ready", False, "BrokerFailed", message) for message in ("refused", "reset"))
NO_HOST, NO_PORT = (condition("Ready", False, "InvalidSpec", message) for message in ("host", "port"))


@pytest.mark.parametrize(
    ("live", "wanted", "unknown_for", "written_ago", "written"),
    [
        (CONSUMING, CONNECTING, 4, 100, None),
        (CONSUMING, CONNECTING, 5, 0, [CONNECTING]),
        (CONSUMING, REFUSED, 0, 0, [REFUSED]),
        (REFUSED, RESET, 0, 59, [REFUSED]),
        (REFUSED, RESET, 0, 60, [RESET]),
        (replace(REFUSED, observed_generation=7), RESET, 0, 0, [RESET]),
        (NO_HOST, NO_PORT, 0, 0, [NO_PORT]),
    ],
)
def test_passing_states_and_new_wordings_wait(live, wanted, unknown_for, written_ago, written):
    one = trigger()
    one = replace(one, status=replace(one.status, conditions=[live]))
    assert conditions_to_write(one, [wanted], unknown_for, written_ago) == written


def test_kafka_is_read_from_the_triggers_creation_or_from_the_edit_that_named_the_topic():
    def start(known, **spec):
        one = trigger(messageQueueType="kafka", metadata={"bootstrapServers": "kafka:9092"}, **spec)
        return start_of(one, subscription_of(one, {}, {}), known, CREATED + 100)

    first = start(Start())
    assert (first.time, start(first, maxRetries=3), start(first, topic="other").time) == (CREATED, first, CREATED + 100)

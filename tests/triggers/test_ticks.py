import pytest

from fissile.model.resources.timetrigger import Tick, TimeTriggerStatus
from fissile.model.settings.timer import TimerSettings
from fissile.triggers.connection import Answer
from fissile.triggers.delivery import Outcome, outcome_of
from fissile.triggers.timer.ticks import plan
from fissile.wire.heads import Response

CRON, SETTINGS = "@every 100s", TimerSettings(catch_up_seconds=50, attempts=3)
DELIVERED, REFUSED, FAILED = Outcome("delivered"), Outcome("refused"), Outcome("failed")


def tick(state, time=1000, attempts=1, caller="me", retry_at=0):
    return Tick(time=time, state=state, attempts=attempts, caller=caller, retry_at=retry_at)


ROWS = {
    "not due": (Tick(), None, 1099, Tick(), 1100),
    "due": (Tick(), None, 1100, tick("Calling", 1100), None),
    "an outage leaves the latest": (Tick(), None, 1550, tick("Calling", 1500), None),
    "too late": (Tick(), None, 1551, tick("Missed", 1500, 0, ""), 1600),
    "an open call holds the next tick": (tick("Calling"), None, 1300, tick("Calling"), None),
    "which follows when it ends": (tick("Calling"), DELIVERED, 1310, tick("Calling", 1300), None),
    "delivered": (tick("Calling"), DELIVERED, 1001, tick("Delivered"), 1100),
    "refused": (tick("Calling"), REFUSED, 1001, tick("Failed"), 1100),
    "failed": (tick("Calling", attempts=2), FAILED, 1010, tick("Retrying", attempts=2, retry_at=1012), 1012),
    "out of attempts": (tick("Calling", attempts=3), FAILED, 1010, tick("Failed", attempts=3), 1100),
    "another's retry": (tick("Retrying", caller="x", retry_at=1005), None, 1020, tick("Calling", attempts=2), None),
    "a tick ends the retries": (tick("Retrying", retry_at=1150), None, 1100, tick("Calling", 1100), None),
    "another's open call": (tick("Calling", caller="x"), None, 1020, tick("Interrupted", caller="x"), 1100),
}


@pytest.mark.parametrize(("before", "outcome", "now", "after", "wake_at"), ROWS.values(), ids=ROWS)
def test_plan(before, outcome, now, after, wake_at):
    found = plan(CRON, TimeTriggerStatus(cron=CRON, since=1000, last_tick=before), outcome, now, "me", SETTINGS)
    assert (found.tick, found.wake_at) == (after, wake_at)


@pytest.mark.parametrize("status", [TimeTriggerStatus(), TimeTriggerStatus(cron="@daily", since=1000)])
def test_a_new_schedule_counts_from_now(status):
    assert plan(CRON, status, None, 5007, "me", SETTINGS) == (5007, Tick(), None, 5107)


def test_a_stopping_leader_records_its_call_and_leaves_the_next_tick():
    status = TimeTriggerStatus(cron=CRON, since=1000, last_tick=tick("Calling"))
    found = plan(CRON, status, DELIVERED, 1100, "me", SETTINGS, stopping=True)
    assert (found.since, found.tick) == (1000, tick("Delivered"))


@pytest.mark.parametrize(
    ("status", "from_router", "kind"),
    [
        (204, False, "delivered"),
        (302, False, "delivered"),
        (404, False, "refused"),
        (404, True, "failed"),
        (429, False, "failed"),
        (500, False, "failed"),
    ],
)
def test_what_an_answer_means(status, from_router, kind):
    head = Response(b"HTTP/1.1 %d \r\n%b\r\n" % (status, b"X-Fissile-Error: router\r\n" if from_router else b""))
    outcome = outcome_of(Answer(head, b"words"))
    assert (outcome.kind, "words" in outcome.message) == (kind, from_router)

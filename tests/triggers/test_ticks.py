import pytest

from fissile.dispatch.dispatcher import DeliveryResult
from fissile.model.resources.timetrigger import Tick, TimeTriggerStatus
from fissile.services.timer.ticks import plan
from fissile.settings.triggers import TimerSettings

CRON, SETTINGS = "@every 100s", TimerSettings(catch_up_seconds=50, attempts=3)
DELIVERED, REFUSED, FAILED = DeliveryResult("delivered"), DeliveryResult("refused"), DeliveryResult("failed")
UNDELIVERED, INTERRUPTED = DeliveryResult("undelivered"), DeliveryResult("interrupted")


def tick(state, time=1000, attempts=1, caller="me", retry_at=0, failures=0):
    return Tick(time=time, state=state, attempts=attempts, caller=caller, retry_at=retry_at, failures=failures)


ROWS = {
    "not due": (Tick(), None, 1099, Tick(), 1100),
    "due": (Tick(), None, 1100, tick("Calling", 1100), None),
    "an outage leaves the latest": (Tick(), None, 1550, tick("Calling", 1500), None),
    "too late": (Tick(), None, 1551, tick("Missed", 1500, 0, ""), 1600),
    "an open call holds the next tick": (tick("Calling"), None, 1300, tick("Calling"), None),
    "which follows when it ends": (tick("Calling"), DELIVERED, 1310, tick("Calling", 1300), None),
    "delivered": (tick("Calling"), DELIVERED, 1001, tick("Delivered"), 1100),
    "refused": (tick("Calling"), REFUSED, 1001, tick("Failed", failures=1), 1100),
    "failed": (tick("Calling"), FAILED, 1001, tick("Failed", failures=1), 1100),
    "it may have run": (tick("Calling"), INTERRUPTED, 1001, tick("Interrupted", failures=1), 1100),
    "undelivered": (tick("Calling", attempts=2), UNDELIVERED, 1010, tick("Retrying", attempts=2, retry_at=1012), 1012),
    "out of attempts": (tick("Calling", attempts=3), UNDELIVERED, 1010, tick("Missed", attempts=3), 1100),
    "another's retry": (tick("Retrying", caller="x", retry_at=1005), None, 1020, tick("Calling", attempts=2), None),
    "a tick ends the retries": (tick("Retrying", retry_at=1150), None, 1100, tick("Calling", 1100), None),
    "another's open call": (tick("Calling", caller="x"), None, 1020, tick("Interrupted", caller="x"), 1100),
}


@pytest.mark.parametrize(("before", "outcome", "now", "after", "wake_at"), ROWS.values(), ids=ROWS)
def test_plan(before, outcome, now, after, wake_at):
    found = plan(CRON, TimeTriggerStatus(cron=CRON, since=1000, last_tick=before), outcome, now, "me", SETTINGS)
    assert (found.tick, found.wake_at) == (after, wake_at)


@pytest.mark.parametrize(
    ("attempts", "failures", "outcome", "state"),
    [
        (3, 0, FAILED, "Retrying"),
        (3, 1, UNDELIVERED, "Retrying"),
        (2, 1, FAILED, "Failed"),
        (4, 1, UNDELIVERED, "Failed"),
    ],
)
def test_a_triggers_retries_are_counted_apart_from_undelivered_attempts(attempts, failures, outcome, state):
    status = TimeTriggerStatus(cron=CRON, since=1000, last_tick=tick("Calling", attempts=attempts, failures=failures))
    found = plan(CRON, status, outcome, 1010, "me", SETTINGS, retries=1)
    assert (found.tick.state, found.skips) == (state, ())


@pytest.mark.parametrize(
    ("before", "outcome", "now", "skips"),
    [
        (Tick(), None, 1100, []),
        (Tick(), None, 1550, [("Outage", 4)]),
        (Tick(), None, 1551, [("Outage", 4), ("Outage", 1)]),
        (Tick(), None, 1000 + 10**9, [("Outage", 366 * 864 - 1)]),
        (tick("Calling"), FAILED, 1110, []),
        (tick("Calling"), DELIVERED, 1310, [("Overlap", 2)]),
        (tick("Calling", attempts=3), UNDELIVERED, 1010, [("Undelivered", 1)]),
        (tick("Retrying", retry_at=1150), None, 1100, [("Undelivered", 1)]),
        (tick("Retrying", retry_at=1150, failures=1), None, 1100, []),
        (tick("Calling"), INTERRUPTED, 1010, [("Interrupted", 1)]),
        (tick("Calling", caller="x"), None, 1220, [("Interrupted", 1), ("Outage", 1)]),
    ],
)
def test_each_tick_that_is_given_up_is_counted_once(before, outcome, now, skips):
    found = plan(CRON, TimeTriggerStatus(cron=CRON, since=1000, last_tick=before), outcome, now, "me", SETTINGS)
    assert [skip[:2] for skip in found.skips] == skips
    after = TimeTriggerStatus(cron=CRON, since=found.since, last_tick=found.tick)
    assert plan(CRON, after, None, now, "me", SETTINGS).skips == ()


@pytest.mark.parametrize("status", [TimeTriggerStatus(), TimeTriggerStatus(cron="@daily", since=1000)])
def test_a_new_schedule_counts_from_now(status):
    assert plan(CRON, status, None, 5007, "me", SETTINGS) == (5007, Tick(), None, 5107, ())


def test_a_stopping_leader_records_its_call_and_leaves_the_next_tick():
    status = TimeTriggerStatus(cron=CRON, since=1000, last_tick=tick("Calling"))
    found = plan(CRON, status, DELIVERED, 1100, "me", SETTINGS, stopping=True)
    assert (found.since, found.tick) == (1000, tick("Delivered"))

"""Each trigger type's retry policy, over whole series of outcomes."""

from dataclasses import replace

import pytest

from fissile.dispatch.dispatcher import Attempts, DeliveryResult, deliver
from fissile.services.queues import processor
from fissile.services.timer import ticks
from fissile.services.watcher import watch
from fissile.settings.triggers import TimerSettings

OK, REFUSED, FAILED, DOWN, BROKEN = "delivered", "refused", "failed", "undelivered", "interrupted"
END = None


def timer(retries, attempts=3):
    return ticks.retry_policy(TimerSettings(attempts=attempts), retries)


watcher, queue = watch.retry_policy, processor.retry_policy

# A policy, the outcomes of an event's attempts, and the delay after each.
ROWS = {
    "a timer stops at success": (timer(5), [OK], [END]),
    "a timer does not repeat a 4xx": (timer(0), [REFUSED], [END]),
    "a timer's retries cover a 4xx": (timer(2), [REFUSED, FAILED, REFUSED], [1, 2, END]),
    "a timer forgives no interruption": (timer(0), [BROKEN], [END]),
    "a timer gives an outage up": (timer(5), [DOWN] * 3, [1, 2, END]),
    "a timer limits the two apart": (timer(1), [DOWN, FAILED, DOWN, FAILED], [1, 2, 4, END]),
    "a timer's longest delay": (timer(0, 20), [DOWN] * 11, [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]),
    "a watch does not repeat a 4xx": (watcher(0), [REFUSED], [END]),
    "a watch outlasts an outage": (watcher(0), [*[DOWN] * 8, OK], [1, 2, 4, 8, 16, 32, 60, 60, END]),
    "a watch forgives three interruptions": (watcher(0), [BROKEN] * 4, [1, 2, 4, END]),
    "a watch has one backoff": (watcher(1), [DOWN, FAILED, DOWN, FAILED], [1, 2, 4, END]),
    "a queue's retries cover a 4xx": (queue(2), [REFUSED, FAILED, REFUSED], [0.1, 0.2, END]),
    "a queue outlasts an outage": (queue(0), [DOWN] * 8, [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5]),
    "a queue has two backoffs": (queue(2), [DOWN, DOWN, FAILED, DOWN, FAILED], [0.1, 0.2, 0.1, 0.4, 0.2]),
    "a queue's longest delay": (queue(20), [FAILED] * 10, [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30]),
    "a queue forgives three interruptions": (queue(0), [BROKEN] * 4, [0.1, 0.2, 0.4, END]),
    "an outage after them uses up no try": (queue(1), [*[BROKEN] * 4, DOWN, DOWN], [0.1, 0.2, 0.4, 0.1, 0.8, 1.6]),
}


@pytest.mark.parametrize(("policy", "outcomes", "delays"), ROWS.values(), ids=ROWS)
def test_the_delay_after_each_outcome(policy, outcomes, delays):
    policy, attempts, found = replace(policy, jitter=False), Attempts(), []
    for outcome in outcomes:
        decision = policy.decide(attempts, outcome)
        attempts = decision.attempts
        found.append(policy.delay(decision) if decision.retry else END)
    assert found == delays


def test_only_a_timer_has_no_jitter():
    assert [policy.jitter for policy in (timer(0), watcher(0), queue(0))] == [False, True, True]


@pytest.mark.parametrize("last", [OK, FAILED])
async def test_the_loop_waits_between_attempts_and_returns_the_last_result(last):
    outcomes, waits = iter([DOWN, REFUSED, last]), []

    async def attempt():
        return DeliveryResult(next(outcomes))

    async def wait(seconds, result, decision):
        waits.append((seconds, result.outcome, decision.is_failure))

    assert (await deliver(timer(1), attempt, wait)).outcome == last
    assert waits == [(1, DOWN, False), (2, REFUSED, True)]

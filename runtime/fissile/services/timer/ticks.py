"""Decides a timer's next status: which tick to fire, retry or skip. No I/O; the time is passed in.

- An attempt is made only by the leader whose write put it in the status, so no two leaders make the same one.
- An attempt whose leader stopped is not made again, as the function may have run.
- A timer has one call open at most. Of the ticks that came meanwhile, or in an outage, only the latest is taken.
- A tick that is not known to have reached the function is counted as skipped, in the write that gives it up.
"""

from typing import NamedTuple

from msgspec.structs import replace

from fissile.dispatch.dispatcher import Attempts, DeliveryResult, Outcome, RetryPolicy
from fissile.dispatch.recording import Skip
from fissile.model.conditions import condition, timestamp
from fissile.model.cron import Schedule, parse_cron
from fissile.model.resources.timetrigger import Tick, TimeTriggerStatus
from fissile.model.schema.fields import Condition
from fissile.settings.triggers import TimerSettings

LONGEST_COUNTED_SECONDS = 366 * 86400  # of one outage, as counting takes time, and a clock may have been set


class TickPlan(NamedTuple):
    since: int
    tick: Tick
    delivered: Condition | None  # the condition Delivered, if it changes
    wake_at: int | None  # None while a call is open
    skips: tuple[Skip, ...] = ()


def retry_policy(settings: TimerSettings, retries: int) -> RetryPolicy:
    """No interruption is forgiven: a tick runs at most once unless its trigger asks for retries."""
    return RetryPolicy(retries=retries, max_undelivered=settings.attempts, backoff=(1, 300), jitter=False)


def plan(
    cron: str,
    status: TimeTriggerStatus,
    result: DeliveryResult | None,
    now: int,
    leader: str,
    settings: TimerSettings,
    *,
    retries: int = 0,
    stopping: bool = False,
) -> TickPlan:
    """`result` is that of the attempt in the status, if `leader` made it and it has ended."""
    schedule, tick, delivered = parse_cron(cron), status.last_tick, None
    since = status.since if status.cron == cron and status.since else max(now, tick.time)
    was_calling = tick.state == "Calling" and tick.caller == leader
    skips: list[Skip] = []

    if was_calling:
        if result is None:
            return TickPlan(since, tick, None, None)
        tick, delivered = _after_attempt(tick, result.outcome, now, retry_policy(settings, retries)), result.condition()
        if tick.state in ("Missed", "Interrupted"):
            why = f"The tick of {timestamp(tick.time)} was given up. {result.message}"
            skips.append(Skip(delivered.reason, 1, why))
    elif tick.state == "Calling":
        tick = replace(tick, state="Interrupted")
        why = f"The timer stopped in its call for {timestamp(tick.time)}."
        delivered = DeliveryResult("interrupted", why).condition()
        skips.append(Skip(delivered.reason, 1, why))
    if stopping:
        return TickPlan(since, tick, delivered, None, tuple(skips))

    if (due := schedule.latest(since, now)) is not None:
        if tick.state == "Retrying" and not tick.failures:
            why = f"The tick of {timestamp(tick.time)} had not reached the function when the next was due."
            skips.append(Skip("Undelivered", 1, why))
        skips += _missed_ticks(schedule, since, due, was_calling=was_calling)
        since, tick = due, Tick(time=due, state="Retrying", retry_at=due)
    if tick.state == "Retrying" and tick.retry_at <= now:
        if now - tick.retry_at <= settings.catch_up_seconds:
            attempt = replace(tick, state="Calling", attempts=tick.attempts + 1, caller=leader, retry_at=0)
            return TickPlan(since, attempt, delivered, None, tuple(skips))
        tick = replace(tick, state="Failed" if tick.failures else "Missed", retry_at=0)
        if not tick.failures:
            late = f"The tick of {timestamp(tick.time)} was over {settings.catch_up_seconds} s late, and was not fired."
            delivered = condition("Delivered", False, "Missed", late)
            skips.append(Skip("Outage", 1, late))
    following = schedule.next_after(since)
    wake_at = min(following, tick.retry_at) if tick.state == "Retrying" else following
    return TickPlan(since, tick, delivered, wake_at, tuple(skips))


def _after_attempt(tick: Tick, outcome: Outcome, now: int, policy: RetryPolicy) -> Tick:
    decision = policy.decide(Attempts(tick.attempts - 1, tick.failures), outcome)  # the status counts an open attempt
    tick = replace(tick, failures=decision.attempts.failures)
    if decision.retry:
        return replace(tick, state="Retrying", retry_at=now + int(policy.delay(decision)))
    if outcome == "delivered":
        return replace(tick, state="Delivered")
    if outcome == "interrupted":
        return replace(tick, state="Interrupted")
    return replace(tick, state="Failed" if tick.failures else "Missed")


def _missed_ticks(schedule: Schedule, since: int, due: int, *, was_calling: bool) -> list[Skip]:
    """The ticks between `since` and `due`, which will never fire."""
    if (first := schedule.next_after(since)) == due:
        return []
    start = schedule.latest(since, due - LONGEST_COUNTED_SECONDS) or since
    reason, why = ("Overlap", "the last call was still open") if was_calling else ("Outage", "the timer was down")
    message = f"No tick was fired from {timestamp(first)} until {timestamp(due)}, as {why}."
    return [Skip(reason, max(schedule.count(start, due - 1), 1), message)]

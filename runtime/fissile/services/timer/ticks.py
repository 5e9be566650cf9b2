"""What becomes of a timer's status. No I/O; the time is passed in.

- An attempt is made only by the leader whose write put it in the status, so no two leaders make the same one.
- An attempt whose leader went away is not made again, as the function may have run.
- A timer has one call open at most. Of the ticks that came meanwhile, or in an outage, only the latest is taken.
- A tick that is not known to have reached the function is counted as skipped, in the write that gives it up.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from fissile.dispatch.dispatcher import DeliveryResult, Skip
from fissile.model.conditions import condition
from fissile.model.cron import Schedule, parse_cron
from fissile.model.resources.timetrigger import Tick, TimeTriggerStatus
from fissile.model.schema.fields import Condition
from fissile.settings.triggers import TimerSettings

LONGEST_PAUSE_SECONDS = 300
LONGEST_COUNTED_SECONDS = 366 * 86400  # of one outage, as counting takes time, and a clock may have been set


class TickPlan(NamedTuple):
    since: int
    tick: Tick
    news: Condition | None  # about the latest delivery
    wake_at: int | None  # None while a call is open
    skips: tuple[Skip, ...] = ()


def as_text(time: int) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def plan(
    cron: str,
    status: TimeTriggerStatus,
    outcome: DeliveryResult | None,
    now: int,
    leader: str,
    settings: TimerSettings,
    *,
    retries: int = 0,
    stopping: bool = False,
) -> TickPlan:
    """`outcome` is that of the attempt in the status, if `leader` made it and it has ended."""
    schedule, tick, news = parse_cron(cron), status.last_tick, None
    since = status.since if status.cron == cron and status.since else max(now, tick.time)
    was_calling = tick.state == "Calling" and tick.caller == leader
    skips: list[Skip] = []

    if was_calling:
        if outcome is None:
            return TickPlan(since, tick, None, None)
        tick, news = _ended(tick, outcome, now, settings, retries), outcome.condition()
        if tick.state in ("Missed", "Interrupted"):
            skips.append(Skip(news.reason, 1, f"The tick of {as_text(tick.time)} was given up. {outcome.message}"))
    elif tick.state == "Calling":
        tick = replace(tick, state="Interrupted")
        news = condition("Delivered", None, "Interrupted", f"The timer stopped in its call for {as_text(tick.time)}.")
        skips.append(Skip(news.reason, 1, news.message))
    if stopping:
        return TickPlan(since, tick, news, None, tuple(skips))

    if (due := schedule.latest(since, now)) is not None:
        if tick.state == "Retrying" and not tick.failures:
            why = f"The tick of {as_text(tick.time)} had not reached the function when the next was due."
            skips.append(Skip("Undelivered", 1, why))
        skips += _passed_over(schedule, since, due, was_calling=was_calling)
        since, tick = due, Tick(time=due, state="Retrying", retry_at=due)
    if tick.state == "Retrying" and tick.retry_at <= now:
        if now - tick.retry_at <= settings.catch_up_seconds:
            attempt = replace(tick, state="Calling", attempts=tick.attempts + 1, caller=leader, retry_at=0)
            return TickPlan(since, attempt, news, None, tuple(skips))
        tick = replace(tick, state="Failed" if tick.failures else "Missed", retry_at=0)
        if not tick.failures:
            late = f"The tick of {as_text(tick.time)} was over {settings.catch_up_seconds} s late, and was not fired."
            news = condition("Delivered", False, "Missed", late)
            skips.append(Skip("Outage", 1, late))
    following = schedule.next_after(since)
    wake_at = min(following, tick.retry_at) if tick.state == "Retrying" else following
    return TickPlan(since, tick, news, wake_at, tuple(skips))


def _ended(tick: Tick, outcome: DeliveryResult, now: int, settings: TimerSettings, retries: int) -> Tick:
    if outcome.kind == "delivered":
        return replace(tick, state="Delivered")
    if outcome.kind == "undelivered":
        goes_on = tick.attempts - tick.failures < settings.attempts
    else:
        tick = replace(tick, failures=tick.failures + 1)
        goes_on = tick.failures <= retries
    if goes_on:
        return replace(tick, state="Retrying", retry_at=now + min(2 ** (tick.attempts - 1), LONGEST_PAUSE_SECONDS))
    if outcome.kind == "interrupted":
        return replace(tick, state="Interrupted")
    return replace(tick, state="Failed" if tick.failures else "Missed")


def _passed_over(schedule: Schedule, since: int, due: int, *, was_calling: bool) -> list[Skip]:
    """The ticks between those two."""
    if (first := schedule.next_after(since)) == due:
        return []
    start = schedule.latest(since, due - LONGEST_COUNTED_SECONDS) or since
    reason, why = ("Overlap", "the last call was still open") if was_calling else ("Outage", "the timer was down")
    message = f"No tick was fired from {as_text(first)} until {as_text(due)}, as {why}."
    return [Skip(reason, max(schedule.count(start, due - 1), 1), message)]

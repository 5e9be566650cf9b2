"""What becomes of a timer's status. No I/O; the time is passed in.

- An attempt is made only by the leader whose write put it in the status, so no two leaders make the same one.
- An attempt whose leader went away is not made again, as the function may have run.
- A timer has one call open at most. Of the ticks that came meanwhile, or in an outage, only the latest is taken.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from fissile.model.conditions import condition
from fissile.model.cron import parse_cron
from fissile.model.resources.fields import Condition
from fissile.model.resources.timetrigger import Tick, TimeTriggerStatus
from fissile.model.settings.timer import TimerSettings
from fissile.triggers.delivery import Outcome

LONGEST_PAUSE_SECONDS = 300


class Plan(NamedTuple):
    since: int
    tick: Tick
    news: Condition | None  # about the latest delivery
    wake_at: int | None  # None while a call is open


def as_text(time: int) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def plan(
    cron: str,
    status: TimeTriggerStatus,
    outcome: Outcome | None,
    now: int,
    leader: str,
    settings: TimerSettings,
    *,
    stopping: bool = False,
) -> Plan:
    """`outcome` is that of the attempt in the status, if `leader` made it and it has ended."""
    schedule, tick, news = parse_cron(cron), status.last_tick, None
    since = status.since if status.cron == cron and status.since else max(now, tick.time)

    if tick.state == "Calling" and tick.caller != leader:
        tick = replace(tick, state="Interrupted")
        news = condition("Delivered", None, "Interrupted", f"The timer stopped in its call for {as_text(tick.time)}.")
    elif tick.state == "Calling":
        if outcome is None:
            return Plan(since, tick, None, None)
        tick, news = _ended(tick, outcome, now, settings), outcome.condition()
    if stopping:
        return Plan(since, tick, news, None)

    if (due := schedule.latest(since, now)) is not None:
        since, tick = due, Tick(time=due, state="Retrying", retry_at=due)
    if tick.state == "Retrying" and tick.retry_at <= now:
        if now - tick.retry_at <= settings.catch_up_seconds:
            attempt = Tick(time=tick.time, state="Calling", attempts=tick.attempts + 1, caller=leader)
            return Plan(since, attempt, news, None)
        tick = replace(tick, state="Missed", retry_at=0)
        late = f"The tick of {as_text(tick.time)} was over {settings.catch_up_seconds} s late, and was not fired."
        news = condition("Delivered", False, "Missed", late)
    following = schedule.next_after(since)
    return Plan(since, tick, news, min(following, tick.retry_at) if tick.state == "Retrying" else following)


def _ended(tick: Tick, outcome: Outcome, now: int, settings: TimerSettings) -> Tick:
    if outcome.kind == "failed" and tick.attempts < settings.attempts:
        return replace(tick, state="Retrying", retry_at=now + min(2 ** (tick.attempts - 1), LONGEST_PAUSE_SECONDS))
    return replace(tick, state="Delivered" if outcome.kind == "delivered" else "Failed")

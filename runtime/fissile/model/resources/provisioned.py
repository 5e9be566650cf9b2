"""A Function's provisioned concurrency: the workers to keep warm, and the windows in which that number differs."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from fissile.base.errors import UserError
from fissile.base.units import parse_duration
from fissile.model.schema.fields import Value
from fissile.model.schema.rules import Violation, quoted

PROVISIONED = "Provisioned"  # the condition
MAX_WINDOWS = 32
MAX_WINDOW_SECONDS = 366 * 86400

_Count = Annotated[int, Meta(ge=0)]
_Name = Annotated[str, Meta(pattern=r"^.+\Z", max_length=63, extra={"advice": "give 1 to 63 characters"})]


class Window(Value, frozen=True, kw_only=True):
    name: _Name  # What the status calls it.
    start: str  # When it opens, written as a timer's `cron`. It may start with `CRON_TZ=ZONE`.
    duration: str  # How long it stays open, such as `10h` or `1h30m`.
    target: _Count  # The workers to keep warm while it is open.


class ProvisionedConcurrency(Value, frozen=True, kw_only=True):
    target: _Count = 0  # The workers to keep warm while no window is open.
    # The largest open one replaces `target`, even if it is lower.
    windows: Annotated[list[Window], Meta(max_length=MAX_WINDOWS, extra={"keyed_by": "name"})] = []

    @property
    def peak(self) -> int:
        return max([self.target, *(window.target for window in self.windows)])


def check_start(text: str) -> None:
    """Raises UserError."""
    from fissile.model.cron import Every, parse_cron  # it loads the time zone machinery

    schedule = parse_cron(text)
    if schedule.seconds < 60 if isinstance(schedule, Every) else len(schedule.clock[2]) > 1:
        raise UserError(f"{quoted(text)} comes more than once a minute.", "Give a longer duration instead.")


def window_seconds(duration: str) -> int:
    """Raises UserError."""
    if not 1 <= (seconds := parse_duration(duration)) <= MAX_WINDOW_SECONDS:
        raise UserError(f"{quoted(duration)} cannot be a window's duration.", "Give 1s to 8784h, which is 366 days.")
    return round(seconds)


def window_violations(provisioned: ProvisionedConcurrency | None) -> Iterator[Violation]:
    for index, window in enumerate(provisioned.windows if provisioned else ()):
        for field, check in (("start", check_start), ("duration", window_seconds)):
            try:
                check(getattr(window, field))
            except UserError as error:
                yield Violation(f"spec.provisionedConcurrency.windows[{index}].{field}", str(error).rstrip("."))

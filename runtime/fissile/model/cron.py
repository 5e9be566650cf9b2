"""Schedules in Fission's cron dialect. Times are whole Unix seconds.

The dialect is read here, and croniter is given only lists of numbers and wall-clock times: its own reading of
ranges, of the two day fields and of daylight saving differs, and has changed between its releases.

When clocks change, a schedule that names every hour follows real time. One that names some hours fires once for
each of its wall-clock times: at the jump if the time is skipped, and the first time round if it is repeated.
"""

import re
from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from fissile.base.errors import UserError
from fissile.base.units import parse_duration
from fissile.model.schema.rules import quoted

MAX_LENGTH = 1000

_SECOND = timedelta(seconds=1)
_LONGEST_MONTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_ITEM = re.compile(r"(?:(?P<any>[*?])|(?P<first>\w{1,9})(?:-(?P<last>\w{1,9}))?)(?:/(?P<step>\d{1,9}))?", re.ASCII)
_DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


class _Field(NamedTuple):
    title: str
    least: int
    most: int
    names: str = ""


_FIELDS = (
    _Field("second", 0, 59),
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of month", 1, 31),
    _Field("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Field("day of week", 0, 6, "sun mon tue wed thu fri sat"),
)


@dataclass(frozen=True)
class Every:
    """An `@every` schedule. Ticks are counted from the time that is passed in, so pass a tick or its start."""

    seconds: int
    zone: tzinfo = UTC

    def next_after(self, time: int) -> int:
        return time + self.seconds

    def latest(self, after: int, now: int) -> int | None:
        return now - (now - after) % self.seconds if now >= after + self.seconds else None

    def count(self, after: int, until: int) -> int:
        return max(until - after, 0) // self.seconds


@dataclass(frozen=True)
class Calendar:
    """A schedule of cron fields."""

    patterns: tuple[str, ...]  # for croniter; a time need match only one
    zone: tzinfo
    clock: tuple[list[int], list[int], list[int]]  # its hours, minutes and seconds, in order

    @property
    def every_hour(self) -> bool:
        return len(self.clock[0]) == 24

    def next_after(self, time: int) -> int:
        found = self._scan(time, self._wall(time))
        again = int(self._wall(time).replace(tzinfo=self.zone, fold=1).timestamp())
        if self.every_hour and again > time and found >= (change := self._clock_change(time, again)):
            return self._scan(change - 1, self._wall(change) - _SECOND)
        return found

    def latest(self, after: int, now: int) -> int | None:
        """The last tick in (after, now]. It bisects, as an outage may have held millions."""
        if (tick := self.next_after(after)) > now:
            return None
        while (following := self.next_after(tick)) <= now:
            middle = (following + now) // 2
            if (beyond := self.next_after(middle)) <= now:
                tick = beyond
            else:
                tick, now = following, middle
        return tick

    def count(self, after: int, until: int) -> int:
        """Counts the ticks in (after, until]. It takes a day at a time, and less around a clock change."""
        total = 0
        while (tick := self.next_after(after)) <= until:
            first = self._second_of_day(tick)
            ends = (min(until, tick + unit - 1 - first % unit) for unit in (86400, 3600, 60))
            after = next((end for end in ends if self._offset(end) == self._offset(tick - 1)), tick)
            total += 1 + self._ticks_before(first + after - tick + 1) - self._ticks_before(first + 1)
        return total

    def _ticks_before(self, second_of_day: int) -> int:
        hours, minutes, seconds = self.clock
        hour, minute, second = second_of_day // 3600, second_of_day // 60 % 60, second_of_day % 60
        in_hour = bisect_left(minutes, minute) * len(seconds) + (minute in minutes) * bisect_left(seconds, second)
        return bisect_left(hours, hour) * len(minutes) * len(seconds) + (hour in hours) * in_hour

    def _second_of_day(self, time: int) -> int:
        wall = self._wall(time)
        return wall.hour * 3600 + wall.minute * 60 + wall.second

    def _offset(self, time: int) -> timedelta | None:
        return datetime.fromtimestamp(time, self.zone).utcoffset()

    def _scan(self, time: int, wall: datetime) -> int:
        from croniter import croniter

        while True:
            wall = min(croniter(one, wall, second_at_beginning=True).get_next(datetime) for one in self.patterns)
            first, second = (int(wall.replace(tzinfo=self.zone, fold=fold).timestamp()) for fold in (0, 1))
            if first > second:  # the clocks skip it
                jump = self._clock_change(second, first)
                if not self.every_hour:
                    return jump
                wall = self._wall(jump) - _SECOND
            elif first > time:
                return first
            elif second > time and self.every_hour:
                return second

    def _wall(self, time: int) -> datetime:
        return datetime.fromtimestamp(time, self.zone).replace(tzinfo=None, fold=0)

    def _clock_change(self, before: int, after: int) -> int:
        """The first second that has the offset of `after`."""
        offset, seconds = self._offset(after), range(before + 1, after + 1)
        return seconds[bisect_left(seconds, True, key=lambda time: self._offset(time) == offset)]


Schedule = Every | Calendar


@lru_cache(4096)
def parse_cron(text: str) -> Schedule:
    """Raises UserError, which names the field at fault."""
    try:
        if len(text) > MAX_LENGTH:
            raise UserError(f"it exceeds {MAX_LENGTH} characters.", "Use ranges and steps.")
        words = text.removeprefix("\ufeff").split()
        zone = _zone(words.pop(0).partition("=")[2]) if words and words[0].startswith(("TZ=", "CRON_TZ=")) else UTC
        return _descriptor(words, zone) if words and words[0].startswith("@") else _calendar(words, zone)
    except UserError as error:
        raise UserError(f"{quoted(text)} is not a schedule: {error.message}", error.hint) from None


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise UserError(f"there is no time zone {quoted(name)}.", "Give an IANA name such as Europe/Paris.") from None


def _descriptor(words: list[str], zone: tzinfo) -> Schedule:
    name, *rest = words
    if name.lower() == "@every" and len(rest) == 1:
        if (seconds := parse_duration(rest[0])) <= 0:
            raise UserError("@every needs a duration above zero, such as 30s.")
        return Every(max(int(seconds), 1), zone)
    if name.lower() not in _DESCRIPTORS or rest:
        raise UserError(f"the descriptors are {', '.join(_DESCRIPTORS)}, and @every with one duration such as 1h30m.")
    return _calendar(_DESCRIPTORS[name.lower()].split(), zone)


def _calendar(words: list[str], zone: tzinfo) -> Calendar:
    if len(words) not in (5, 6):
        raise UserError(
            f"it needs five fields (minute, hour, day of month, month, day of week), or six with seconds first, "
            f"and has {len(words)}."
        )
    read = [_values(field, word) for field, word in zip(_FIELDS, ["0", *words][-6:], strict=True)]
    seconds, minutes, hours, days, months, weekdays = (values for values, _ in read)
    any_day, any_weekday = read[3][1], read[5][1]

    def pattern(day: str, weekday: str) -> str:
        return f"{_listed(seconds)} {_listed(minutes)} {_listed(hours)} {day} {_listed(months)} {weekday}"

    patterns = []
    if (any_weekday or not any_day) and min(days) <= max(_LONGEST_MONTHS[month - 1] for month in months):
        patterns.append(pattern(_listed(days), "*"))
    if not any_weekday:
        patterns.append(pattern("*", _listed(weekdays)))
    if not patterns:
        raise UserError(f"its day of month never comes, as none of its months has a day {min(days)}.")
    return Calendar(tuple(patterns), zone, (sorted(hours), sorted(minutes), sorted(seconds)))


def _values(field: _Field, word: str) -> tuple[set[int], bool]:
    """A field's values, and whether it is a wildcard, which `*/2` is not."""
    values: set[int] = set()
    is_wildcard = False
    for item in word.split(","):
        if not (parts := _ITEM.fullmatch(item)):
            raise UserError(f"its {field.title} has {quoted(item)}.", "Give *, a value or a range, as in 1-5 or */10.")
        if not (step := int(parts["step"] or 1)):
            raise UserError(f"its {field.title} has a step of 0.", "Give 1 or more.")
        first = field.least if parts["any"] else _value(field, parts["first"])
        open_ended = parts["any"] or parts["step"]
        last = _value(field, parts["last"]) if parts["last"] else field.most if open_ended else first
        if first > last:
            raise UserError(f"its {field.title} has the range {item}, which runs backwards.", "Split it in two.")
        values.update(range(first, last + 1, step))
        is_wildcard |= bool(parts["any"]) and step == 1
    return values, is_wildcard


def _value(field: _Field, text: str) -> int:
    names = field.names.split()
    if text.lower() in names:
        return field.least + names.index(text.lower())
    if not text.isdigit() or not field.least <= int(text) <= field.most:
        named = f", or {names[0]} to {names[-1]}" if names else ""
        raise UserError(f"its {field.title} has {text!r}.", f"Give {field.least} to {field.most}{named}.")
    return int(text)


def _listed(values: set[int]) -> str:
    return ",".join(map(str, sorted(values)))

"""Schedules, against a calendar that is read day by day."""

from datetime import UTC, datetime, timedelta
from itertools import product

from fissile.base.errors import UserError
from fissile.model.cron import parse_cron
from tests.fuzz.mutations import mutated

BOUNDS = [(0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (0, 6)]
SOUND = [
    "30 6 * * mon-fri",
    "*/10 * * * * *",
    "@every 1h30m",
    "CRON_TZ=Pacific/Apia 0 0 29,30 feb,dec ?",
    "TZ=UTC @daily",
]
PIECES = [
    *"*?/-,@=. \t\0\ufeff\udc80\u0663\u00b2",
    "0",
    "31",
    "9" * 9,
    "9" * 30,
    "sun",
    "TZ=",
    "/..",
    "/__init__.py",
    "ns",
]
NOW = 1_800_000_000


def a_field(chance, least, most):
    """Its text, its values and whether it is a wildcard."""
    everything = set(range(least, most + 1))
    if chance.random() < 0.35:
        return chance.choice("*?"), everything, True
    texts, values = [], set()
    for _ in range(chance.randint(1, 3)):
        first, last = sorted(chance.choice([chance.randint(least, most), most - chance.randrange(3)]) for _ in "ab")
        step = chance.randint(2, most)
        text, span = chance.choice(
            [
                (f"{first}", [first]),
                (f"{first}-{last}", range(first, last + 1)),
                (f"{first}-{last}/{step}", range(first, last + 1, step)),
                (f"{first}/{step}", range(first, most + 1, step)),
                (f"*/{step}", range(least, most + 1, step)),
            ]
        )
        texts.append(text)
        values.update(span)
    return ",".join(texts), values, False


def first_tick(fields, after):
    """None if nine years have none, which is longer than any gap between leap years."""
    seconds, minutes, hours, days, months, weekdays = (sorted(values) for _, values, _ in fields)
    midnight = datetime.fromtimestamp(after - after % 86400, UTC)
    for day in (midnight + timedelta(number) for number in range(9 * 366)):
        on = [day.day in days, day.isoweekday() % 7 in weekdays]
        if day.month in months and (all(on) if fields[3][2] or fields[5][2] else any(on)):
            for hour, minute, second in product(hours, minutes, seconds):
                if (tick := int(day.timestamp()) + hour * 3600 + minute * 60 + second) > after:
                    return tick
    return None


def test_the_next_tick_is_the_one_that_the_calendar_shows(holds):
    def draw(chance):
        return [a_field(chance, *bounds) for bounds in BOUNDS], NOW + chance.randrange(4 * 366 * 86400)

    def check(case):
        fields, after = case
        try:
            found = parse_cron(" ".join(text for text, _, _ in fields)).next_after(after)
        except UserError:
            found = None
        assert found == first_tick(fields, after)

    holds(check, draw, 200)


def test_any_text_is_a_schedule_that_ticks_or_a_clear_error(holds):
    def check(text):
        try:
            schedule = parse_cron(text)
        except UserError:
            return False
        tick = schedule.next_after(NOW)
        assert tick > NOW
        assert (schedule.latest(NOW, tick), schedule.latest(NOW, tick - 1)) == (tick, None)
        datetime.fromtimestamp(tick, schedule.zone)
        return True

    holds(check, lambda chance: mutated(chance, chance.choice(SOUND), PIECES, most=2), 600, accepted=0.05)

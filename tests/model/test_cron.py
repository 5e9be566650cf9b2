import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from fissile.base.errors import UserError
from fissile.model.cron import parse_cron


def at(text):
    return int(datetime.fromisoformat(text).timestamp())


def following(cron, start, count):
    schedule, tick, found = parse_cron(cron), at(start), []
    for _ in range(count):
        tick = schedule.next_after(tick)
        found.append(datetime.fromtimestamp(tick, schedule.zone))
    return found


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("*/20 * * * *", "01-01 00:20:00, 01-01 00:40:00, 01-01 01:00:00"),
        ("15 30 * * * *", "01-01 00:30:15, 01-01 01:30:15"),
        ("50/5 * * * * ?", "01-01 00:00:50, 01-01 00:00:55, 01-01 00:01:50"),
        ("5-5 ? * * *", "01-01 00:05:00, 01-01 01:05:00"),
        ("0 0 * FEB-mar Sun", "02-01 00:00:00, 02-08 00:00:00"),
        ("0 0 3 * mon", "01-03 00:00:00, 01-05 00:00:00"),  # either day field
        ("0 0 */2 * fri", "01-02 00:00:00, 01-03 00:00:00"),  # a step is no wildcard
        ("0 0 1-31 * mon", "01-02 00:00:00, 01-03 00:00:00"),  # nor is a whole range
        ("0 0 10 * 0-6", "01-02 00:00:00"),
        ("0 0 */1 * mon", "01-05 00:00:00"),
        ("0 0 30 2 mon", "02-02 00:00:00"),
        ("0 0 29 2 *", "02-29 00:00:00"),
        ("0 0 31 * *", "01-31 00:00:00, 03-31 00:00:00"),
        ("\ufeff 0\t1,2 * * *\r\n", "01-01 01:00:00, 01-01 02:00:00"),
        ("@weekly", "01-04 00:00:00"),
        ("@Monthly", "02-01 00:00:00"),
        ("TZ=Asia/Kolkata @hourly", "01-01 06:00:00"),
        ("@every 1h30m", "01-01 01:30:00, 01-01 03:00:00"),
        ("@every 10ms", "01-01 00:00:01"),
    ],
)
def test_ticks(cron, expected):
    found = following(cron, "2026-01-01T00:00:00Z", expected.count(",") + 1)
    assert ", ".join(f"{tick:%m-%d %H:%M:%S}" for tick in found) == expected


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("America/New_York 30 2 * * *", "2026-03-07T12:00Z", "08 03:00-0400, 09 02:30-0400"),
        ("America/New_York 0,30 2,3 * * *", "2026-03-07T12:00Z", "08 03:00-0400, 08 03:30-0400, 09 02:00-0400"),
        ("America/New_York 30 * * * *", "2026-03-08T06:00Z", "08 01:30-0500, 08 03:30-0400"),
        ("America/New_York 30 1 * * *", "2026-10-31T12:00Z", "01 01:30-0400, 02 01:30-0500"),
        ("America/New_York 30 1 * * *", "2026-11-01T06:10Z", "02 01:30-0500"),
        ("America/New_York 30 * * * *", "2026-11-01T05:00Z", "01 01:30-0400, 01 01:30-0500, 01 02:30-0500"),
        ("America/Santiago @daily", "2026-09-05T12:00Z", "06 01:00-0300, 07 00:00-0300"),
    ],
)
def test_daylight_saving(cron, start, expected):
    found = following(f"CRON_TZ={cron}", start, expected.count(",") + 1)
    assert ", ".join(f"{tick:%d %H:%M%z}" for tick in found) == expected


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Europe/Berlin", "2026-03-29T01:00Z"),
        ("Europe/Berlin", "2026-10-25T01:00Z"),
        ("Australia/Lord_Howe", "2026-04-04T15:00Z"),  # by half an hour
        ("Australia/Lord_Howe", "2026-10-03T15:30Z"),
    ],
)
def test_an_hourly_schedule_agrees_with_watching_the_clock(zone, change):
    draw = random.Random(change)
    for _ in range(15):
        minutes = draw.sample(range(60), draw.randint(1, 4))
        schedule = parse_cron(f"CRON_TZ={zone} {','.join(map(str, minutes))} * * * *")
        start = at(change) + draw.randint(-7200, 3600)
        end = start + draw.randint(0, 10_000)
        times = range(start // 60 * 60 + 60, start + 20_000, 60)
        ticks = [time for time in times if datetime.fromtimestamp(time, ZoneInfo(zone)).minute in minutes]
        assert schedule.next_after(start) == ticks[0]
        assert schedule.latest(start, end) == max((tick for tick in ticks if tick <= end), default=None)


def test_the_latest_of_millions_of_ticks():
    start, now = at("2020-01-01T00:00Z"), at("2026-01-01T00:00:07Z")
    assert parse_cron("*/5 * * * * *").latest(start, now) == now - 2
    assert parse_cron("@every 5s").latest(start + 1, now) == now - 1


@pytest.mark.parametrize(
    ("cron", "fault"),
    [
        ("", "has 0"),
        ("* * * * * * 2026", "has 7"),
        ("60 * * * * *", "its second has '60'"),
        ("*/0 * * * *", "its minute has a step of 0"),
        ("1,,2 * * * *", "its minute has ''"),
        ("\u0663 * * * *", "its minute"),
        ("* 5-1 * * *", "its hour has the range 5-1"),
        ("* * L * *", "its day of month has 'L'"),
        ("* * 30 feb *", "its day of month never comes"),
        ("* * * 0 *", "its month has '0'"),
        ("* * * * 7", "its day of week has '7'"),
        ("* * * * 1#2", "its day of week has '1#2'"),
        ("@reboot", "the descriptors are"),
        ("@every 5", "is not a duration"),
        ("@every -1s", "above zero"),
        ("CRON_TZ=Mars/Base @daily", "no time zone 'Mars/Base'"),
        ("TZ=../etc @daily", "no time zone"),
        ("TZ=Europe @daily", "no time zone"),
        ("TZ= @daily", "no time zone"),
        ("1," * 600, "exceeds 1000"),
    ],
)
def test_a_refusal_names_the_fault(cron, fault):
    with pytest.raises(UserError, match=fault):
        parse_cron(cron)


@pytest.mark.parametrize("zone", ["Europe/Paris", "Australia/Lord_Howe"])
@pytest.mark.parametrize("cron", ["10,40 */50 * * * *", "15,45 1-3 * * *", "0 2 * * sun", "@every 7000s"])
def test_ticks_are_counted_as_they_come_across_changes_of_the_clocks(zone, cron):
    schedule, chance = parse_cron(f"TZ={zone} {cron}"), random.Random(1)
    for day in ("2026-03-28", "2026-10-24") if zone == "Europe/Paris" else ("2026-04-04", "2026-10-03"):
        ticks = [at(f"{day}T09:00:07Z")]
        while ticks[-1] < ticks[0] + 86400:
            ticks.append(schedule.next_after(ticks[-1]))
        for last in chance.choices(range(1, len(ticks)), k=3):
            assert [schedule.count(ticks[0], ticks[last] - early) for early in (0, 1)] == [last, last - 1]


def test_a_year_of_seconds_is_counted():
    start = at("2026-01-01T00:00:00Z")
    assert parse_cron("TZ=Europe/Paris * * * * * *").count(start, start + 365 * 86400) == 365 * 86400

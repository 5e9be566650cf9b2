"""How many workers a schedule of provisioned concurrency asks for, and how a namespace's limit is shared."""

import random
from datetime import datetime

import pytest

from fissile.model.resources.provisioned import ProvisionedConcurrency, Window
from fissile.model.resources.revision import revision_of
from fissile.services.executor.reconcilers.windows import fair_shares, lead_seconds, wanted
from tests.executor.samples import environment, function, package


def schedule(base, *windows):
    made = (Window(name=f"w{n}", start=s, duration=d, target=t) for n, (s, d, t) in enumerate(windows))
    return ProvisionedConcurrency(target=base, windows=list(made))


OFFICE = schedule(0, ("0 8 * * 1-5", "10h", 5))
NIGHT = schedule(4, ("0 22 * * *", "8h", 1))
WEEKEND = schedule(4, ("0 0 * * 6,0", "24h", 0))
LUNCH = schedule(9, ("0 8 * * *", "10h", 2), ("0 12 * * *", "1h30m", 6))
PARIS = schedule(0, ("CRON_TZ=Europe/Paris 30 2 * * *", "1h", 3))

# With a lead of two minutes. 5 January 2026 is a Monday, and Paris changes its clocks on 29 March and 25 October.
MOMENTS = {
    "a base alone": (schedule(3), "01-05T12:00:00", (3, "", False)),
    "a base of zero, before the lead": (OFFICE, "01-05T07:57:59", (0, "", False)),
    "warming ahead": (OFFICE, "01-05T07:58:00", (5, "w0", True)),
    "as it opens": (OFFICE, "01-05T08:00:00", (5, "w0", False)),
    "its last second": (OFFICE, "01-05T17:59:59", (5, "w0", False)),
    "as it closes": (OFFICE, "01-05T18:00:00", (0, "", False)),
    "not on a Saturday": (OFFICE, "01-10T12:00:00", (0, "", False)),
    "a lower window does not come early": (NIGHT, "01-05T21:59:59", (4, "", False)),
    "a lower window, past midnight": (NIGHT, "01-06T03:00:00", (1, "w0", False)),
    "the base is warmed before a lower window ends": (NIGHT, "01-06T05:58:00", (4, "", True)),
    "nothing is warmed between windows that touch": (WEEKEND, "01-10T23:59:00", (0, "w0", False)),
    "the largest open window": (LUNCH, "01-05T13:29:59", (6, "w1", False)),
    "a zone's winter": (PARIS, "01-05T01:30:00", (3, "w0", False)),
    "a zone's summer": (PARIS, "07-06T01:30:00", (0, "", False)),
    "a start that the clocks skip comes at the jump": (PARIS, "03-29T01:00:00", (3, "w0", False)),
    "a repeated start counts the first time": (PARIS, "10-25T00:30:00", (3, "w0", False)),
    "and not the second": (PARIS, "10-25T01:31:00", (0, "", False)),
    "@every counts from the epoch": (schedule(0, ("@every 6h", "1h", 2)), "01-05T18:59:59", (2, "w0", False)),
    "a window that is always open": (schedule(7, ("* * * * *", "8784h", 1)), "01-05T12:00:00", (1, "w0", False)),
}


@pytest.mark.parametrize(("spec", "moment", "expected"), MOMENTS.values(), ids=MOMENTS)
def test_what_is_wanted(spec, moment, expected):
    assert wanted(spec, int(datetime.fromisoformat(f"2026-{moment}Z").timestamp()), 120)[:3] == expected


@pytest.mark.parametrize("seed", range(20))
def test_it_agrees_with_counting_each_second(seed):
    rng, lead = random.Random(seed), 60
    drawn = [(rng.randrange(60, 400), rng.randrange(30, 300), rng.randrange(6)) for _ in range(rng.randrange(1, 4))]
    spec = schedule(rng.randrange(6), *((f"@every {every}s", f"{lasts}s", most) for every, lasts, most in drawn))
    due = [
        max((most for every, lasts, most in drawn if time % every < lasts), default=spec.target) for time in range(1300)
    ]
    found = wanted(spec, 0, lead)
    for now in range(1200):
        if now == found.until:
            found = wanted(spec, now, lead)
        assert found.workers == max(due[now : now + lead + 1]), now


@pytest.mark.parametrize(("start", "workers", "lead"), [(0, 5, 60), (1, 5, 65), (20, 10, 260), (30, 100, 900)])
def test_the_lead_follows_what_the_starts_need(start, workers, lead):
    assert lead_seconds(start, workers) == lead


@pytest.mark.parametrize(
    ("asked", "limit", "shares"),
    [([1, 2], 10, [1, 2]), ([50, 1, 50], 11, [5, 1, 5]), ([4, 4, 4], 10, [3, 3, 4]), ([1, 1], 1, [0, 1])],
)
def test_a_limit_is_shared_fairly(asked, limit, shares):
    assert fair_shares(dict(enumerate(asked)), limit) == dict(enumerate(shares))


@pytest.mark.parametrize(("stored", "is_known"), [({"target": 2}, True), (2, False), ({"windows": [{}]}, False)])
def test_whatever_was_stored_opens_and_is_in_no_revision(stored, is_known):
    plain, provisioned = function(), function(provisionedConcurrency=stored)
    assert provisioned.unknown_fields == (() if is_known else ("spec.provisionedConcurrency",))
    assert revision_of(provisioned, environment(), package()) == revision_of(plain, environment(), package())

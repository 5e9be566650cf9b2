"""The token buckets, in virtual time."""

import random
from collections import deque

import pytest

from fissile.model.resources.guards import Rate
from fissile.services.router.auth.rates import REMEMBERED, Buckets, ClientKind, bucket_of

KEY = bucket_of(ClientKind.KEY, b"ci")


@pytest.mark.parametrize("rate", [Rate(1, 1), Rate(10, 60), Rate(7, 3600), Rate(30_000, 1)])
def test_a_full_bucket_gives_its_calls_and_then_says_when_the_next_may_go(rate):
    buckets, now = Buckets(), 1e6
    assert not any(buckets.take(KEY, rate, now) for _ in range(rate.calls))
    assert (wait := buckets.take(KEY, rate, now)) == pytest.approx(rate.seconds / rate.calls, rel=0.02)
    assert buckets.take(KEY, rate, now + wait / 2)
    assert [bool(buckets.take(KEY, rate, now + wait)) for _ in range(2)] == [False, True]


@pytest.mark.parametrize("seed", range(20))
def test_no_stretch_of_time_has_more_than_a_bucket_and_its_refill(seed):
    draw = random.Random(seed)
    rate, buckets, now, admitted = Rate(draw.randint(1, 20), 60), Buckets(), 1.0, deque(maxlen=100)
    for _ in range(1000):
        now += draw.choice([0, 0, 0.1, 1, 5, 100]) * draw.random()
        if not buckets.take(KEY, rate, now):
            admitted.appendleft(now)
            assert all(n <= rate.calls * (1 + (now - then) / 60) + 0.03 for n, then in enumerate(admitted, 1))
    assert len(admitted) == 100


def test_a_flood_of_addresses_takes_bounded_memory_and_frees_no_key_and_no_busy_client():
    buckets, rate, busy = Buckets(), Rate(1, 3600), bucket_of(ClientKind.ADDRESS, b"busy")
    assert not buckets.take(KEY, rate, 1) and not buckets.take(busy, rate, 1)
    for number in range(4 * REMEMBERED):
        buckets.take(3 * number + ClientKind.ADDRESS, rate, 1)
        assert number % 10_000 or buckets.take(busy, rate, 1)
    assert len(buckets) <= 2 * REMEMBERED + 1
    assert buckets.take(KEY, rate, 1)


def test_a_debt_from_other_routers_is_waited_out():
    buckets, rate = Buckets(), Rate(10, 60)
    buckets.raise_to(KEY, 1 + 90)
    buckets.raise_to(KEY, 1 + 30)
    assert buckets.take(KEY, rate, 1) == pytest.approx(36)

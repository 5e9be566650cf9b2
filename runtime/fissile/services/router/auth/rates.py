"""Rate limits: a token bucket for each client of a route, kept as the time at which it is full again.

Invariants:
- A call never waits for the database. Each router decides alone, and then tells the others through it.
- What routers admit before they have heard of each other is a debt, which the client then waits out.
- Memory is bounded. Each kind of client has a table of its own, so a flood of addresses displaces no key.
"""

import asyncio
import logging
import time
from enum import IntEnum
from hashlib import blake2b
from ipaddress import IPv6Address
from typing import NoReturn

from fissile.model.resources.guards import Rate
from fissile.state.base import State, StateUnavailable
from fissile.state.rates import Spend

log = logging.getLogger(__name__)

REMEMBERED = 32_768  # clients of each kind at least, and at most twice as many
SHARE_SECONDS = 0.1
SHARED_AT_ONCE = 2000
RETRY_SECONDS = 5
_SLACK = 0.02  # of a call, for rounding and for routers' clocks


class ClientKind(IntEnum):
    KEY = 0
    SUBJECT = 1
    ADDRESS = 2


def bucket_of(kind: ClientKind, name: bytes) -> int:
    """The same in every router. Its remainder by 3 is the kind, which so has rows of its own in the database too."""
    return int.from_bytes(blake2b(name, digest_size=7).digest()) * 3 + kind


def network_of(address: bytes) -> bytes:
    """One IPv6 client has a whole /64. A proxy may have written a port after the address."""
    if address.count(b":") < 2:
        return address.partition(b":")[0]
    try:
        parsed = IPv6Address(address.partition(b"]")[0].lstrip(b"[").decode())
    except ValueError:
        return address
    return str(parsed.ipv4_mapped).encode() if parsed.ipv4_mapped else parsed.packed[:8]


class Buckets:
    """No I/O; the time is passed in."""

    def __init__(self) -> None:
        # For each kind: the buckets that were used lately, and those of the time before.
        self._recent: list[dict[int, float]] = [{} for _ in ClientKind]
        self._earlier: list[dict[int, float]] = [{} for _ in ClientKind]

    def __len__(self) -> int:
        return sum(map(len, (*self._recent, *self._earlier)))

    def take(self, bucket: int, rate: Rate, now: float) -> float:
        """0 if the call may go, and otherwise the seconds until one may."""
        full_at, cost = self._recent[bucket % 3].get(bucket) or self._recall(bucket, now), rate.seconds / rate.calls
        after = (full_at if full_at > now else now) + cost
        if (wait := after - now - rate.seconds) > cost * _SLACK:
            return wait
        self._recent[bucket % 3][bucket] = after
        return 0

    def raise_to(self, bucket: int, full_at: float) -> None:
        if full_at > (self._recent[bucket % 3].get(bucket) or self._recall(bucket, 0)):
            self._recent[bucket % 3][bucket] = full_at

    def _recall(self, bucket: int, default: float) -> float:
        kind = bucket % 3
        full_at = self._earlier[kind].pop(bucket, default)
        if len(self._recent[kind]) >= REMEMBERED:
            self._earlier[kind], self._recent[kind] = self._recent[kind], {}
        self._recent[kind][bucket] = full_at
        return full_at


class RateLimiter:
    """`state` is None if there is no other router, or no database."""

    def __init__(self, state: State | None) -> None:
        self.buckets = Buckets()
        self.is_failing = False  # to share
        self._state = state
        self._unshared: dict[int, float] = {}
        self._has_unshared = asyncio.Event()

    def take(self, bucket: int, rate: Rate) -> float:
        """As `Buckets.take`."""
        wait = self.buckets.take(bucket, rate, time.monotonic())
        if self._state is not None and not wait:
            unshared = self._unshared
            if bucket in unshared:
                unshared[bucket] += rate.seconds / rate.calls
            elif len(unshared) < (SHARED_AT_ONCE // 2 if bucket % 3 == ClientKind.ADDRESS else SHARED_AT_ONCE):
                unshared[bucket] = rate.seconds / rate.calls
                self._has_unshared.set()
        return wait

    async def run(self) -> NoReturn:
        while True:
            await self._has_unshared.wait()
            await self.share()
            await asyncio.sleep(RETRY_SECONDS if self.is_failing else SHARE_SECONDS)
            if self.is_failing:  # calls of long ago would count as if they had all come now
                self._unshared.clear()

    async def share(self) -> None:
        self._has_unshared.clear()
        spent, self._unshared, began = self._unshared, {}, time.monotonic()
        if self._state is None or not spent:
            return
        try:
            debts = await self._state.run(Spend(time.time(), spent))
        except StateUnavailable as error:
            if not self.is_failing:
                log.warning("each router now keeps rate limits alone", extra={"error": str(error)})
            self.is_failing = True
            return
        self.is_failing = False
        for bucket, seconds in debts.items():
            self.buckets.raise_to(bucket, began + seconds + self._unshared.get(bucket, 0))

"""Stores each function's calls, errors and latency by the minute, from the counters that the router keeps anyway."""

import asyncio
import secrets
import time
from contextlib import suppress
from typing import NoReturn

from msgspec import structs

from fissile.model.names import function_of
from fissile.protocol.invocations import BUCKETS, Statistics
from fissile.services.router.invocations.database import Database
from fissile.services.router.metrics import ByMethod, Histogram, RouterMetrics, SeriesKey
from fissile.state.base import StateUnavailable
from fissile.state.history import PutMinutes

WRITE_SECONDS = 10  # it divides a minute
BUFFERED_MINUTES = 20_000
WRITTEN_AT_ONCE = 500

_NONE = Histogram()


class MinuteCounts:
    def __init__(self, database: Database, metrics: RouterMetrics) -> None:
        self._database, self._metrics = database, metrics
        self._router = secrets.token_hex(6)
        self._minutes: dict[tuple[str, str, int], Statistics] = {}
        self._unwritten: set[tuple[str, str, int]] = set()
        self._minute = _minute_of(time.time())
        self._writing = asyncio.Lock()
        if database.settings.enabled:
            metrics.on_release = self._collect

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(WRITE_SECONDS - time.time() % WRITE_SECONDS + 0.01)
            with suppress(StateUnavailable):  # the dispatcher reports it
                await self.flush()

    async def flush(self) -> None:
        """Raises StateUnavailable."""
        for key, series in self._metrics.all():
            self._collect(key, series)
        self._minute = _minute_of(time.time())
        async with self._writing:
            for keys in _batches(sorted(self._unwritten)):
                copies = [structs.replace(one := self._minutes[key], buckets=[*one.buckets]) for key in keys]
                await self._database.state.run(PutMinutes(self._router, copies))
                self._unwritten -= {key for key, copy in zip(keys, copies, strict=True) if self._minutes[key] == copy}
            self._minutes = {
                key: one for key, one in self._minutes.items() if key[2] >= self._minute or key in self._unwritten
            }

    def _collect(self, series_key: SeriesKey, series: ByMethod) -> None:
        namespace, function = series_key[0], function_of(series_key[1])
        for metrics in series.values() if function else ():
            for status, histogram in metrics.to_head.items():
                if (stored := metrics.stored.get(status, _NONE)).counts == histogram.counts:
                    continue
                if (key := (namespace, function, self._minute)) not in self._minutes:
                    if len(self._minutes) >= BUFFERED_MINUTES:  # a later minute gets these calls
                        return
                    self._minutes[key] = Statistics(
                        namespace=namespace,
                        function=function,
                        minute=self._minute,
                        errors=0,
                        seconds=0.0,
                        buckets=[0] * (len(BUCKETS) + 1),
                    )
                minute, new = self._minutes[key], [a - b for a, b in zip(histogram.counts, stored.counts, strict=True)]
                minute.buckets = [a + b for a, b in zip(minute.buckets, new, strict=True)]
                minute.seconds += histogram.total - stored.total
                minute.errors += sum(new) if status >= 400 else 0
                metrics.stored[status] = Histogram(histogram.counts.copy(), histogram.total)
                self._unwritten.add(key)


def _minute_of(now: float) -> int:
    return int(now) // 60 * 60


def _batches(keys: list[tuple[str, str, int]]) -> list[list[tuple[str, str, int]]]:
    return [keys[start : start + WRITTEN_AT_ONCE] for start in range(0, len(keys), WRITTEN_AT_ONCE)]

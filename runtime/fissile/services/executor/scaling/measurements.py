"""What has been measured of one function's calls, starts and workers. No clock and no I/O."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from fissile.protocol.agent import Usage
from fissile.protocol.capacity import Pace

# No start counts as cheaper than this, as the worker must be replaced in its pool and then holds memory.
LEAST_START_SECONDS = 0.05
# Starts that overlap slow each other, so a slow one raises the estimate by no more than this factor.
START_GROWTH = 1.25
HALF_LIFE_SECONDS = 0.25
SUSTAINED_HALF_LIFE_SECONDS = 0.5
# So a queue adds up to the cost of a start only if it stands for more than a tenth of the time.
QUEUE_HALF_LIFE_IN_STARTS = 7
# Each spell of load begins as if a worker had computed for this long, so that one glimpse of a sleep proves little.
PRIOR_SECONDS = 0.02
SPELL_GAP_SECONDS = 2.0
SCALE_IN_SECONDS = 60.0


class Fading(NamedTuple):
    """A value that halves with each half-life."""

    value: float = 0
    since: float = -math.inf

    def at(self, now: float, half_life: float) -> float:
        return self.value * math.pow(0.5, (now - self.since) / half_life)


@dataclass
class Measurements:
    start_seconds: float = 0  # to load the code on an empty worker
    call_seconds: float | None = None
    worker_cores: float | None = 1  # what a busy worker asks for; None if its agent cannot tell
    machine_cores: float = 2  # a guess, until an agent has said
    machine_runnable: int = 0
    router_workers: int = 0  # that the router knew, as it last gave its load
    starts_then: int = 0  # under way when that was read
    _queued: Fading = field(default_factory=Fading)
    _router_load: Fading = field(default_factory=Fading)
    _sustained: Fading = field(default_factory=Fading)
    _peak: Fading = field(default_factory=Fading)
    _sampled_at: float = -math.inf
    _was_full: bool = False
    _weighed_at: float = -math.inf
    _weight: float = PRIOR_SECONDS  # the worker-seconds behind `worker_cores`
    _runnable: dict[str, float] = field(default_factory=dict)  # each worker's last reading

    @property
    def start_cost(self) -> float:
        return max(self.start_seconds, LEAST_START_SECONDS)

    @property
    def has_sampled(self) -> bool:
        """Whether `worker_cores` is more than its first guess."""
        return self.worker_cores is None or self._weight > PRIOR_SECONDS

    def queued_seconds(self, now: float) -> float:
        """How long a queue has stood of late."""
        return self._queued.at(now, QUEUE_HALF_LIFE_IN_STARTS * self.start_cost)

    def router_load(self, now: float) -> float:
        """The recent peak, as a pause of the callers or of a worker would make a full router look free."""
        return self._router_load.at(now, 4 * HALF_LIFE_SECONDS)

    def sustained_cores(self, now: float) -> float:
        """What all workers together have asked for, over the last second or so."""
        return self._sustained.value if now - self._sampled_at < SPELL_GAP_SECONDS else 0

    def peak_cores(self, now: float) -> float:
        """The most of `sustained_cores` within SCALE_IN_SECONDS."""
        return self._peak.value if now < self.peak_ends else self.sustained_cores(now)

    @property
    def peak_ends(self) -> float:
        return self._peak.since + SCALE_IN_SECONDS

    def record_start(self, seconds: float, *, is_first: bool) -> None:
        self.start_seconds = seconds if is_first else min(seconds, self.start_cost * START_GROWTH)

    def record_pace(self, pace: Pace, workers: int, now: float) -> None:
        self.call_seconds, self.router_workers = pace.call_seconds, workers
        self._queued = Fading(self.queued_seconds(now) + pace.queued_seconds, now)
        self._router_load = Fading(max(self.router_load(now), pace.router_load), now)

    def record_usage(
        self, usages: Mapping[str, Usage | None], now: float, *, busy: int, starts: int, is_full: bool
    ) -> None:
        """`usages` is a sample, by worker, of the `busy` ones that share the calls. `is_full` if calls wait."""
        seconds, self._sampled_at, self.starts_then = now - self._sampled_at, now, starts
        was_full, self._was_full = self._was_full, is_full
        known = [usage for usage in usages.values() if usage]
        self.machine_cores = fmean(usage["cores"] for usage in known) if known else self.machine_cores
        self.machine_runnable = min((usage["machine_runnable"] for usage in known), default=0)
        before = self._runnable
        self._runnable = {
            name: usage["runnable_seconds"] for name, usage in usages.items() if usage and "runnable_seconds" in usage
        }
        if seconds >= SPELL_GAP_SECONDS or not self._runnable:
            self._sustained = Fading()
        if not self._runnable:
            self.worker_cores = None
            return
        if self.worker_cores is None or (not (was_full and is_full) and now - self._weighed_at >= SPELL_GAP_SECONDS):
            self.worker_cores, self._weight = 1, PRIOR_SECONDS
        if seconds > 0 and (both := self._runnable.keys() & before.keys()):
            cores = fmean(max(self._runnable[name] - before[name], 0) for name in both) / seconds
            self._sustain(cores * max(busy, len(both)), seconds, now)
            # With no queue, a worker that had no call would look like one whose call sleeps.
            if was_full and is_full:
                # Long calls may compute and wait in long turns.
                kept = self._weight * math.pow(0.5, seconds / max(HALF_LIFE_SECONDS, min(self.call_seconds or 0, 5)))
                self._weight, self._weighed_at = kept + seconds * len(both), now
                self.worker_cores += (cores - self.worker_cores) * (1 - kept / self._weight)

    def end_sampling(self) -> None:
        self._runnable, self._was_full = {}, False

    def _sustain(self, cores: float, seconds: float, now: float) -> None:
        share = 1 - math.pow(0.5, seconds / SUSTAINED_HALF_LIFE_SECONDS)
        self._sustained = Fading(self._sustained.value + (cores - self._sustained.value) * share, now)
        if self._sustained.value >= self.peak_cores(now):
            self._peak = self._sustained

"""One function on one machine in virtual time, scaled by the real policy from the real measurements.

A call computes and then sleeps. Whatever computes shares the cores evenly, starts included. The oracle knows what each
call will do and its workers cost nothing: a call waits only while the cores are taken, and no worker is ever idle.
"""

import math
import random
from collections import deque
from dataclasses import dataclass, field
from itertools import count
from statistics import fmean

from msgspec import structs

from fissile.protocol.capacity import report_interval
from fissile.services.executor.instances import Instance
from fissile.services.executor.rollout import TrialResult
from fissile.services.executor.scaling import actions, policy
from fissile.services.executor.scaling.base import Assignment
from fissile.services.executor.scaling.sampler import SAMPLE_SIZE
from fissile.services.executor.scaling.scaler import DemandTracker
from fissile.services.executor.scaling.snapshot import Snapshot
from fissile.services.executor.scaling.starter import Start
from fissile.services.router.balancing.demand import BRIEF_SECONDS
from fissile.services.router.balancing.pace import PaceMeter
from tests.executor.samples import function, plan, report, worker

PLAN = plan(function())
AFTERWARDS_SECONDS = 60  # with no call, in which idle workers still count


@dataclass(frozen=True)
class Trace:
    calls: list  # of (arrival, seconds of computing, seconds of sleep), in order
    start: tuple = (0.01, 0.01)  # a worker's seconds of computing and of sleep
    cores: int = 2


def _poisson(chance, rate, seconds):
    now = 0
    while (now := now + chance.expovariate(rate)) < seconds:
        yield now


def _bursts(chance, size, times):
    return sorted(time + chance.uniform(0, 0.005) for time in times for _ in range(size))


TRACES = {
    "steady": lambda chance: Trace([(at, 0.002, chance.uniform(0.05, 0.15)) for at in _poisson(chance, 50, 20)]),
    "bursts of short calls": lambda chance: Trace([(at, 0.0003, 0) for at in _bursts(chance, 100, range(10))]),
    "a burst that waits": lambda chance: Trace([(at, 0.001, 1) for at in _bursts(chance, 100, [0])]),
    "a burst that computes": lambda chance: Trace([(at, 0.2, 0) for at in _bursts(chance, 100, [0])]),
    "mixed durations": lambda chance: Trace(
        [
            (at, *chance.choices([(0.001, 0), (0.005, 0.2), (0.01, 3)], [80, 18, 2])[0])
            for at in _poisson(chance, 50, 20)
        ]
    ),
    "a slow start": lambda chance: Trace([(at, 0.002, 0.1) for at in _bursts(chance, 20, range(0, 40, 10))], (3, 0)),
    "a slow start under steady load": lambda chance: Trace(
        [(at, 0.002, 0.2) for at in _poisson(chance, 20, 40)], (2, 0)
    ),
}


def trace(name, seed):
    return TRACES[name](random.Random(seed))


@dataclass(frozen=True)
class Outcome:
    waiting: float  # the mean of the seconds that a call takes beyond its own work
    worker_seconds: float
    most_workers: int
    last_workers: int


@dataclass(eq=False)
class _Worker:
    instance: Instance
    start: Start | None = None
    computing: float = 0
    sleeping: float = 0
    call: tuple | None = None
    runnable: float = 0


@dataclass
class _Machine:
    """The queue, the workers and the cores. It begins with the one worker that a deploy leaves."""

    trace: Trace
    now: float = 0
    ended: int = 0
    worker_seconds: float = 0
    most_workers: int = 0
    waits: list = field(default_factory=list)

    def __post_init__(self):
        self.arrivals, self.queue, self.names = deque(self.trace.calls), deque(), count()
        self.workers, self.free = [], []
        self.add_worker()

    def add_worker(self, work=None):
        made = worker(PLAN.pool, f"worker-{next(self.names)}")
        added = _Worker(Instance(made, PLAN.revision, PLAN.function.uid, PLAN.inputs.digest, self.now, "serving"))
        self.workers.append(added)
        self.most_workers = max(self.most_workers, len(self.workers))
        if work:
            added.start, (added.computing, added.sleeping) = Start(PLAN, worker=made.name), work
        else:
            self.free.append(added)

    def remove_worker(self, idle):
        self.free.remove(idle)
        self.workers.remove(idle)

    def dispatch(self):
        while self.queue and self.free:
            taken = self.free.pop()
            taken.call = _, taken.computing, taken.sleeping = self.queue.popleft()
            taken.instance.idle_seconds = 0

    @property
    def runnable(self):
        return sum(each.computing > 0 for each in self.workers)

    def advance(self, until):
        """To the next event. Returns the workers that have just loaded."""
        speed = min(1, self.trace.cores / max(self.runnable, 1))
        busy = [each for each in self.workers if each.call or each.start]
        ends = (self.now + (each.computing / speed or each.sleeping) for each in busy)
        until = min(until, self.arrivals[0][0] if self.arrivals else math.inf, *ends)
        step, self.now, loaded = until - self.now, until, []
        self.worker_seconds += step * len(self.workers)
        for each in self.free:
            each.instance.idle_seconds += step
        for each in busy:
            if each.computing:
                each.runnable += step
                each.computing = _less(each.computing, step * speed)
            else:
                each.sleeping = _less(each.sleeping, step)
            if not (each.computing or each.sleeping):
                if each.call:
                    self.ended += 1
                    self.waits.append(self.now - sum(each.call))
                else:
                    loaded.append(each)
                each.call = each.start = None
                self.free.append(each)
        while self.arrivals and self.arrivals[0][0] <= self.now:
            self.queue.append(self.arrivals.popleft())
        self.dispatch()
        return loaded

    def run(self, act):
        """`act(loaded)` scales, and returns when it wants to be called again."""
        end, wake = math.inf, 0
        while self.now < end:
            wake = act(self.advance(min(wake, end)))
            if end == math.inf and self.ended == len(self.trace.calls):
                end = self.now + AFTERWARDS_SECONDS
        return Outcome(fmean(self.waits), self.worker_seconds, self.most_workers, len(self.workers))


def _less(left, spent):
    return left - spent if left - spent > 1e-9 else 0


def oracle(trace):
    machine = _Machine(trace)

    def act(_):
        while machine.queue and machine.runnable < trace.cores:
            machine.add_worker()
            machine.dispatch()
        for idle in list(machine.free):
            machine.remove_worker(idle)
        return math.inf

    return machine.run(act)


def a_worker_for_each_call(trace):
    """The simplest policy, for comparison. Its workers stay for the default idle timeout."""
    machine = _Machine(trace)

    def act(_):
        for _ in range(len(machine.queue) - sum(bool(each.start) for each in machine.workers)):
            machine.add_worker(trace.start)
        return math.inf

    return machine.run(act)


class _Platform:
    """Plays the router's reporter, the sampler and the scaler."""

    def __init__(self, machine):
        self.machine, self.demand, self.sequence = machine, DemandTracker(), count()
        self.demand.measured.record_start(sum(machine.trace.start), is_first=True)  # the deploy's trial
        self.meter, self.began, self.next_report, self.next_sweep = None, 0, math.inf, 1

    def act(self, loaded):
        machine, now = self.machine, self.machine.now
        for each in loaded:
            self.demand.measured.record_start(now - each.instance.since, is_first=False)
        if machine.queue and not self.meter:
            self.meter, self.began, self.next_report = PaceMeter(now, machine.ended, 0), now, now + BRIEF_SECONDS
        if self.meter:
            self.meter.set_queued(bool(machine.queue), now)
        if (is_due := now >= self.next_report) or loaded:
            if is_due:
                self._report(now)
            for action in policy.decide(self._snapshot(now), now):
                if isinstance(action, actions.StartWorker):
                    machine.add_worker(machine.trace.start)
        if now >= self.next_sweep:
            self.next_sweep, snapshot = now + 1, self._snapshot(now)
            for idle in list(machine.free):
                if idle.instance.idle_seconds >= policy.idle_timeout(snapshot, idle.instance):
                    machine.remove_worker(idle)
        return min(self.next_report, self.next_sweep)

    def _report(self, now):
        machine = self.machine
        ready = [each for each in machine.workers if not each.start]
        running, names = len(ready) - len(machine.free), [each.instance.worker.name for each in ready]
        pace = self.meter.read(now, running, machine.ended, 0)
        self.next_report = now + report_interval(now - self.began)
        if not machine.queue and pace.queued_seconds < BRIEF_SECONDS / 2:
            self.meter, self.next_report, pace = None, math.inf, None
        demand = report(len(machine.queue), running, names, sequence=next(self.sequence))
        self.demand.record(structs.replace(demand, pace=pace), now)
        if pace:
            shared = {"cores": machine.trace.cores, "machine_runnable": machine.runnable + 1}
            usages = {
                each.instance.worker.name: shared | {"runnable_seconds": each.runnable} for each in ready[:SAMPLE_SIZE]
            }
            starts = len(machine.workers) - len(ready)
            self.demand.measured.record_usage(usages, now, busy=0, starts=starts, is_full=bool(machine.queue))
        else:
            self.demand.measured.end_sampling()

    def _snapshot(self, now):
        workers = self.machine.workers
        return Snapshot(
            assignment=Assignment(PLAN),
            demand=self.demand.current(now),
            measured=self.demand.measured,
            serving=[each.instance for each in workers if not each.start],
            starts=[each.start for each in workers if each.start],
            results={PLAN.revision: TrialResult(PLAN.inputs.digest)},
            groups=(PLAN.pool,),
        )


def by_need(trace):
    machine = _Machine(trace)
    return machine.run(_Platform(machine).act)

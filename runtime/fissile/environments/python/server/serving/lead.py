"""The lead of a leader/followers reactor: which thread waits for work, and when another is needed.

Python threads that all want to run slow each other down badly, so more than one pays only while calls wait.

- While calls only compute, one thread lets go of the lead for each, and takes it back. No other thread wakes.
- A call that waits is found by the watchdog if it is long, and by a sample of its thread's clocks if it is short. The
  lead is then passed to another thread before each of the next calls.
- Threads that wait for the GIL look like calls that wait. So passing always runs out, and has to be earned again.
- `_primary_idle` is unlocked only while the primary thread has no work. Whoever locks it gives that thread the lead.
"""

import resource
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn, TypeVar

from ..connection import Request

SLOW_SECONDS = 0.001
SHORTEST_WAIT_SECONDS = 0.0002
SAMPLE_EVERY = 16
FEWEST_PASSES, MOST_PASSES = 16, 1024
CALLS_TO_FORGET_A_WAIT = 48
"""Passing the lead for so many calls costs about as much as the others lose until a call that waits is found."""
_THIS_THREAD = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)

T = TypeVar("T")


class Clocks(NamedTuple):
    wall: float
    cpu: float
    preemptions: int


def has_waited(before: Clocks, after: Clocks) -> bool:
    """Whether a thread left the CPU of its own accord, for long enough that another call could have used it."""
    cpu = after.cpu - before.cpu
    idle = after.wall - before.wall - cpu
    return after.preemptions == before.preemptions and idle > max(SHORTEST_WAIT_SECONDS, cpu / 2)


def passes_after_a_wait(last_passes: int, calls_since: int) -> int:
    """For how many calls to pass the lead. It doubles for as long as a call waits soon after the passing has ended."""
    return max(FEWEST_PASSES, min(2 * last_passes, MOST_PASSES) if calls_since <= CALLS_TO_FORGET_A_WAIT else 0)


class Lead:
    """The primary thread has it at first."""

    def __init__(self, start_helper: Callable[[], None]) -> None:
        self.request: Request | None = None  # The latest to begin. None for work that has no reply.
        self._start_helper = start_helper
        self._lock, self._primary_idle, self._primary_turn = _locked(), _locked(), _locked()
        self._parked: list[threading.Lock] = []
        self._calls = self._passes = self._passes_until = 0
        self._watchdog_needed = threading.Event()

    def let_go_for(self, process: Callable[[T, bool], None], work: T, on_primary: bool) -> bool:
        """Does the work without the lead, and tells whether this thread has it again."""
        self._calls = call = self._calls + 1
        before = None
        if call <= self._passes_until:
            self._pass()
        else:
            if not (call - self._passes_until) % SAMPLE_EVERY:
                before = _read_clocks()
            self._lock.release()
            if not self._watchdog_needed.is_set():
                self._watchdog_needed.set()
        process(work, on_primary)
        if before and has_waited(before, _read_clocks()):
            self._expect_waits()
        # A helper that took it from a later call would keep two threads running for good.
        if not ((on_primary or call == self._calls) and self._lock.acquire(False)):
            return False
        if on_primary:
            self._primary_idle.acquire()
        return True

    def pass_if_free(self) -> None:
        """For a call that is about to wait."""
        if self._lock.acquire(False):
            self._pass()

    def free_primary(self) -> None:
        """The primary thread calls it as its work without the lead ends."""
        self._primary_idle.release()

    def claim_primary(self, timeout: float) -> bool:
        """If it is free, the leader must then `park` and give way."""
        return self._primary_idle.acquire(timeout=timeout)

    def park_primary(self) -> None:
        """Waits for the lead."""
        self._primary_turn.acquire()

    def park(self, gives_way: bool) -> None:
        """Waits for the lead, on a helper."""
        turn = _locked()
        self._parked.append(turn)
        if gives_way:
            self._primary_turn.release()
        turn.acquire()

    def watch(self) -> NoReturn:
        """The watchdog: it passes the lead on from a call that holds up the others."""
        doubted = 0
        while True:
            if not self._watchdog_needed.is_set():
                self._watchdog_needed.wait()
            seen = self._calls
            time.sleep(SLOW_SECONDS)
            if self._calls != seen:
                continue
            # A call that has replied is all but over. It has most likely been preempted by its caller.
            is_ending = (request := self.request) and request.reply_ended and not request.has_after_work
            if is_ending and doubted != seen and not self._lock.locked():
                doubted = seen
                continue
            self._watchdog_needed.clear()  # Before the attempt, so that a call that starts meanwhile sets it again.
            if self._lock.acquire(False):
                if not is_ending:
                    self._expect_waits()
                self._pass()

    def _expect_waits(self) -> None:
        if (calls_since := self._calls - self._passes_until) > 0:
            self._passes = passes_after_a_wait(self._passes, calls_since)
            self._passes_until = self._calls + self._passes

    def _pass(self) -> None:
        if self._primary_idle.acquire(False):
            self._primary_turn.release()
        elif self._parked:
            self._parked.pop().release()
        else:
            try:
                self._start_helper()
            except RuntimeError:  # No more threads are allowed. The watchdog tries again.
                self._lock.release()
                self._watchdog_needed.set()


def _read_clocks() -> Clocks:
    return Clocks(time.monotonic(), time.thread_time(), resource.getrusage(_THIS_THREAD).ru_nivcsw)


def _locked() -> threading.Lock:
    lock = threading.Lock()
    lock.acquire()
    return lock

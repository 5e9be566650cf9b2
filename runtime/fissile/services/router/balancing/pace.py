"""Measures a function's Pace from counts, by Little's law, so that no call needs to be timed."""

from fissile.protocol.capacity import Pace

# A call costs a router less than this even on a crowded machine. Any load beyond that is some other work's.
MOST_SECONDS_PER_CALL = 0.001


class PaceMeter:
    """It has no clock. `ended` counts the function's calls, and `runnable` is the router's `runnable_seconds`."""

    def __init__(self, now: float, ended: int, runnable: float) -> None:
        self._read_at = self._progress_at = now
        self._ended, self._runnable = ended, runnable
        self._queued_since: float | None = None
        self._queued_seconds = 0.0

    def set_queued(self, is_queued: bool, now: float) -> None:
        if self._queued_since is not None:
            self._queued_seconds += now - self._queued_since
        self._queued_since = now if is_queued else None

    def read(self, now: float, running: int, ended: int, runnable: float) -> Pace:
        """The pace since the last reading."""
        self.set_queued(self._queued_since is not None, now)
        ends, since_progress = ended - self._ended, now - self._progress_at
        router_seconds = min(runnable - self._runnable, ends * MOST_SECONDS_PER_CALL)
        pace = Pace(
            # With no call ended, all that is known is that they take at least this long.
            call_seconds=max(running, 1) * since_progress / ends if ends else since_progress,
            queued_seconds=self._queued_seconds,
            stalled_seconds=0 if ends else since_progress,
            router_load=min(router_seconds / max(now - self._read_at, 0.001), 1),
        )
        self._read_at, self._ended, self._runnable, self._queued_seconds = now, ended, runnable, 0
        if ends:
            self._progress_at = now
        return pace

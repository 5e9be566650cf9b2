"""A client's own limit on its rate of requests."""


class Throttle:
    """A token bucket that hands out turns in order. A `qps` of 0 is no limit."""

    def __init__(self, qps: float, burst: int) -> None:
        self._interval = 1 / qps if qps > 0 else 0.0
        self._credit = self._interval * (max(burst, 1) - 1)
        self._next_turn = float("-inf")

    def reserve(self, now: float) -> float:
        """Takes a turn, and says how many seconds away it is."""
        turn = max(self._next_turn, now - self._credit)
        self._next_turn = turn + self._interval
        return max(turn - now, 0)

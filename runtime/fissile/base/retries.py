"""Exponential backoff, and the retry loop of blocking calls."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def backoff(failures: int, first: float = 0.1, longest: float = 30, *, jitter: bool = True) -> float:
    """The seconds to wait after that many failures in a row. Jitter keeps replicas from retrying in step."""
    seconds = float(min(first * 2 ** min(failures - 1, 30), longest))
    return seconds * random.uniform(0.8, 1) if jitter else seconds


def retry(call: Callable[[], T], delay: Callable[[Exception, int], float | None]) -> T:
    """Calls until it returns. `delay(error, failures)` gives the seconds to sleep, or None to raise the error."""
    failures = 0
    while True:
        try:
            return call()
        except Exception as error:
            failures += 1
            if (seconds := delay(error, failures)) is None:
                raise
        time.sleep(seconds)

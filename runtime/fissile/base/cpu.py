"""What this thread asks of the processors."""

import time
from contextlib import suppress
from pathlib import Path

_SCHEDSTAT = Path("/proc/thread-self/schedstat")


def runnable_seconds() -> float:
    """How long this thread has run or, where the kernel says, waited for a core."""
    with suppress(OSError):
        return time.thread_time() + int(_SCHEDSTAT.read_bytes().split()[1]) / 1e9
    return time.thread_time()

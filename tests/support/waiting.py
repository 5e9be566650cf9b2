"""Waiting on conditions. A probe passes when it returns something true without an AssertionError."""

import asyncio
import inspect
import time

POLL = 0.02


def wait_for(probe, what="the condition", timeout=30):
    deadline = time.monotonic() + timeout
    while True:
        try:
            last = probe()
            if last:
                return last
        except AssertionError as error:
            last = error
        time.sleep(_pause(deadline, timeout, what, last))


async def eventually(probe, what="the condition", timeout=30):
    """Like `wait_for`, on the event loop; the probe may be async."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            last = probe()
            if inspect.isawaitable(last):
                last = await last
            if last:
                return last
        except AssertionError as error:
            last = error
        await asyncio.sleep(_pause(deadline, timeout, what, last))


def _pause(deadline, timeout, what, last):
    left = deadline - time.monotonic()
    if left < 0:
        raise AssertionError(f"waited {timeout} s for {what}; last saw {last!r}")
    return min(0.5, POLL + (timeout - left) / 20)

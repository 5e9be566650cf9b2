"""Tracks the function's code that is running, and repairs the process's shared state when it ends."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from .. import health
from ..connection import Request
from . import folders, forks, stdio

_running: set[object] = set()
_lock = threading.Lock()  # So that no call begins while the streams are being restored.
_owns_timer = False


def running() -> set[Request]:
    return {one for one in _running.copy() if isinstance(one, Request)}


def tokens() -> list[str]:
    return [one.token.decode("latin-1") for one in running() if one.token and not one.is_background]


def any_is_running() -> bool:
    return bool(_running)


def begin(request: Request) -> None:
    with _lock:
        _running.add(request)


def end(request: Request, was_blocking: bool = False) -> None:
    forks.end_if_child()
    if request.token and (request.streams or request.has_after_work):
        health.is_healthy()  # Too late for this reply's head, but in time to reject the next call.
    with _lock:
        _running.discard(request)
        if not _running:
            _cancel_alarm()
        elif was_blocking:
            end_blocking()
        try:
            if _running:
                stdio.reopen_closed()
            else:
                stdio.restore()
            folders.return_if_deleted()
        except OSError as error:
            health.exit_if_descriptors_were_closed()
            health.mark_unhealthy(f"the function has broken its standard streams or its working folder ({error})")


def end_blocking() -> None:
    """Cancels the alarm of blocking code that ran on the main thread, which it had to itself."""
    if threading.current_thread() is threading.main_thread():
        _cancel_alarm()


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Wraps an import. The streams, folder and timer that it leaves are kept for every call."""
    global _owns_timer
    mark = object()
    with _lock:
        _running.add(mark)
    try:
        yield
    finally:
        forks.end_if_child()
        health.exit_if_descriptors_were_closed()
        with _lock:
            _running.discard(mark)
            folders.return_if_deleted()
            if _running:
                stdio.reopen_closed()
            else:
                stdio.keep()
            folders.keep()
            _owns_timer = signal.getitimer(signal.ITIMER_REAL)[0] > 0


def _cancel_alarm() -> None:
    """An alarm left by one call would go off in another caller's call."""
    left, interval = signal.getitimer(signal.ITIMER_REAL)
    if left and not interval and not _owns_timer:
        signal.alarm(0)

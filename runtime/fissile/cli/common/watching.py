"""A file watcher that polls, which works alike on every system and file system."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fissile.base.errors import UserError

POLL_SECONDS = 0.1


def saves(files: Callable[[], Iterable[Path]], prepare: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Yields at once, and then whenever the files have changed and are at rest. A save meanwhile is not lost.

    `prepare` runs first each time, and tells whether to go on. What it writes is no save.
    """
    while True:
        is_ready = prepare()
        handled = _snapshot(files)
        if is_ready:
            yield
        _wait_for_change(files, handled)


def _wait_for_change(files: Callable[[], Iterable[Path]], handled: object) -> None:
    seen = handled
    while True:
        started = time.monotonic()
        before, seen = seen, _snapshot(files)
        if seen != handled and seen == before:
            return
        # A large tree is polled less often, so that this takes a fifth of a core at most.
        time.sleep(max(POLL_SECONDS, 4 * (time.monotonic() - started)))


def _snapshot(files: Callable[[], Iterable[Path]]) -> object:
    try:
        return [(path, (stat := path.stat()).st_ctime_ns, stat.st_mtime_ns, stat.st_size) for path in files()]
    except (OSError, UserError) as error:
        return str(error)

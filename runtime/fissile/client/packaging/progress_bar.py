"""A progress bar on a terminal, for large transfers."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from fissile.http.blocking import Response

BLOCK = 256 * 1024
SHOWN_FROM_BYTES = 4 * 1024**2
REDRAW_SECONDS = 0.1

Advance = Callable[[int], None]


@contextmanager
def shown(doing: str, total: int) -> Iterator[Advance]:
    """Yields a function to call with each count of bytes done."""
    if total < SHOWN_FROM_BYTES or not sys.stderr.isatty():
        yield lambda count: None
        return
    done, due = 0, 0.0

    def advance(count: int) -> None:
        nonlocal done, due
        done += count
        if time.monotonic() >= due or done == total:
            due = time.monotonic() + REDRAW_SECONDS
            line = f"\r{doing}: {done >> 20} of {total >> 20} MiB ({100 * done // total}%)"
            print(line, end="", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        print(file=sys.stderr)


def downloading(response: Response) -> Iterator[bytes]:
    """The response's body, with a progress bar."""
    with shown("Downloading", int(response.getheader("Content-Length") or 0)) as advance:
        yield from blocks(response, advance)


def blocks(file: IO[bytes], advance: Advance) -> Iterator[bytes]:
    while block := file.read(BLOCK):
        yield block
        advance(len(block))

"""Keeps tracebacks from burying the error of a step."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import TracebackType

from fissile.base.errors import UserError


@contextmanager
def without_traceback() -> Iterator[None]:
    """Pulumi shows the traceback of whatever a provider raises; a UserError from within loses its own."""
    try:
        yield
    except UserError:
        sys.tracebacklimit = 0
        raise


@cache
def quiet_when_interrupted() -> None:
    """After a step fails, the engine interrupts a program that is still failing each resource that waited for it."""
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if not issubclass(kind, KeyboardInterrupt):
            report(kind, error, trace)

    sys.excepthook = hook

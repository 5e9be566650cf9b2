"""Protects stdin, stdout and stderr, so that no call can close them or leave them replaced."""

import contextlib
import errno
import io
import os
import select
import sys
from typing import Any

from . import forks
from .request_ids import Marker

_NAMES = ("stdin", "stdout", "stderr")

_own: list[Any] = []
_streams: list[Any] = []
_copies: list[io.FileIO] = []


class _File(io.FileIO):
    def close(self) -> None:
        pass


class _Output(_File):
    """stdout or stderr. It has no buffer, so each write comes in the context of the call that made it."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._marker = Marker()

    def write(self, data: Any, /) -> int:
        given = bytes(data)
        rest = self._marker.mark(given)
        while rest:
            try:
                rest = rest[os.write(self.fileno(), rest) :]
            except BlockingIOError:  # A subprocess, such as Node, has set the shared descriptor so.
                select.select([], [self], [])
            except OSError as error:
                if error.errno != errno.EBADF or forks.is_child():
                    raise
                reopen(self.fileno())
        return len(given)


class _Input(io.BufferedReader):
    def close(self) -> None:
        pass


class _Text(io.TextIOWrapper):
    def close(self) -> None:
        self.flush()

    def detach(self) -> Any:
        self.flush()
        return self.buffer


def prepare() -> None:
    for descriptor, name in enumerate(_NAMES):
        raw: Any = _Output(descriptor) if descriptor else _File(descriptor, closefd=False)
        # By lines, so that the lines of calls that run at once stay whole.
        stream: Any = (
            _Text(raw, "utf-8", "backslashreplace", line_buffering=True) if descriptor else _Text(_Input(raw), "utf-8")
        )
        raw.name, stream.mode = f"<{name}>", "w" if descriptor else "r"  # As Python's own have.
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
        _own.append(stream)
        _streams.append(stream)


def save_descriptors() -> None:
    _copies.extend(forks.close_on_fork(_File(os.dup(descriptor), closefd=False)) for descriptor in range(len(_NAMES)))


def keep() -> None:
    """Saves the streams as the import left them, for each call to start with."""
    reopen_closed()
    for descriptor, name in enumerate(_NAMES):
        _streams[descriptor] = getattr(sys, name)
        os.dup2(descriptor, _copies[descriptor].fileno(), inheritable=False)


def restore() -> None:
    """Puts back the saved streams. Only for when no call is running, as one may have redirected a stream."""
    state = vars(sys)
    if [state.get("stdin"), state.get("stdout"), state.get("stderr")] != _own or _streams != _own:
        _restore_objects()
    with forks.opening:  # A connection that is being accepted may have the number of a closed stream for a moment.
        for descriptor, copy in enumerate(_copies):
            os.dup2(copy.fileno(), descriptor)


def _restore_objects() -> None:
    for descriptor, name in enumerate(_NAMES):
        if _is_closed(_streams[descriptor]):
            _streams[descriptor] = _own[descriptor]
        with contextlib.suppress(Exception):
            getattr(sys, name).flush()
        setattr(sys, name, _streams[descriptor])


def reopen_closed() -> None:
    for descriptor, name in enumerate(_NAMES):
        if _is_closed(getattr(sys, name, None)):
            setattr(sys, name, _own[descriptor])
        try:
            os.get_inheritable(descriptor)
        except OSError:
            with forks.opening:
                reopen(descriptor)


def reopen(descriptor: int) -> None:
    os.dup2(_copies[descriptor].fileno(), descriptor)


def _is_closed(stream: object) -> bool:
    try:
        return stream is None or getattr(stream, "closed", False) is True
    except ValueError:  # It is detached.
        return True

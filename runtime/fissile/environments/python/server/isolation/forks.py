"""Fork handling: a child of the function must not act as a second server.

It starts without the server's descriptors, signal handlers and exit hooks. If it comes back from the function's code,
however it does, it exits as a script would have.
"""

import asyncio
import atexit
import contextlib
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, Protocol, TypeVar

from ..errors import log_exception


class _HasDescriptor(Protocol):
    def fileno(self) -> int: ...


T = TypeVar("T", bound=_HasDescriptor)

STOP_SIGNALS: dict[int, Any] = {signal.SIGTERM: signal.SIG_DFL, signal.SIGINT: signal.default_int_handler}
"""With the handlers that Python starts with."""

opening = threading.RLock()
"""Forks wait for it. Hold it from opening a descriptor until `close_on_fork` has returned."""

_server = os.getpid()
_closed_on_fork: weakref.WeakSet[_HasDescriptor] = weakref.WeakSet()
_loops: list[asyncio.AbstractEventLoop] = []
_forking_task: asyncio.Task[Any] | None = None


def is_child() -> bool:
    return os.getpid() != _server


def close_on_fork(opened: T) -> T:
    """Registers a descriptor that forked children must not keep."""
    _closed_on_fork.add(opened)
    return opened


def stop_on_fork(loop: asyncio.AbstractEventLoop) -> None:
    """Keeps a child from running the other calls on it."""
    _loops.append(loop)
    if selector := getattr(loop, "_selector", None):
        close_on_fork(selector)


def serving_loops() -> list[asyncio.AbstractEventLoop]:
    return _loops.copy()


def forbid_in_child(action: str) -> None:
    if is_child():
        raise RuntimeError(f"a forked process cannot {action}; only the one that got the call can")


def end_if_child(error: BaseException | None = None) -> None:
    """Exits if this is a forked child. Call it wherever the function's code returns or raises."""
    if os.getpid() != _server:
        _end(error or sys.exc_info()[1])


def end_if_child_of_task() -> None:
    """As `end_if_child`, for where an event loop has stopped."""
    if is_child():
        task = _forking_task
        if task is not None and not task.done():
            _end(RuntimeError("a forked process cannot await its parent's event loop; use asyncio.run"))
        _end(task.exception() if task and not task.cancelled() else sys.exc_info()[1])


def prepare(on_stop: Callable[..., None]) -> None:
    """Installs the fork hooks. `on_stop` is the server's handler for the `STOP_SIGNALS`."""
    global _server
    _server = os.getpid()  # The worker may itself be a fork of the process that imported this.
    mask: set[int | signal.Signals] = set()

    def before() -> None:
        global _forking_task
        nonlocal mask
        opening.acquire()
        # A pool may terminate a child at once, and Python forgets a signal that is caught before `in_child`.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        if not is_child():
            with contextlib.suppress(RuntimeError):
                _forking_task = asyncio.current_task()

    def resume() -> None:
        previous = mask
        opening.release()
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)

    def in_parent() -> None:
        global _forking_task
        if not is_child():
            _forking_task = None
        resume()

    def in_child() -> None:
        try:
            for number, default in STOP_SIGNALS.items():
                if signal.getsignal(number) is on_stop:
                    signal.signal(number, default)
            if _closed_on_fork:  # Otherwise this is a child of a child, and what it inherits is its own.
                signal.set_wakeup_fd(-1)
                _leave_loops()
                _drop_descriptors()
                _forget_exit_hooks()
        finally:
            resume()

    os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def _drop_descriptors() -> None:
    """Their numbers stay taken, as the objects that own them will close them some day."""
    numbers = []
    for opened in _closed_on_fork:
        with contextlib.suppress(ValueError):  # It is closed.
            numbers.append(opened.fileno())
    _closed_on_fork.clear()
    if numbers := [number for number in numbers if number >= 0]:
        with contextlib.suppress(OSError):
            os.close(numbers[0])  # There may be no other free one.
        dead = os.open(os.devnull, os.O_RDONLY)
        for number in numbers:
            if number != dead:
                with contextlib.suppress(OSError):  # It is above a limit that has been lowered since.
                    os.dup2(dead, number, inheritable=False)
        if dead not in numbers:
            os.close(dead)


def _leave_loops() -> None:
    while _loops:
        loop: Any = _loops.pop()
        for handle in getattr(loop, "_ready", ()):
            handle.cancel()
        loop.stop()
        loop.call_soon_threadsafe = _end_on_result


def _end_on_result(callback: object, *arguments: object, context: object = None) -> None:
    """A pool's thread, such as that of a `def` route, gives the loop its result and would then wait for ever."""
    if arguments and asyncio.isfuture(arguments[0]):
        end_if_child(next((one for one in arguments if isinstance(one, BaseException)), None))


def _forget_exit_hooks() -> None:
    """They would remove what the parent and its other calls still use, such as a `TemporaryDirectory`."""
    atexit._clear()
    finalize: Any = weakref.finalize
    for finalizer in list(finalize._registry):
        finalizer.atexit = False
    finalize._registered_with_atexit = False


def _end(error: BaseException | None) -> NoReturn:
    status = 0 if error is None else 1
    try:
        if isinstance(error, SystemExit):
            if error.code is None or isinstance(error.code, int):
                status = (error.code or 0) & 0xFF
            else:
                print(error.code, file=sys.stderr)
        elif error is not None:
            log_exception(error)
        with contextlib.suppress(RuntimeError):  # On a pool's thread it tries to join that very thread.
            threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)

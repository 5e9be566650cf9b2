"""Event loops: the one that serves calls outlives whatever they do, and blocking code gets one of its own."""

import asyncio
import inspect
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from . import calls, forks

T = TypeVar("T")


class _ThreadState(threading.local):
    runs_functions = False


this_thread = _ThreadState()


def run(loop: asyncio.AbstractEventLoop) -> None:
    try:
        loop.run_forever()
    except (SystemExit, KeyboardInterrupt) as error:
        # A task lets these through the loop as well as to whoever awaits it. From a signal's handler they are meant.
        if not (forks.is_child() or calls.any_is_running() or _left_a_coroutine(error)):
            raise
    finally:
        forks.end_if_child_of_task()


def _left_a_coroutine(error: BaseException) -> bool:
    return any(frame.f_code.co_flags & inspect.CO_COROUTINE for frame, _ in traceback.walk_tb(error.__traceback__))


def run_blocking(loop: asyncio.AbstractEventLoop, function: Callable[[], T]) -> T:
    """Runs blocking code inside a task, with the running loop hidden. That saves stopping and starting the loop."""
    task = asyncio.current_task()
    assert task is not None
    asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    try:
        return function()
    finally:
        forks.end_if_child()
        asyncio._set_running_loop(loop)
        asyncio._enter_task(loop, task)


def repair(loop: Any) -> None:
    """A call may have shut down the loop's default executor, as a script may at its end."""
    if getattr(getattr(loop, "_default_executor", None), "_shutdown", False):
        loop._default_executor = None
    if getattr(loop, "_executor_shutdown_called", False):
        loop._executor_shutdown_called = False


def keep_anyio_threads(loop: asyncio.AbstractEventLoop) -> bool:
    """Gives AnyIO a root task that never ends. Call it on the loop, until it says that AnyIO has been imported.

    AnyIO stops its threads with the task that `asyncio.run` was given. Here there is none, so it would take a call's,
    and start a thread for each call of a `def` route.
    """
    if (backend := sys.modules.get("anyio._backends._asyncio")) is None or not hasattr(backend, "find_root_task"):
        return False
    if root_task := getattr(backend, "_root_task", None):
        root_task.set(loop.create_future())  # A real task would be among `all_tasks()`.
    return True


def keep_open() -> None:
    """Has `asyncio.get_event_loop()` give blocking code an open loop, as it would at the start of a script.

    Otherwise it fails on a helper thread, and in each call after one that has closed the loop or used `asyncio.run`.
    This extends the current policy, which an import may have replaced with uvloop's.
    """
    if sys.version_info < (3, 14):  # From then on a script is given no loop either.
        policy = asyncio.get_event_loop_policy()
        if not isinstance(policy, _KeepsOpen) and hasattr(policy, "_local"):
            policy.__class__ = type(type(policy).__name__, (_KeepsOpen, type(policy)), {})


def use_default_policy() -> None:
    if sys.version_info < (3, 14):
        asyncio.set_event_loop_policy(None)
        keep_open()


def take() -> asyncio.AbstractEventLoop | None:
    """Takes this thread's loop, to which an import may have tied its connections. Blocking code then gets another."""
    try:
        loop = asyncio.get_event_loop()
    except RuntimeError:
        return None
    asyncio.set_event_loop(None)
    return None if loop.is_closed() or loop.is_running() else loop


class _KeepsOpen:
    def get_event_loop(self: Any) -> Any:
        loop = self._local._loop
        if this_thread.runs_functions and (loop is None or loop.is_closed()):
            self.set_event_loop(self.new_event_loop())
        return super().get_event_loop()  # type: ignore[misc]

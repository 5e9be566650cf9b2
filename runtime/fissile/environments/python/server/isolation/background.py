"""Background work: the tasks, threads and executor jobs that a call started, and that outlive its response."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import gc
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from ..connection import Request
from ..loading.importing import is_own_file
from . import calls, forks, request_ids

_SERVER = f"{Path(__file__).parents[1]}/"

_threads: WeakKeyDictionary[threading.Thread, Request] = WeakKeyDictionary()
_jobs: WeakKeyDictionary[concurrent.futures.Future[Any], tuple[str, Request]] = WeakKeyDictionary()


def prepare() -> None:
    """Hooks into the start of threads and jobs. Tasks need no hook, as each has its call's context."""
    plain_start, plain_init = threading.Thread.start, concurrent.futures.Future.__init__

    @functools.wraps(plain_start)
    def start(self: threading.Thread) -> None:
        # A library's thread is a pool's worker or a monitor, which never ends, unless it runs the function's code.
        if (request := _current_call()) and (is_own_file(sys._getframe(1).f_code.co_filename) or runs_own_code(self)):
            with contextlib.suppress(TypeError):  # A subclass may be unhashable.
                _threads[self] = request
        plain_start(self)

    @functools.wraps(plain_init)
    def init(self: concurrent.futures.Future[Any]) -> None:
        plain_init(self)
        if (caller := sys._getframe(1)).f_code.co_name == "submit" and (request := _current_call()):
            _jobs[self] = _name_of(caller.f_locals.get("fn")), request

    threading.Thread.start = start  # type: ignore[method-assign]
    concurrent.futures.Future.__init__ = init  # type: ignore[assignment, method-assign]


def runs_own_code(thread: threading.Thread) -> bool:
    code = getattr(getattr(thread, "_target", None) or thread.run, "__code__", None)
    return code is not None and is_own_file(code.co_filename)


def work() -> list[tuple[str, Request]]:
    """Each piece's name, with the call that started it."""
    running = calls.running()
    found = [(f"the tasks after {_title(request)}", request) for request in running if request.is_background]
    found += [(f"thread {thread.name}", request) for thread, request in _entries(_threads) if thread.is_alive()]
    found += [(f"job {name}", request) for job, (name, request) in _entries(_jobs) if not job.done()]
    found += _tasks()
    return [(name[:100], request) for name, request in found if request.is_background or request not in running]


def log_cut() -> None:
    for name, request in work():
        mark = f" fissile_request={request.id}" if request.id else ""
        print(f"background work was cut, as the worker is stopping: {name}{mark}", file=sys.__stderr__)


def _current_call() -> Request | None:
    if request := request_ids.current.get():
        return request
    with contextlib.suppress(TypeError):
        return _threads.get(threading.current_thread()) if _threads else None
    return None


def _tasks() -> Iterator[tuple[str, Request]]:
    for loop in forks.serving_loops():
        for task in asyncio.all_tasks(loop):
            code = getattr(task.get_coro(), "cr_code", None)
            if not (code and code.co_filename.startswith(_SERVER)) and (request := _call_of(task)):
                yield f"task {_name_of(task.get_coro())}", request


def _call_of(task: Any) -> Request | None:
    # Before Python 3.12, only the garbage collector is told a task's context.
    held = [task.get_context()] if hasattr(task, "get_context") else gc.get_referents(task)
    return next((one.get(request_ids.current) for one in held if isinstance(one, contextvars.Context)), None)


def _entries(table: WeakKeyDictionary[Any, Any]) -> list[tuple[Any, Any]]:
    """`items` would fail if another thread added one meanwhile."""
    return [(key, table[key]) for reference in table.keyrefs() if (key := reference()) is not None]


def _name_of(function: Any) -> str:
    if isinstance(function, functools.partial):  # `asyncio.to_thread` makes one of `Context.run`.
        is_run = isinstance(getattr(function.func, "__self__", None), contextvars.Context)
        return _name_of(function.args[0] if is_run and function.args else function.func)
    return str(getattr(function, "__qualname__", type(function).__name__))


def _title(request: Request) -> str:
    return (request.method + b" " + request.target.partition(b"?")[0]).decode("latin-1")

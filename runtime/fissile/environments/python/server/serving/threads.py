"""A leader/followers reactor. Its primary thread imported a function, and runs its calls and its event loop.

Signals, `sqlite3` and thread-locals ask for the importing thread, so it does all the work that it is free for. One
thread, the leader, waits for work and does it itself. Where calls may overlap, a helper takes the lead when one
waits, and gives it back when it can.

- Only the leader selects, runs the loop or takes work. Where calls may overlap, it lets go of the lead for each call.
- A connection in `_busy` belongs to one thread, which alone may read, write or close it.
- Readiness may be stale, so the first read never blocks.
"""

import _thread
import asyncio
import contextlib
import contextvars
import decimal
import os
import selectors
import signal
import socket
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from ..connection import Connection, PeerGone, Request
from ..errors import log_exception
from ..isolation import calls, forks, loops
from .blocking import ConnectionOwner, Resolve, close, never, receive, serve
from .lead import Lead

LAST_STEPS_SECONDS = 0.1
"""How long a call waits for a primary thread that has replied to its own caller, before it takes a helper."""
_DONT_WAIT = int(socket.MSG_DONTWAIT)
_EVERY_SIGNAL = signal.valid_signals()

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class _Job:
    run: Callable[[], object]
    may_overlap: Callable[[], bool]


_Work = Connection | _Job


class Reactor:
    def __init__(self, resolve: Resolve, runs_functions: bool = True) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self._resolve = resolve
        self._runs_functions = runs_functions
        self._context = contextvars.Context()
        with forks.opening:
            self._selector = forks.close_on_fork(selectors.DefaultSelector())
            self._wakeup_reader, self._wakeup_writer = map(forks.close_on_fork, socket.socketpair())
        self._wakeup_reader.setblocking(False)
        self._wakeup_writer.setblocking(False)
        self._lock = threading.Lock()  # Guards the selector's registrations and the two sets.
        self._watched: set[Connection] = set()
        self._busy: set[Connection] = set()
        self._ready: deque[_Work] = deque()
        self._for_primary: deque[_Work] = deque()
        self._lead = Lead(lambda: self._start(lambda: self.new_context().run(self._run_helper)))
        self._on_primary: Request | None = None
        self._overlaps = False
        self.watch(self._wakeup_reader, self._drain_wakeups)

    def run(self) -> NoReturn:
        """Makes this thread the primary thread."""
        self._init_thread()
        while True:
            work = self._next(on_primary=True)
            assert work is not None
            if not self._overlaps:
                self._process(work, True, has_lead=True)
            elif not self._lead.let_go_for(self._process, work, True):
                if self.loop or self._for_primary:
                    self._wake()
                self._lead.park_primary()

    def start(self) -> None:
        """Gives it a new thread as its primary."""
        self._start(self.run)

    def allow_overlap(self) -> None:
        """Starts the watchdog. Call it before the primary thread starts, or on it, so that no call is under way."""
        if not self._overlaps:
            _start_hidden(self._lead.watch)
            self._overlaps = True

    def keep_context(self) -> None:
        """Helpers and tasks will start with the context variables that this thread has now."""
        self._context = contextvars.copy_context()

    def new_context(self) -> contextvars.Context:
        context = self._context.copy()
        context.run(_copy_decimal_context)
        return context

    def watch(self, sock: socket.socket, on_readable: Callable[[], object]) -> None:
        self._selector.register(sock, selectors.EVENT_READ, on_readable)

    def adopt(self, connection: Connection) -> None:
        if connection.requests:
            self._ready.append(connection)
            self._wake()
        else:
            self._watch_idle(connection)

    def call(self, function: Callable[[], T]) -> T:
        """Runs it on the primary thread, from a thread of another reactor."""
        outcome: Future[T] = Future()
        self._for_primary.append(_Job(lambda: _resolve_future(outcome, function), never))
        self._wake()
        if error := outcome.exception():
            raise error
        return outcome.result()

    async def outside_loop(self, function: Callable[[], T], may_overlap: Callable[[], bool]) -> T:
        """Runs blocking code for a task of this reactor, which sees no running loop."""
        assert self.loop is not None
        if not self._overlaps:
            return loops.run_blocking(self.loop, function)
        outcome: Future[T] = Future()
        context = contextvars.copy_context()

        def run() -> None:
            context.run(_resolve_future, outcome, function)
            calls.end_blocking()

        self._ready.append(_Job(run, may_overlap))
        self.loop.stop()
        return await asyncio.wrap_future(outcome)

    def run_until_complete(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine on the loop, for blocking code of this reactor and in that code's context."""
        loop = self.loop or self.ensure_loop(loops.take())
        loops.repair(loop)
        if self._overlaps:
            outcome = asyncio.run_coroutine_threadsafe(work, loop)
            self._lead.pass_if_free()
            return outcome.result()
        task = loop.create_task(work)
        task.add_done_callback(lambda _: loop.stop())
        while not task.done():
            loops.run(loop)
        return task.result()

    def ensure_loop(self, loop: asyncio.AbstractEventLoop | None = None) -> asyncio.AbstractEventLoop:
        """The loop that the leader runs from now on. It is `loop`, unless there is one already."""
        with forks.opening:
            if self.loop is None:
                self.loop = loop or asyncio.SelectorEventLoop()
                forks.stop_on_fork(self.loop)
                self._wake()
            return self.loop

    def _start(self, body: Callable[[], object]) -> None:
        if self._runs_functions:
            # No daemon, as the threads that the code starts take after this one.
            threading.Thread(target=_run_or_exit, args=(body,), name="call", daemon=False).start()
        else:
            _start_hidden(body)

    def _init_thread(self) -> None:
        if self._runs_functions:
            loops.this_thread.runs_functions = True
            signal.pthread_sigmask(signal.SIG_SETMASK, ())  # Subprocesses inherit the mask.

    def _run_helper(self) -> NoReturn:
        self._init_thread()
        while True:
            work = self._next(on_primary=False)
            if work is None or not self._lead.let_go_for(self._process, work, False):
                self._lead.park(gives_way=work is None)

    # Finding work.

    def _next(self, on_primary: bool) -> _Work | None:
        """None tells a helper that the primary thread is waiting for the lead."""
        while True:
            if on_primary:
                if self._for_primary:
                    return self._for_primary.popleft()
            elif (self._ready or self._for_primary or self.loop) and self._primary_is_free():
                return None
            if self._ready:
                return self._ready.popleft()
            if self.loop is None:
                self._select(None)
            else:
                self._run_loop_until_work(self.loop, on_primary)

    def _primary_is_free(self) -> bool:
        request = self._on_primary
        if self._ready and request and request.reply_ended and not request.has_after_work:
            self._on_primary = None
            return self._lead.claim_primary(LAST_STEPS_SECONDS)
        return self._lead.claim_primary(0)

    def _select(self, timeout: float | None) -> None:
        for key, _ in self._selector.select(timeout):
            connection = key.data
            if type(connection) is not Connection:
                key.data()
                continue
            with self._lock:
                if connection in self._busy:
                    self._unwatch(connection)  # Its thread will read this; until then it would wake us forever.
                elif connection in self._watched:
                    self._busy.add(connection)
                    self._ready.append(connection)

    def _run_loop_until_work(self, loop: asyncio.AbstractEventLoop, on_primary: bool) -> None:
        def notice() -> None:
            self._select(0)
            if self._ready or self._for_primary or not on_primary:
                loop.stop()

        descriptor = self._selector.fileno()
        loop.add_reader(descriptor, notice)
        loops.run(loop)
        loop.remove_reader(descriptor)

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):  # A wakeup is pending already.
            self._wakeup_writer.send(b"!")

    def _drain_wakeups(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._wakeup_reader.recv(4096)

    # Doing the work.

    def _process(self, work: _Work, on_primary: bool, has_lead: bool = False) -> None:
        owner, error = None, None
        if isinstance(work, Connection):
            try:
                owner = self._serve_arrived(work, on_primary)
            except PeerGone as gone:
                error = gone
        elif on_primary or work.may_overlap():
            self._lead.request = None
            work.run()
        else:
            self._leave_for_primary(work)
        if on_primary:
            self._on_primary = None
            if not has_lead:
                self._lead.free_primary()
        if isinstance(work, Connection):
            self._pass_on(work, owner, error)

    def _serve_arrived(self, connection: Connection, on_primary: bool) -> ConnectionOwner | None:
        """Serves the requests that have arrived, and returns who owns the connection next; None to close it."""
        if not connection.requests:
            receive(connection, _DONT_WAIT)
        while connection.requests:
            request = connection.requests[0]
            function = self._resolve(connection, request)
            if function.owner is not self or not (on_primary or function.may_overlap()):
                return function.owner
            self._lead.request = request
            if on_primary:
                self._on_primary = request
            if not serve(function.handler, connection, request, is_call=self._runs_functions):
                return None
        return self

    def _pass_on(self, connection: Connection, owner: ConnectionOwner | None, error: PeerGone | None) -> None:
        if owner is self:
            if connection.requests:
                self._leave_for_primary(connection)
            else:
                self._watch_idle(connection)
            return
        with self._lock:
            self._unwatch(connection)
            self._busy.discard(connection)
        if owner is None:
            close(connection, error)
        else:
            owner.adopt(connection)

    def _leave_for_primary(self, work: _Work) -> None:
        self._for_primary.append(work)
        self._wake()

    def _watch_idle(self, connection: Connection) -> None:
        with self._lock:
            self._busy.discard(connection)
            if connection not in self._watched:
                self._watched.add(connection)
                self._selector.register(connection.sock, selectors.EVENT_READ, connection)

    def _unwatch(self, connection: Connection) -> None:
        if connection in self._watched:
            self._watched.remove(connection)
            self._selector.unregister(connection.sock)


def _start_hidden(body: Callable[[], object]) -> None:
    """Starts a thread with every signal blocked. `threading` does not list it for code that joins every thread."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _EVERY_SIGNAL)
    try:
        _thread.start_new_thread(_run_or_exit, (body,))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _run_or_exit(body: Callable[[], object]) -> None:
    try:
        body()
    except BaseException as error:
        forks.end_if_child()
        log_exception(error)
    finally:
        os._exit(1)  # Its callers would wait for ever.


def _resolve_future(outcome: Future[T], function: Callable[[], T]) -> None:
    if not outcome.set_running_or_notify_cancel():
        return
    try:
        result = function()
    except BaseException as error:
        forks.end_if_child()
        outcome.set_exception(error)
    else:
        forks.end_if_child()
        outcome.set_result(result)


def _copy_decimal_context() -> None:
    """The decimal context is changed in place, so a shared one would carry one call's precision into another."""
    decimal.setcontext(decimal.getcontext().copy())

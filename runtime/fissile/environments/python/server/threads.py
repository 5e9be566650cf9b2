"""The two homes of plain `def` handlers: one thread, or as many as the calls turn out to need.

Python threads that all want to run slow each other down badly, so `Threads` keeps one at work, its leader, which
waits for requests and serves them itself. Another thread takes the lead only when a call proves slow.

- Only the holder of `_lead` selects or takes from `_ready`. It lets go for the length of each call.
- A connection in `_busy` belongs to one thread, which alone may read, write or close it.
- Readiness may be stale, so the first read never blocks.
"""

import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NoReturn

from .blocking import Resolve, close, receive, serve_arrived
from .connection import Connection, PeerGone

SLOW_SECONDS = 0.001
CALLS_TO_FORGET_A_SLOW_ONE = 16
_DONT_WAIT = int(socket.MSG_DONTWAIT)


class OneThread:
    """One call at a time. On the thread that imported the code, that is what `signal` and `sqlite3` ask for."""

    def __init__(self, resolve: Resolve) -> None:
        self._resolve = resolve
        self._selector = selectors.DefaultSelector()
        self._lock = threading.Lock()  # Guards the selector's registrations and the two sets.
        self._watched: set[Connection] = set()
        self._busy: set[Connection] = set()
        self._ready: deque[Connection] = deque()
        self._jobs: deque[Callable[[], object]] = deque()
        self._bell, self._ringer = socket.socketpair()
        self.watch(self._bell, self._run_job)

    def watch(self, sock: socket.socket, on_readable: Callable[[], object]) -> None:
        self._selector.register(sock, selectors.EVENT_READ, on_readable)

    def submit(self, job: Callable[[], object]) -> None:
        self._jobs.append(job)
        self._ringer.send(b"!")

    def adopt(self, connection: Connection) -> None:
        if connection.requests:
            self.submit(lambda: self._ready.append(connection))
        else:
            self._rest(connection)

    def run(self) -> NoReturn:
        while True:
            self._attend(self._next())

    def _run_job(self) -> None:
        self._bell.recv(1)
        self._jobs.popleft()()

    def _next(self) -> Connection:
        while not self._ready:
            for key, _ in self._selector.select():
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
        return self._ready.popleft()

    def _attend(self, connection: Connection) -> None:
        error = None
        try:
            if not connection.requests:
                receive(connection, _DONT_WAIT)
            owner = serve_arrived(self, self._resolve, connection)
        except PeerGone as gone:
            owner, error = None, gone
        if owner is self:
            self._rest(connection)
            return
        with self._lock:
            self._unwatch(connection)
            self._busy.discard(connection)
        if owner is None:
            close(connection, error)
        else:
            owner.adopt(connection)

    def _rest(self, connection: Connection) -> None:
        with self._lock:
            self._busy.discard(connection)
            if connection not in self._watched:
                self._watched.add(connection)
                self._selector.register(connection.sock, selectors.EVENT_READ, connection)

    def _unwatch(self, connection: Connection) -> None:
        if connection in self._watched:
            self._watched.remove(connection)
            self._selector.unregister(connection.sock)


class Threads(OneThread):
    """After a slow call the lead is passed on before each call. Otherwise a watchdog finds the first slow one."""

    def __init__(self, resolve: Resolve) -> None:
        super().__init__(resolve)
        self._lead = threading.Lock()
        self._parked: list[threading.Lock] = []
        self._calls = 0
        self._wary_until = 0
        self._watchdog_needed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch_for_slow_calls, name="watchdog", daemon=True).start()
        self._lead.acquire()
        self._pass_lead()

    def run(self) -> NoReturn:
        turn = threading.Lock()
        turn.acquire()
        while True:
            connection = self._next()
            self._calls += 1
            if self._calls < self._wary_until:
                self._pass_lead()
            else:
                self._lead.release()
                if not self._watchdog_needed.is_set():
                    self._watchdog_needed.set()
            started = time.monotonic()
            self._attend(connection)
            if not self._lead.acquire(blocking=False):
                if time.monotonic() - started > SLOW_SECONDS:
                    self._wary_until = self._calls + CALLS_TO_FORGET_A_SLOW_ONE
                self._parked.append(turn)
                turn.acquire()

    def _pass_lead(self) -> None:
        if self._parked:
            self._parked.pop().release()
            return
        try:
            threading.Thread(target=self.run, name="call", daemon=True).start()
        except RuntimeError:  # No more threads are allowed. The next call that ends takes the lead.
            self._lead.release()
            self._watchdog_needed.set()

    def _watch_for_slow_calls(self) -> NoReturn:
        while True:
            self._watchdog_needed.wait()
            seen = self._calls
            time.sleep(SLOW_SECONDS)
            if self._calls != seen:
                continue
            self._watchdog_needed.clear()  # Before the attempt, so that a call that starts meanwhile sets it again.
            if self._lead.acquire(blocking=False):
                self._wary_until = self._calls + CALLS_TO_FORGET_A_SLOW_ONE
                self._pass_lead()

"""An orderly stop, on SIGTERM or SIGINT. The agent has drained the calls by then."""

import atexit
import functools
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from .functions import SHUTDOWN_SECONDS, Functions
from .isolation import background, forks, request_ids

_begun = threading.Lock()


@dataclass(frozen=True)
class _ThenStop:
    """The function's own handler of SIGTERM, which need not exit."""

    own: Callable[[int, Any], object]
    functions: Functions

    def __call__(self, number: int, frame: Any) -> None:
        interrupted = request_ids.current.set(None)  # What the handler prints or starts is not that call's.
        try:
            self.own(number, frame)
        finally:
            if not forks.is_child():
                begin(self.functions, was_told=True)
            request_ids.current.reset(interrupted)


def handle_signals(functions: Functions) -> None:
    def stop(number: int, frame: object) -> None:
        if forks.is_child():  # The function's own handler has passed it on, or C code has forked.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        else:
            begin(functions)

    for number in forks.STOP_SIGNALS:
        signal.signal(number, stop)
    forks.prepare(stop)
    _stop_after_own_handlers(stop, functions)
    # Handlers run on the main thread, which would sleep through a signal that came just before it began to wait.
    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.detach(), warn_on_full_buffer=False)
    functions.main_thread.watch(forks.close_on_fork(wakeup_reader), lambda: wakeup_reader.recv(1))


def _stop_after_own_handlers(stop: Callable[[int, Any], None], functions: Functions) -> None:
    """The code may set a handler at any time, so `signal.signal` itself adds the stop to it."""
    plain_set, plain_get = signal.signal, signal.getsignal

    def as_given(handler: Any) -> Any:
        return handler.own if isinstance(handler, _ThenStop) else handler

    @functools.wraps(plain_set)
    def set_handler(signalnum: int, handler: Any) -> Any:
        is_own = signalnum == signal.SIGTERM and callable(handler) and handler is not stop
        return as_given(plain_set(signalnum, _ThenStop(handler, functions) if is_own else handler))

    signal.signal = set_handler
    signal.getsignal = functools.wraps(plain_get)(lambda signalnum: as_given(plain_get(signalnum)))


def begin(functions: Functions, was_told: bool = False) -> None:
    """Stops on a thread of its own, as the main one may be stuck. `was_told` is whether the code's handler has run."""
    if _begun.acquire(blocking=False):
        threading.Thread(target=_stop, args=(functions, was_told)).start()


def _stop(functions: Functions, was_told: bool) -> NoReturn:
    try:
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        background.log_cut()
        functions.shut_down()
        if was_told:  # A handler often just sets a flag, at which a thread saves its work.
            for thread in filter(background.runs_own_code, threading.enumerate()):
                if not thread.daemon and thread.is_alive():
                    thread.join(deadline - time.monotonic())
        atexit._run_exitfuncs()
        sys.stdout.flush()
    finally:
        os._exit(0)

"""The fork server: a process that has imported the server, runs no function, and forks a node's workers.

The node sends it a command with descriptors, the first of which is a channel. It forks at once, and the child reads the
request, so the fork server never holds anything of one worker that the next could inherit.

That child stays as the monitor: it forks the worker's server, and reports over the channel how that ended. In a sandbox
it is the first process of the worker's own namespaces. Linux only.
"""

import contextlib
import ctypes
import gc
import json
import os
import select
import signal
import socket
from collections.abc import Iterator
from typing import Any, NoReturn

from . import namespaces

_MARK = "FISSILE_WORKER_DIR"


def serve(descriptor: int, is_sandboxed: bool) -> None:
    """Returns only in a new worker."""
    node = socket.socket(fileno=descriptor)
    sandbox = namespaces.Sandbox() if is_sandboxed else None
    gc.collect()
    gc.freeze()  # A collection would write to every object, and so copy every page.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    node.send(b"ready")
    while True:
        command, descriptors, _, _ = socket.recv_fds(node, 16, 3)
        if not command:
            os._exit(0)
        channel = descriptors[0]
        try:
            is_child = (namespaces.clone() if sandbox else os.fork()) == 0
        except OSError as error:
            _report(channel, error=str(error))
            is_child = False
        if is_child:
            node.close()
            return _become_worker(sandbox, *descriptors)
        for each in descriptors:
            os.close(each)


def _become_worker(sandbox: namespaces.Sandbox | None, channel: int, request_file: int, output: int) -> None:
    with _exiting_on_error(channel):
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        request = _read(request_file)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        os.setsid()
        if sandbox:
            sandbox.enter(request["mounts"], request["memory"])
        os.chdir(request["folder"])
        if request["cores"]:
            os.sched_setaffinity(0, request["cores"])
        if sandbox:
            _report(channel)
        if server := os.fork():
            (_be_init if sandbox else _watch)(server, channel)
        if not sandbox:
            os.setsid()
            _report(channel)
    os.close(channel)
    _set_variables(request["variables"] | {"PWD": request["folder"]})


def _be_init(server: int, channel: int) -> NoReturn:
    """The node ends the worker by killing this process, and the kernel then kills all the others."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)  # which the first process of a namespace never gets from inside it
    while (ended := os.wait())[0] != server:
        pass
    _report(channel, status=os.waitstatus_to_exitcode(ended[1]))
    os._exit(0)


def _watch(server: int, channel: int) -> NoReturn:
    """Kills the server's group when the channel closes. The server is not reaped, so its id stays its own."""

    def report_exit(*_: object) -> None:
        if ended := os.waitid(os.P_PID, server, os.WEXITED | os.WNOWAIT | os.WNOHANG):
            _report(channel, status=ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status)

    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, report_exit)
    report_exit()
    select.select([channel], [], [])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for kill in (os.kill, os.killpg):  # It may not have its group yet.
        with contextlib.suppress(OSError):
            kill(server, signal.SIGKILL)
    _report(channel, status=os.waitstatus_to_exitcode(os.waitpid(server, 0)[1]))
    os._exit(0)


def _set_variables(variables: dict[str, str]) -> None:
    # The node finds stray children by the mark in /proc, which shows the variables that the process began with.
    getenv, mark = ctypes.CDLL(None).getenv, os.fsencode(variables[_MARK])
    getenv.restype = ctypes.c_void_p
    if len(mark) <= len(os.environb[_MARK.encode()]):
        ctypes.memmove(getenv(_MARK.encode()), mark + b"\0", len(mark) + 1)
    os.environ.update(variables)


def _read(request_file: int) -> Any:
    with open(request_file, "rb", buffering=0) as file:
        return json.loads(file.readall())


def _report(channel: int, **message: object) -> None:
    """The kernel adds the sender's id, as the node sees it."""
    with contextlib.suppress(OSError):
        os.write(channel, json.dumps(message).encode())


@contextlib.contextmanager
def _exiting_on_error(channel: int) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        _report(channel, error=str(error))
        os._exit(1)

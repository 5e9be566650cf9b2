"""Starts the server: everything is imported and warmed before the first socket opens."""

import errno
import gc
import os
import socket
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn

from . import health, logs, stopping
from .connection import Connection
from .control import Worker
from .errors import log_exception
from .handlers.flask_style import make_app
from .isolation import background, folders, forks, loops, stdio

BACKLOG = 4096


def main() -> NoReturn:
    # What a fork server does here, all its workers share. So nothing above the fork may open a file or start a thread.
    stdio.prepare()
    loops.keep_open()
    logs.prepare()
    background.prepare()
    app = make_app()
    with app.test_request_context():
        pass  # Flask imports and compiles a good deal for its first request.
    if setting := os.environ.pop("FISSILE_FORK_SERVER", ""):
        from . import forking

        descriptor, kind = setting.split()
        forking.serve(int(descriptor), kind == "sandbox")
    health.prepare()
    folders.prepare()
    stdio.save_descriptors()

    socket_dir = os.environ.get("FISSILE_SOCKET_DIR")
    worker = Worker(app, private_sockets=bool(socket_dir))
    stopping.handle_signals(worker.functions)
    gc.freeze()

    if socket_dir:
        control = Path(socket_dir, "control.sock")
        control.unlink(missing_ok=True)
        _accept_on(_listen_at(Path(socket_dir, "call.sock")), worker, is_control=False)
        _accept_on(_listen_at(control), worker, is_control=True)
    else:
        port = int(os.environ.get("PORT") or os.environ.get("RUNTIME_PORT") or 8888)
        _accept_on(socket.create_server(("", port), backlog=BACKLOG), worker, is_control=False)
    worker.functions.control.allow_overlap()
    worker.functions.control.start()
    try:
        worker.functions.main_thread.run()
    except SystemExit:  # From the function's own handler of a signal.
        forks.end_if_child()
        stopping.begin(worker.functions)
        if worker.functions.main_thread.loop:  # An application's shutdown needs it.
            worker.functions.main_thread.run()
        threading.Event().wait()
    except BaseException as error:
        forks.end_if_child()
        log_exception(error)
    os._exit(1)


def _listen_at(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    mask = os.umask(0)  # The agent may be another user; the folder decides who gets this far.
    listener.bind(str(path))
    os.umask(mask)
    listener.listen(BACKLOG)
    return listener


def _accept_on(listener: socket.socket, worker: Worker, is_control: bool) -> None:
    functions = worker.functions

    def accept_all() -> None:
        arrived = []
        try:
            while True:
                sock = _accept(listener)
                arrived.append(Connection(sock, is_control))
                sock.setblocking(True)  # Whatever default timeout the function has set.
                if sock.family != socket.AF_UNIX:
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        except BlockingIOError:
            pass
        except OSError as error:
            health.exit_if_descriptors_were_closed()
            if not arrived and not (error.errno == errno.EMFILE and health.free_a_spare()):
                print(f"cannot accept a connection: {error}", file=sys.__stderr__)
                time.sleep(0.1)
        for connection in arrived:
            (functions.control if is_control else functions.likely_owner).adopt(connection)

    listener.setblocking(False)
    functions.control.watch(forks.close_on_fork(listener), accept_all)


def _accept(listener: socket.socket) -> socket.socket:
    with forks.opening:
        sock, _ = listener.accept()
        while sock.fileno() <= 2:  # A call has closed that stream, and what it prints must reach no caller.
            low, sock = sock, sock.dup()
            stdio.reopen(low.detach())
        return forks.close_on_fork(sock)

"""Starts the server: everything is imported and warmed before the first socket opens."""

import atexit
import gc
import io
import logging
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn

from .connection import Connection
from .control import Worker

BACKLOG = 4096


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # By lines, so that the lines of calls that run at once stay whole.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True, write_through=False)
    logging.getLogger().setLevel(logging.DEBUG)  # As in Fission's environment, where `logging.info` is seen.
    for chatty in ("asyncio", "websockets.server"):
        logging.getLogger(chatty).setLevel(logging.INFO)

    socket_dir = os.environ.get("FISSILE_SOCKET_DIR")
    worker = Worker(private_sockets=bool(socket_dir))
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=_shut_down, args=(worker,)).start())
    signal.signal(signal.SIGINT, signal.getsignal(signal.SIGTERM))
    gc.freeze()

    if socket_dir:
        calls, control = Path(socket_dir, "call.sock"), Path(socket_dir, "control.sock")
        control.unlink(missing_ok=True)
        _accept_on(_listen_at(calls), worker, is_control=False)
        _accept_on(_listen_at(control), worker, is_control=True)
    else:
        port = int(os.environ.get("PORT") or os.environ.get("RUNTIME_PORT") or 8888)
        _accept_on(socket.create_server(("", port), backlog=BACKLOG), worker, is_control=False)
    worker.functions.main_thread.run()


def _listen_at(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    mask = os.umask(0)  # The agent may be another user; the folder decides who gets this far.
    listener.bind(str(path))
    os.umask(mask)
    listener.listen(BACKLOG)
    return listener


def _accept_on(listener: socket.socket, worker: Worker, is_control: bool) -> None:
    def accept() -> None:
        functions = worker.functions
        while True:
            try:
                sock, _ = listener.accept()
                sock.settimeout(None)  # Whatever default the function has set, an idle connection stays open.
                if sock.family != socket.AF_UNIX:
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                (functions.threads if is_control else functions.likely_home).adopt(Connection(sock, is_control))
            except (OSError, RuntimeError) as error:  # Out of descriptors or threads, until some call ends.
                print(f"cannot accept a connection: {error}", file=sys.stderr)
                time.sleep(0.1)

    threading.Thread(target=accept, name="accept", daemon=True).start()


def _shut_down(worker: Worker) -> NoReturn:
    """The agent has drained the calls by now. This runs on a thread of its own, as the main one may be stuck."""
    try:
        worker.functions.shut_down()
        atexit._run_exitfuncs()
        sys.stdout.flush()
    finally:
        os._exit(0)

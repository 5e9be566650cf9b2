"""The environment protocol: the control endpoints, such as `/v2/specialize`."""

import contextlib
import json
import os
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import flask

from . import health, launching, replies
from .connection import Connection, Request
from .errors import describe, log_exception
from .functions import Functions
from .isolation import background, calls
from .loading.preloading import Pause
from .loading.spec import Spec
from .serving.blocking import BlockingHandler, Function, read_body, send

FEATURES = ["variables", "shared", "pause", "echo", "running", "exec", "background", "lambda", "proc"]
INFO = {"protocol": 1, "features": FEATURES}


class Worker:
    """Routes each request to a control endpoint or to a loaded function."""

    def __init__(self, spare_app: flask.Flask, private_sockets: bool) -> None:
        self.functions = Functions(self.resolve, spare_app)
        self._private_sockets = private_sockets
        endpoints: dict[tuple[bytes, bytes], BlockingHandler] = {
            (b"POST", b"/v2/specialize"): self._specialize,
            (b"POST", b"/specialize"): self._specialize,
            (b"GET", b"/healthz"): _returning(dict),
        }
        if private_sockets:
            endpoints[b"GET", b"/info"] = _returning(lambda: INFO)
            endpoints[b"GET", b"/running"] = _returning(_running)
            endpoints[b"POST", b"/proc"] = _returning(_pass_proc)
            endpoints[b"POST", b"/exec"] = self._exec
            endpoints[b"POST", b"/pause"] = self._arm_pause
            endpoints[b"POST", b"/exit"] = _exit
        self._endpoints = {key: Function(handler, self.functions.control) for key, handler in endpoints.items()}
        self._not_found = self.functions.error(404, "no such control endpoint")
        self._reject = Function(_reject, self.functions.control)

    def resolve(self, connection: Connection, request: Request) -> Function:
        if connection.is_control:
            return self._endpoints.get((request.method, request.target), self._not_found)
        if not self._private_sockets and (endpoint := self._endpoints.get((request.method, request.target))):
            return endpoint
        if request.token and not health.was_healthy():
            return self._reject
        return self.functions.find(request)

    def _specialize(self, connection: Connection, request: Request) -> None:
        body = _whole_body(connection, request)
        try:
            signature = self.functions.load(Spec.parse(json.loads(body) if request.target == b"/v2/specialize" else {}))
        except BaseException as error:  # The code may call `sys.exit()` as it is imported.
            log_exception(error)
            _respond(500, describe(error), connection, request)
        else:
            _respond(200, signature, connection, request)

    def _exec(self, connection: Connection, request: Request) -> None:
        body = json.loads(_whole_body(connection, request))
        try:
            program = launching.prepare(Spec.parse(body), body["argv"])
        except Exception as error:
            _respond(500, describe(error), connection, request)
            return
        _respond(200, {}, connection, request)
        try:
            self.functions.main_thread.call(lambda: launching.replace_process(program, body["argv"]))
        except Exception as error:
            print(f"cannot run {program}: {error}", file=sys.__stderr__)
            os._exit(126)

    def _arm_pause(self, connection: Connection, request: Request) -> None:
        spec = json.loads(_whole_body(connection, request))
        try:
            pause = Pause(Path(spec["filepath"]).absolute(), spec["functionName"])
        except Exception as error:
            _respond(500, describe(error), connection, request)
            return
        for path, step in ((b"/paused", pause.until_reached), (b"/resume", pause.resume)):
            self._endpoints[b"POST", path] = Function(_returning(step), self.functions.control)
        _respond(200, {}, connection, request)


def _whole_body(connection: Connection, request: Request) -> bytes:
    return b"".join(iter(lambda: read_body(connection, request), b""))


def _running() -> dict[str, list[str]]:
    """Calls are listed first, so that work which passes from a call to the background is in one list at least."""
    return {"calls": calls.tokens(), "background": [name for name, _ in background.work()]}


def _pass_proc() -> dict[str, str]:
    """Lets a pod's agent measure this container's processes, even while they are too busy to answer."""
    with contextlib.suppress(OSError, KeyError), socket.socket(socket.AF_UNIX) as agent:
        agent.connect(f"{os.environ['FISSILE_SOCKET_DIR']}/proc.sock")
        proc = os.open("/proc", os.O_RDONLY)
        try:
            socket.send_fds(agent, [b"."], [proc])
        finally:
            os.close(proc)
    return {}


def _respond(code: int, body: Any, connection: Connection, request: Request) -> None:
    send(connection, replies.whole(request, code, replies.JSON, json.dumps(body).encode()))


def _reject(connection: Connection, request: Request) -> None:
    send(connection, replies.rejection(request))


def _returning(body: Callable[[], object]) -> BlockingHandler:
    return lambda connection, request: _respond(200, body(), connection, request)


def _exit(connection: Connection, request: Request) -> NoReturn:
    with contextlib.suppress(OSError):
        _respond(200, {}, connection, request)
    with contextlib.suppress(OSError):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)  # The first process of a container outlives its own signal, and takes the rest with it this way.

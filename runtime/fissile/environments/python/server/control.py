"""The environment protocol: which requests are orders, and what each does."""

import contextlib
import functools
import json
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from . import health, replies
from .connection import Connection, Request
from .errors import describe, log_exception
from .functions import Functions, refuse
from .isolation import calls
from .loading.preloading import Pause
from .serving.blocking import BlockingHandler, Function, read_body, send

INFO = {"protocol": 1, "features": ["variables", "shared", "pause", "echo", "running"]}


class Worker:
    def __init__(self, private_sockets: bool) -> None:
        self.functions = Functions(self.resolve)
        self._private_sockets = private_sockets
        orders: dict[tuple[bytes, bytes], BlockingHandler] = {
            (b"POST", b"/v2/specialize"): self._specialize,
            (b"POST", b"/specialize"): self._specialize,
            (b"GET", b"/healthz"): functools.partial(_answer, 200, {}),
        }
        if private_sockets:
            orders |= {(b"GET", b"/info"): functools.partial(_answer, 200, INFO), (b"POST", b"/exit"): _exit}
            orders |= {(b"POST", b"/pause"): self._arm_pause, (b"GET", b"/running"): _list_running}
        self._orders = {key: Function(order, self.functions.threads) for key, order in orders.items()}
        self._no_such_order = Function(functools.partial(refuse, 404, "no such order"), self.functions.threads)
        self._turn_away = Function(_turn_away, self.functions.threads)

    def resolve(self, connection: Connection, request: Request) -> Function:
        if connection.is_control:
            return self._orders.get((request.method, request.target), self._no_such_order)
        if not self._private_sockets and (order := self._orders.get((request.method, request.target))):
            return order
        if request.token and not health.was_fit():
            return self._turn_away
        return self.functions.find(request)

    def _specialize(self, connection: Connection, request: Request) -> None:
        body = b"".join(iter(lambda: read_body(connection, request), b""))
        code = f"{os.environ.get('USERFUNCVOL', '/userfunc')}/user"
        try:
            order = json.loads(body) if request.target == b"/v2/specialize" else {}
            code = str(Path(order.get("filepath") or code).absolute())
            self.functions.load(
                uid=(order.get("FunctionMetadata") or {}).get("uid", ""),
                code=Path(code),
                entry_point="" if order.get("envVersion") == 1 else order.get("functionName") or "",
                variables=order.get("variables") or {},
                slots=order.get("slots") or 0,
            )
        except BaseException as error:  # The code may call `sys.exit()` as it is imported.
            log_exception(error)
            _answer(500, describe(error, code), connection, request)
        else:
            _answer(200, {}, connection, request)

    def _arm_pause(self, connection: Connection, request: Request) -> None:
        order = json.loads(b"".join(iter(lambda: read_body(connection, request), b"")))
        try:
            pause = Pause(Path(order["filepath"]).absolute(), order["functionName"])
        except Exception as error:
            _answer(500, describe(error, order["filepath"]), connection, request)
            return
        for path, step in ((b"/paused", pause.until_reached), (b"/resume", pause.resume)):
            self._orders[b"POST", path] = Function(functools.partial(_answer_with, step), self.functions.threads)
        _answer(200, {}, connection, request)


def _answer(code: int, body: Any, connection: Connection, request: Request) -> None:
    send(connection, replies.whole(request, code, replies.JSON, json.dumps(body).encode()))


def _list_running(connection: Connection, request: Request) -> None:
    _answer(200, {"calls": calls.tokens()}, connection, request)


def _turn_away(connection: Connection, request: Request) -> None:
    send(connection, replies.refusal(request))


def _answer_with(step: Callable[[], object], connection: Connection, request: Request) -> None:
    _answer(200, step(), connection, request)


def _exit(connection: Connection, request: Request) -> NoReturn:
    with contextlib.suppress(OSError):
        _answer(200, {}, connection, request)
    with contextlib.suppress(OSError):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)  # The first process of a container outlives its own signal, and takes the rest with it this way.

"""The functions that this worker holds: loading one, and finding the one that a call is for."""

import functools
import inspect
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flask

from . import replies
from .connection import Connection, Request
from .handlers import fastapi_style, fdk_style, wsgi
from .handlers.asgi import Application, Asgi
from .handlers.flask_style import FlaskStyle, make_app
from .handlers.styles import Handler, Style, find_handler, style_of
from .handlers.websocket import WebSocketHandler
from .isolation import calls, loops
from .loading import affinity
from .loading.importing import Importer, Sources, split_entry_point
from .serving.blocking import BlockingHandler, ConnectionOwner, Function, Resolve, always, never, send
from .serving.eventloop import EventLoop
from .serving.threads import Reactor

SHUTDOWN_SECONDS = 5


class Functions:
    """The loaded functions. The first runs on the main thread, and a later one on its own unless it uses signals."""

    def __init__(self, resolve: Resolve) -> None:
        self.main_thread = Reactor(resolve)
        self.control = Reactor(resolve, runs_functions=False)  # For control requests and routing.
        self._resolve = resolve
        self._importer = Importer()
        self._loading = threading.Lock()
        self._spare_reactor: Reactor | None = None
        self._applications: list[tuple[Asgi, EventLoop]] = []
        self._by_uid: dict[bytes, Function] = {}
        self._latest = self.error(500, "no function is loaded")
        self._unknown = self.error(404, "this worker holds no such function")
        self._spare_app: flask.Flask | None = make_app()
        with self._spare_app.test_request_context():
            pass  # Flask imports and compiles a good deal for its first request.

    @property
    def likely_owner(self) -> ConnectionOwner:
        return self._latest.owner if len(self._by_uid) == 1 else self.control

    def error(self, code: int, reason: str) -> Function:
        return Function(functools.partial(send_error, code, reason), self.control)

    def find(self, request: Request) -> Function:
        if len(self._by_uid) < 2:
            return self._latest
        return self._by_uid.get(request.header(b"x-fission-function-uid"), self._unknown)

    def load(self, uid: str, code: Path, entry_point: str, variables: dict[str, str], slots: int) -> None:
        with self._loading:
            sources = Sources(code)
            overlap = affinity.Overlap(sources)
            reactor = self._reactor_for(sources)
            _set_variables(variables)
            app, handler = _import_on(reactor, lambda: self._import(code, entry_point))
            if reactor is self._spare_reactor:
                if overlap.has_alarm_decorator():
                    reactor = self.main_thread
                else:
                    self._spare_reactor = None
            style = Style.FDK if variables.get("FN_FORMAT") == fdk_style.FORMAT else style_of(handler)
            function = self._adapt(app, handler, style, reactor, never if slots == 1 else overlap)
            self._by_uid[uid.encode()] = self._latest = function

    def shut_down(self) -> None:
        for application, loop in self._applications:
            loop.wait_for(application.stop(), SHUTDOWN_SECONDS)

    def _reactor_for(self, sources: Sources) -> Reactor:
        if not self._by_uid or affinity.needs_main_thread(sources):
            return self.main_thread
        if self._spare_reactor is None:
            self._spare_reactor = Reactor(self._resolve)
            self._spare_reactor.start()
        return self._spare_reactor

    def _import(self, code: Path, entry_point: str) -> tuple[flask.Flask, Handler]:
        module, name = split_entry_point(entry_point)
        self._importer.prepare(code)
        app = self._app_for(code)
        with app.app_context():  # Code written for Fission may use `current_app` as it is imported.
            return app, find_handler(self._importer.load(code, module), name)

    def _app_for(self, code: Path) -> flask.Flask:
        app, self._spare_app = self._spare_app, None
        if app is None or not isinstance(app, getattr(sys.modules.get("flask"), "Flask", ())):
            app = make_app()
        app.root_path = str(code if code.is_dir() else code.parent)
        return app

    def _adapt(
        self, app: flask.Flask, handler: Handler, style: Style, reactor: Reactor, may_overlap: Callable[[], bool]
    ) -> Function:
        """Wraps the handler in the adapter for its style."""
        is_async = style in (Style.ASGI, Style.FLASK_ASYNC) or inspect.iscoroutinefunction(handler)
        is_serial = may_overlap is never
        if not is_async and not is_serial:
            reactor.call(reactor.allow_overlap)
        run_blocking = functools.partial(reactor.outside_loop, may_overlap=may_overlap)
        match style:
            case Style.FLASK:
                return Function(FlaskStyle(app, handler, reactor, is_serial).serve, reactor, may_overlap)
            case Style.WSGI:
                return Function(functools.partial(wsgi.serve, handler), reactor, may_overlap)
            case Style.WEBSOCKET:  # One socket would keep the others waiting for as long as it is open.
                return Function(_websockets_only(app, handler), reactor, never if is_serial else always)
            case Style.FLASK_ASYNC:
                adapter = FlaskStyle(app, handler, reactor, is_serial)
                return Function(adapter.serve_async, self._event_loop(reactor, is_async))
            case Style.FASTAPI:
                application = fastapi_style.make_application(handler, run_blocking)
                return Function(Asgi(application).serve, self._event_loop(reactor, is_async))
            case Style.FDK:
                application = fdk_style.make_application(handler, run_blocking)
                loops.use_default_policy()  # The FDK picks uvloop for its own server, which does not run.
                return Function(Asgi(application).serve, self._event_loop(reactor, is_async))
            case Style.ASGI:
                return self._adapt_asgi(handler, self._event_loop(reactor, is_async))

    def _adapt_asgi(self, application: Application, loop: EventLoop) -> Function:
        asgi = Asgi(application)
        with calls.importing():
            error = loop.wait_for(asgi.start())
        if error:
            raise error
        self._applications.append((asgi, loop))
        return Function(asgi.serve, loop)

    def _event_loop(self, reactor: Reactor, is_async: bool) -> EventLoop:
        return EventLoop(self._resolve, reactor, reactor.call(loops.take) if is_async and not reactor.loop else None)


def _import_on(reactor: Reactor, job: Callable[[], Any]) -> Any:
    def run() -> Any:
        with calls.importing():
            result = job()
        reactor.keep_context()
        loops.keep_open()
        return result

    return reactor.call(run)


def send_error(code: int, reason: str, connection: Connection, request: Request) -> None:
    send(connection, replies.whole(request, code, replies.TEXT, f"{reason}\n".encode()))


def _set_variables(variables: dict[str, str]) -> None:
    """Also applies TZ and PYTHONPATH, which Python read at its start, before the function was known."""
    os.environ.update(variables)
    if "TZ" in variables:
        time.tzset()
    sys.path += [folder for folder in variables.get("PYTHONPATH", "").split(os.pathsep) if folder]


def _websockets_only(app: flask.Flask, handler: Handler) -> BlockingHandler:
    adapter = WebSocketHandler(handler)

    def serve(connection: Connection, request: Request) -> None:
        if not request.is_websocket:
            send_error(426, "this function takes WebSocket connections only", connection, request)
            return
        with app.request_context(wsgi.make_environ(request, wsgi.body_stream(connection, request))):
            adapter.serve(connection, request)

    return serve

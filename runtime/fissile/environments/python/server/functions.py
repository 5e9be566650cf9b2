"""The functions that this worker holds: loading one, and finding the one that a call is for."""

import functools
import gc
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import flask

from . import fastapi_style, fdk_style, replies, wsgi
from .asgi import Application, Asgi
from .blocking import BlockingHandler, Function, Home, Resolve, send
from .connection import Connection, Request
from .eventloop import EventLoop
from .flask_style import FlaskStyle, make_app
from .importing import Importer, split_entry_point
from .preloading import import_watched
from .styles import Style, find_handler, style_of
from .threads import OneThread, Threads
from .websocket import Room

SHUTDOWN_SECONDS = 5


class Functions:
    """The first function is imported on the main thread, and keeps that thread if it has a use for it."""

    def __init__(self, resolve: Resolve) -> None:
        self.main_thread = OneThread(resolve)
        self.threads = Threads(resolve)
        self._resolve = resolve
        self._importer = Importer()
        self._loading = threading.Lock()
        self._starting_loop = threading.Lock()
        self._loop: EventLoop | None = None
        self._applications: list[Asgi] = []
        self._by_uid: dict[bytes, Function] = {}
        self._latest = Function(functools.partial(refuse, 500, "no function is loaded"), self.threads)
        self._unknown = Function(functools.partial(refuse, 404, "this worker holds no such function"), self.threads)
        self._spare_app: flask.Flask | None = make_app()
        with self._spare_app.test_request_context():
            pass  # Flask imports and compiles a good deal for its first request.

    @property
    def likely_home(self) -> Home:
        return self._latest.home if len(self._by_uid) == 1 else self.threads

    def find(self, request: Request) -> Function:
        if len(self._by_uid) < 2:
            return self._latest
        return self._by_uid.get(request.header(b"x-fission-function-uid"), self._unknown)

    def load(self, uid: str, code: Path, entry_point: str, variables: dict[str, str], slots: int) -> None:
        with self._loading:
            first = not self._by_uid and self._loop is None
            _set_variables(variables)
            job = functools.partial(self._import, code, entry_point)
            app, handler = self._on_main_thread(job) if first else job()
            if variables.get("FN_FORMAT") == fdk_style.FORMAT:
                function = self._host_asgi(fdk_style.make_application(handler), first)
            else:
                function = self._host(app, handler, slots, first)
            self._by_uid[uid.encode()] = self._latest = function

    def preload(self, code: Path, imports: list[str], variables: dict[str, str]) -> object:
        """As `load` would import them: on the main thread, and with the function's own Flask at hand."""

        def job() -> object:
            self._importer.prepare_libraries(code)
            self._spare_app = self._app_for(code)
            with self._spare_app.app_context():
                return import_watched(imports)

        with self._loading:
            _set_variables(variables)
            imported = self._on_main_thread(job)
        gc.freeze()
        return imported

    def shut_down(self) -> None:
        for application in self._applications:
            self._event_loop().wait_for(application.stop(), SHUTDOWN_SECONDS)

    def _import(self, code: Path, entry_point: str) -> tuple[flask.Flask, Callable[..., Any]]:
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

    def _host(self, app: flask.Flask, handler: Callable[..., Any], slots: int, first: bool) -> Function:
        home = self.main_thread if first and slots == 1 else self.threads
        match style_of(handler):
            case Style.FLASK:
                return Function(FlaskStyle(app, handler, self._event_loop).serve, home)
            case Style.WSGI:
                return Function(functools.partial(wsgi.serve, handler), home)
            case Style.WEBSOCKET:
                return Function(_websockets_only(app, Room(handler)), home)
            case Style.FLASK_ASYNC:
                return Function(FlaskStyle(app, handler, self._event_loop).serve_async, self._event_loop(first))
            case Style.FASTAPI:
                return self._host_asgi(fastapi_style.make_application(handler, slots), first)
            case Style.ASGI:
                return self._host_asgi(handler, first)

    def _host_asgi(self, application: Application, first: bool) -> Function:
        asgi, loop = Asgi(application), self._event_loop(first)
        if error := loop.wait_for(asgi.start()):
            raise error
        self._applications.append(asgi)
        return Function(asgi.serve, loop)

    def _event_loop(self, on_main_thread: bool = False) -> EventLoop:
        with self._starting_loop:
            if self._loop is None:
                self._loop = EventLoop(self._resolve, self.main_thread.submit if on_main_thread else _on_new_thread)
            return self._loop

    def _on_main_thread(self, job: Callable[[], Any]) -> Any:
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                outcome.set_result(job())
            except BaseException as error:
                outcome.set_exception(error)

        self.main_thread.submit(run)
        if error := outcome.exception():
            raise error
        return outcome.result()


def refuse(code: int, reason: str, connection: Connection, request: Request) -> None:
    send(connection, replies.whole(request, code, replies.TEXT, f"{reason}\n".encode()))


def _set_variables(variables: dict[str, str]) -> None:
    """Python reads these two as it starts, which was before the function was known."""
    os.environ.update(variables)
    if "TZ" in variables:
        time.tzset()
    sys.path += [folder for folder in variables.get("PYTHONPATH", "").split(os.pathsep) if folder]


def _websockets_only(app: flask.Flask, room: Room) -> BlockingHandler:
    def serve(connection: Connection, request: Request) -> None:
        if not request.is_websocket:
            refuse(426, "this function takes WebSocket connections only", connection, request)
            return
        with app.request_context(wsgi.make_environ(request, wsgi.body_stream(connection, request))):
            room.serve(connection, request)

    return serve


def _on_new_thread(job: Callable[[], None]) -> None:
    threading.Thread(target=job, name="event loop", daemon=True).start()

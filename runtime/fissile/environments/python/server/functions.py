"""The functions that this worker holds: loading one, and finding the one that a call is for."""

import concurrent.futures
import contextlib
import functools
import inspect
import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import flask

from . import logs, replies
from .connection import Connection, Request
from .errors import LoadError, add_code_folder
from .handlers import fastapi_style, fdk_style, forwarded, parameters, wsgi
from .handlers.asgi import Asgi
from .handlers.flask_style import FlaskStyle, make_app
from .handlers.styles import Handler, Style, advice, find_handler, style_of
from .handlers.websocket import WebSocketHandler
from .isolation import calls, folders, loops
from .loading import affinity
from .loading.importing import Importer, Sources, split_entry_point
from .loading.spec import Spec
from .serving.blocking import BlockingHandler, ConnectionOwner, Function, Resolve, always, never, send
from .serving.eventloop import EventLoop
from .serving.threads import Reactor

MAX_SIGNATURE_BYTES = 128 * 1024
SHUTDOWN_SECONDS = 8  # The worker is killed after 10, and `atexit` needs its turn.


class _Code(NamedTuple):
    handler: Handler
    style: Style
    flask_app: Any  # Whose contexts a handler runs in. None for an app.
    amend_scope: Callable[[forwarded.Scope], None] | None
    signature: dict[str, Any]  # of a tool


class Functions:
    """The loaded functions. The first runs on the main thread, and a later one on its own unless it uses signals."""

    def __init__(self, resolve: Resolve, spare_app: flask.Flask) -> None:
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
        self._spare_app: flask.Flask | None = spare_app

    @property
    def likely_owner(self) -> ConnectionOwner:
        return self._latest.owner if len(self._by_uid) == 1 else self.control

    def error(self, code: int, reason: str) -> Function:
        return Function(functools.partial(send_error, code, reason), self.control)

    def find(self, request: Request) -> Function:
        if len(self._by_uid) < 2:
            return self._latest
        return self._by_uid.get(request.header(b"x-fission-function-uid"), self._unknown)

    def load(self, spec: Spec) -> dict[str, Any]:
        """Gives a tool's description and schemas."""
        with self._loading:
            if not spec.code.exists():
                raise LoadError(f"there is no code at {spec.code}")
            add_code_folder(spec.code if spec.code.is_dir() else spec.shown_path.parent)
            sources = Sources(spec.code, spec.shown_path)
            overlap = affinity.Overlap(sources)
            reactor = self._reactor_for(sources)
            _set_variables(spec.variables)
            code = _import_on(reactor, lambda: self._import(spec, sources, reactor))
            if reactor is self._spare_reactor:
                if overlap.has_alarm_decorator():
                    reactor = self.main_thread
                    reactor.call(_share_main_thread)
                else:
                    self._spare_reactor = None
            function = self._adapt(code, spec, reactor, never if spec.slots == 1 else overlap)
            self._by_uid[spec.uid.encode()] = self._latest = function
            return code.signature

    def shut_down(self) -> None:
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        for stopped in [loop.submit(application.stop()) for application, loop in self._applications]:
            try:
                stopped.result(deadline - time.monotonic())
            except concurrent.futures.TimeoutError:
                print(f"the lifespan's shutdown was cut after {SHUTDOWN_SECONDS} s", file=sys.__stderr__)

    def _reactor_for(self, sources: Sources) -> Reactor:
        if not self._by_uid or affinity.needs_main_thread(sources):
            return self.main_thread
        if self._spare_reactor is None:
            self._spare_reactor = Reactor(self._resolve)
            self._spare_reactor.start()
        return self._spare_reactor

    def _import(self, spec: Spec, sources: Sources, reactor: Reactor) -> _Code:
        if self._by_uid and reactor is self.main_thread:
            _share_main_thread()
        else:
            folder = Path(tempfile.mkdtemp(prefix="function-")) if spec.has_neighbours else spec.working_folder
            folders.enter(folder, spec.is_shared or bool(self._by_uid))
        module_name, name = split_entry_point(spec.entry_point)
        self._importer.prepare(spec, module_name, sources)
        is_fdk = spec.variables.get("FN_FORMAT") == fdk_style.FORMAT
        app = None if spec.style or is_fdk else self._app_for(spec)
        if spec.style:
            logs.quieten_libraries()
        if spec.style == "app":  # As under `flask run`, an unguarded `app.run()` then returns at once.
            os.environ.setdefault("FLASK_RUN_FROM_CLI", "true")
        if os.environ.get("FISSILE_DEBUGGER"):
            from . import debugging

            debugging.prepare(spec)
        had_django = _has_django()
        # Code written for Fission may use `current_app` as it is imported.
        with app.app_context() if app else _lambda_loading(spec):
            module = self._importer.load(spec, module_name)
            handler = find_handler(module, name, spec.style)
        has_arguments = app is not None and parameters.are_arguments(handler, spec.is_tool)
        signature: dict[str, Any] = {}
        if has_arguments or spec.is_tool:
            handler, signature = self._typed(handler, has_arguments, spec.is_tool)
        try:
            style = Style.FDK if is_fdk else style_of(handler, spec.style)
        except LoadError as error:
            raise LoadError(f"{error}. Otherwise {advice(module)}") from None
        if style in (Style.WSGI, Style.ASGI):
            logs.quieten_libraries()
        amend_scope = forwarded.scope_amender(handler) if spec.style and style is Style.ASGI else None
        if spec.style == "app" and _has_django():
            from .django import project

            handler = project.adapt(handler, spec.folder, style is Style.ASGI, is_first=not had_django)
        return _Code(handler, style, app, amend_scope, signature)

    def _typed(self, handler: Handler, has_arguments: bool, is_tool: bool) -> tuple[Handler, dict[str, Any]]:
        """The handler to call in its place, and a tool's signature. Only these pay for importing pydantic."""
        from .handlers import typed_style
        from .handlers.hints import Hints

        libraries, hints = self._importer.libraries, None
        if has_arguments and parameters.has_any(handler):
            # Any other may be a handler of Fission's, with a request or a socket under another name.
            with contextlib.suppress(*() if is_tool and parameters.has_required(handler) else (LoadError,)):
                hints = Hints(handler, libraries.for_adapter("pydantic"))
        signature = typed_style.signature(handler, hints) if is_tool else {}
        if len(json.dumps(signature)) > MAX_SIGNATURE_BYTES:
            raise LoadError(
                f"the tool's docstring and schemas exceed {MAX_SIGNATURE_BYTES >> 10} KiB; simplify its types"
            )
        return typed_style.adapt(handler, hints, libraries.for_adapter("flask")) if hints else handler, signature

    def _app_for(self, spec: Spec) -> flask.Flask:
        module = self._importer.libraries.for_adapter("flask")
        app, self._spare_app = self._spare_app, None
        if app is None or module is not flask:
            app = make_app(module)
        app.root_path = str(spec.folder)
        return app

    def _adapt(self, code: _Code, spec: Spec, reactor: Reactor, may_overlap: Callable[[], bool]) -> Function:
        """Wraps the handler in the adapter for its style."""
        handler, style, app = code.handler, code.style, code.flask_app
        is_async = style in (Style.ASGI, Style.FLASK_ASYNC) or inspect.iscoroutinefunction(handler)
        is_serial = may_overlap is never
        if not is_async and not is_serial:
            reactor.call(reactor.allow_overlap)
        run_blocking = functools.partial(reactor.outside_loop, may_overlap=may_overlap)
        match style:
            case Style.FLASK:
                return Function(FlaskStyle(app, handler, reactor, is_serial).serve, reactor, may_overlap)
            case Style.WSGI:
                serve = wsgi.serve_app if spec.style else wsgi.serve
                return Function(functools.partial(serve, handler), reactor, may_overlap)
            case Style.LAMBDA:
                from .handlers import lambda_style

                return Function(functools.partial(lambda_style.serve, handler, spec), reactor, may_overlap)
            case Style.WEBSOCKET:  # One socket would keep the others waiting for as long as it is open.
                return Function(_websockets_only(app, handler), reactor, never if is_serial else always)
            case Style.FLASK_ASYNC:
                adapter = FlaskStyle(app, handler, reactor, is_serial)
                return Function(adapter.serve_async, self._event_loop(reactor, is_async))
            case Style.FASTAPI:
                fastapi = self._importer.libraries.for_adapter("fastapi")
                application = fastapi_style.make_application(handler, run_blocking, fastapi)
                return Function(Asgi(application).serve, self._event_loop(reactor, is_async))
            case Style.FDK:
                application = fdk_style.make_application(handler, run_blocking)
                loops.use_default_policy()  # The FDK picks uvloop for its own server, which does not run.
                return Function(Asgi(application).serve, self._event_loop(reactor, is_async))
            case Style.ASGI:
                return self._start_asgi(Asgi(handler, code.amend_scope), self._event_loop(reactor, is_async))

    def _start_asgi(self, asgi: Asgi, loop: EventLoop) -> Function:
        with calls.importing():
            error = loop.submit(asgi.start()).result()
        if error:
            raise error
        self._applications.append((asgi, loop))
        return Function(asgi.serve, loop)

    def _event_loop(self, reactor: Reactor, is_async: bool) -> EventLoop:
        return EventLoop(self._resolve, reactor, reactor.call(loops.take) if is_async and not reactor.loop else None)


def _import_on(reactor: Reactor, job: Callable[[], _Code]) -> _Code:
    def run() -> _Code:
        with calls.importing():
            result = job()
        reactor.keep_context()
        loops.keep_open()
        return result

    return reactor.call(run)


def _share_main_thread() -> None:
    folders.leave("a function that uses signals needs the main thread")


def _has_django() -> bool:
    return bool(getattr(getattr(sys.modules.get("django.apps"), "apps", None), "ready", False))


def _lambda_loading(spec: Spec) -> contextlib.AbstractContextManager[None]:
    if not spec.style.startswith("lambda"):
        return contextlib.nullcontext()
    from .handlers import lambda_style

    return lambda_style.loading(spec)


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

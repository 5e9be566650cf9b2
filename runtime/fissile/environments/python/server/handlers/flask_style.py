"""Handlers without arguments, which read `flask.request` and return whatever a Flask view may."""

import asyncio
import contextlib
import contextvars
import json
import logging
import sys
import tempfile
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from types import AsyncGeneratorType, CoroutineType
from typing import Any

import flask
from flask.json.provider import DefaultJSONProvider

from .. import replies
from ..connection import Connection, PeerGone, Request
from ..errors import log_exception
from ..isolation import forks, request_ids
from ..serving.blocking import never, send
from ..serving.eventloop import Channel
from ..serving.threads import Reactor
from . import wsgi
from .flask_context import DeferredContext, can_defer

SPOOL_BYTES = 1 << 20


def log_to_stdout(logger: logging.Logger) -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(asctime)s - %(levelname)s - %(message)s"))
    logger.addHandler(handler)


def make_app(module: Any = flask) -> flask.Flask:
    """An application of that Flask, which may be the function's own."""
    app: flask.Flask = module.Flask("function", static_folder=None, root_path="/")
    for rule in ("/", "/<path:path>"):
        app.url_map.add(app.url_rule_class(rule, endpoint="function"))
    app.url_map.merge_slashes = False
    app.log_exception = _log_unless_gone  # type: ignore[method-assign]
    logger = logging.getLogger(app.name)
    if not logger.handlers:
        logger.propagate = False
        log_to_stdout(logger)
    return app


def _log_unless_gone(exc_info: Any) -> None:
    forks.end_if_child(exc_info[1])
    if isinstance(exc_info[1], PeerGone):
        raise exc_info[1]
    request = request_ids.current.get()
    log_exception(exc_info[1], request.id if request else "")


class FlaskStyle:
    def __init__(self, app: flask.Flask, function: Callable[[], Any], reactor: Reactor, is_serial: bool) -> None:
        """`is_serial` says that the function has one call at a time."""
        self._app = app
        self._function = function
        self._reactor = reactor
        self._is_serial = is_serial
        self._defers = can_defer(app)
        self._rules = sorted(app.url_map.iter_rules("function"), key=lambda rule: rule.rule == "/")
        app.view_functions["function"] = self._view
        self._turn: Any = contextlib.nullcontext()
        if not self._defers:
            self._allow_for_old_werkzeug()

    def _allow_for_old_werkzeug(self) -> None:
        theirs = getattr(sys.modules.get("werkzeug.exceptions"), "HTTPException", None)
        if type(self._app.url_map).__module__.partition(".")[0] != "werkzeug":  # Flask could not use the function's.
            if theirs:
                self._app.register_error_handler(theirs, lambda error: error)
        elif not hasattr(sys.modules.get("werkzeug.local"), "ContextVar"):
            self._turn = asyncio.Lock()  # Before 2.0, a thread has one request.

    def serve(self, connection: Connection, request: Request) -> None:
        app = self._app
        if not self._defers:
            wsgi.serve(app, connection, request)
            return
        context = DeferredContext(
            app, self._rules, lambda: wsgi.make_environ(request, wsgi.body_stream(connection, request))
        )
        context.begin()
        try:
            try:
                try:
                    result = self._view()
                except Exception as error:
                    result = app.handle_user_exception(error)
                if context.leaves_reply_alone() and (reply := self._fast_reply(request, result)):
                    send(connection, reply)
                    return
                response = app.finalize_request(result)
            except Exception as error:
                response = app.handle_exception(error)
            wsgi.run(response, context.request.environ, connection, request)
        finally:
            context.end()

    async def serve_async(self, channel: Channel, request: Request) -> None:
        # `flask.request` reads without awaiting, so the body has to be here first.
        with tempfile.SpooledTemporaryFile(SPOOL_BYTES) as body:
            while data := await channel.read_body(request):
                body.write(data)
            body.seek(0)
            if not self._defers:
                async with self._turn:
                    with self._app.request_context(wsgi.make_environ(request, body)) as ordinary:
                        await self._reply_async(channel, request, ordinary)
                return
            context = DeferredContext(self._app, self._rules, lambda: wsgi.make_environ(request, body))
            context.begin()
            try:
                await self._reply_async(channel, request, context)
            finally:
                context.end()

    def _view(self, path: str = "") -> Any:
        try:
            result = self._function()
        finally:
            forks.end_if_child()
        # A plain decorator hides that the function under it is async.
        return self._as_reply(self._reactor.run_until_complete(result) if type(result) is CoroutineType else result)

    def _as_reply(self, result: Any) -> Any:
        """Flask takes no number. Nor None, which ends a job well, where a web page has surely been forgotten."""
        if isinstance(result, int | float):
            return self._app.response_class(json.dumps(result) + "\n", mimetype="application/json")
        if result is None and (request := request_ids.current.get()) and request.header(b"x-fission-invocation-depth"):
            return "", 204
        return result

    def _fast_reply(self, request: Request, result: object) -> bytes | None:
        """The reply that Flask would make of the commonest results, without its Response object."""
        if type(result) is str:
            return replies.whole(request, 200, replies.HTML, result.encode())
        if type(result) is bytes:
            return replies.whole(request, 200, replies.HTML, result)
        provider = self._app.json
        if type(result) in (dict, list) and type(provider) is DefaultJSONProvider and provider.compact is None:
            text = provider.dumps(result, separators=(",", ":")) + "\n"
            return replies.whole(request, 200, provider.mimetype.encode(), text.encode())
        return None

    async def _reply_async(self, channel: Channel, request: Request, context: Any) -> None:
        app = self._app
        stream = None
        try:
            try:
                result = None if self._defers else app.preprocess_request()
                if result is None:
                    result = self._function()
                    result = self._as_reply(await result if isinstance(result, Awaitable) else result)
                forks.end_if_child()
            except Exception as error:
                forks.end_if_child()
                result = app.handle_user_exception(error)
            if self._defers and context.leaves_reply_alone() and (whole := self._fast_reply(request, result)):
                await channel.send(whole)
                return
            response = app.finalize_request(_wrap_async_generator(app, result))
        except Exception as error:
            response = app.handle_exception(error)
        if isinstance(response.response, AsyncGeneratorType):
            stream, response.response = response.response, iter(())
        parts, status, headers = response.get_wsgi_response(context.request.environ)
        reply = wsgi.make_reply(request, status, headers)
        request.has_after_work = wsgi.works_after_reply(parts)
        try:
            if response.is_sequence or reply.bodyless:
                await channel.send(reply.part(b"" if reply.bodyless else b"".join(parts), last=True))
                return
            if stream and (task := asyncio.current_task()):
                channel.on_disconnect(task.cancel)
            stream = stream or self._iterate_blocking(parts)
            async for part in stream:
                await channel.send(reply.part(part.encode() if isinstance(part, str) else part))
            await channel.send(reply.part(b"", last=True))
        finally:
            forks.end_if_child()
            channel.on_disconnect(lambda: None)  # Cleaning up is not to be cancelled.
            if stream is not None:
                await stream.aclose()
            response.close()

    async def _iterate_blocking(self, parts: Iterable[bytes]) -> AsyncGenerator[bytes, None]:
        """Steps a blocking iterator, always on one thread and in one context, as `stream_with_context` needs."""
        iterator, context, loop = iter(parts), contextvars.copy_context(), asyncio.get_running_loop()
        thread = ThreadPoolExecutor(1)  # In a shared pool, a few blocked streams would hold up all the others.

        def step() -> bytes | None:
            return context.run(lambda: next(iterator, None))

        try:
            while True:
                if self._is_serial:
                    part = await self._reactor.outside_loop(step, never)
                else:
                    part = await loop.run_in_executor(thread, step)
                if part is None:
                    return
                yield part
        finally:
            thread.shutdown(wait=False)


def _wrap_async_generator(app: Any, result: Any) -> Any:
    """Flask accepts an async generator inside a Response, but not bare or in a tuple."""
    if isinstance(result, tuple) and result:
        return (_wrap_async_generator(app, result[0]), *result[1:])
    return app.response_class(result) if isinstance(result, AsyncGeneratorType) else result

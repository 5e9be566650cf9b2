"""Handlers of one argument, a FastAPI `Request`, as Fission's `python-fastapi` environment calls them."""

import inspect
import logging
import os
import sys
import tempfile
from collections.abc import Awaitable, Callable
from typing import Any

from ..connection import READ_SIZE
from ..isolation import forks
from .asgi import Application, Event, Receive, RunBlocking
from .flask_style import SPOOL_BYTES, log_to_stdout

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
_BODY_HEADERS = (b"content-length", b"transfer-encoding")


def make_application(function: Callable[[Any], Any], run_blocking: RunBlocking, fastapi: Any) -> Application:
    """FastAPI takes longer to import than all the rest of the server, so only these handlers pay for it."""

    async def call_async(request: fastapi.Request) -> Any:
        try:
            return _adopted(await function(request), fastapi)
        finally:
            forks.end_if_child()

    async def call_blocking(request: fastapi.Request) -> Any:
        result = await run_blocking(lambda: function(request))
        return _adopted(await result if inspect.isawaitable(result) else result, fastapi)

    async def call_with_body(request: fastapi.Request) -> Any:
        """Blocking code can read the body only on a loop of its own, as with `asyncio.run(request.body())`."""
        if not any(name in _BODY_HEADERS for name, _ in request.scope["headers"]):
            return await call_blocking(request)
        with tempfile.SpooledTemporaryFile(SPOOL_BYTES) as body:
            async for data in request.stream():
                body.write(data)
            body.seek(0)
            return await call_blocking(fastapi.Request(request.scope, _replay(body.read, request.receive)))

    call = call_async if inspect.iscoroutinefunction(function) else call_with_body
    root = logging.getLogger()
    if not root.handlers:
        level = logging.getLevelName(os.environ.get("LOG_LEVEL", ""))
        root.setLevel(level if isinstance(level, int) else logging.INFO)
        log_to_stdout(root)
    application: Any = fastapi.FastAPI(openapi_url=None)
    if theirs := getattr(sys.modules.get("starlette.exceptions"), "HTTPException", None):
        handlers = application.exception_handlers
        handlers.setdefault(theirs, next(iter(handlers.values())))
    application.add_api_route("/{path_name:path}", call, methods=_METHODS, response_model=None)
    return application  # type: ignore[no-any-return]


def _adopted(result: Any, fastapi: Any) -> Any:
    """FastAPI would take for data a response from the function's own Starlette, if that is too old for it to use."""
    if isinstance(result, fastapi.Response) or not (callable(result) and hasattr(result, "raw_headers")):
        return result
    return type("Response", (fastapi.Response,), {"__call__": staticmethod(result)})()


def _replay(read: Callable[[int], bytes], then: Callable[[], Awaitable[Any]]) -> Receive:
    more = True

    async def receive() -> Event:
        nonlocal more
        if not more:
            return dict(await then())
        data = read(READ_SIZE)
        more = len(data) == READ_SIZE
        return {"type": "http.request", "body": data, "more_body": more}

    return receive

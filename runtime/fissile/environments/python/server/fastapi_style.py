"""Handlers of one argument, a FastAPI `Request`, as Fission's `python-fastapi` environment calls them."""

import inspect
import logging
import os
from collections.abc import Callable
from typing import Any

from .asgi import Application
from .flask_style import log_to_stdout

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
_UNLIMITED_THREADS = 1024


def make_application(function: Callable[[Any], Any], slots: int) -> Application:
    # FastAPI takes longer to import than all the rest of the server, so only these handlers pay for it.
    import anyio
    import fastapi

    threads = anyio.CapacityLimiter(slots or _UNLIMITED_THREADS)
    inline = slots == 1 or inspect.iscoroutinefunction(function)

    async def call(request: fastapi.Request) -> Any:
        result = function(request) if inline else await anyio.to_thread.run_sync(function, request, limiter=threads)
        return await result if inspect.isawaitable(result) else result

    root = logging.getLogger()
    if not root.handlers:
        root.setLevel(logging.getLevelNamesMapping().get(os.environ.get("LOG_LEVEL", ""), logging.INFO))
        log_to_stdout(root)
    application: Any = fastapi.FastAPI(openapi_url=None)
    application.add_api_route("/{path_name:path}", call, methods=_METHODS, response_model=None)
    return application  # type: ignore[no-any-return]

"""Adapts a handler for Fn's Python FDK. The function's own `fdk` package makes its context and its reply."""

import importlib
import inspect
import io
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ..errors import LoadError
from ..isolation import forks
from .asgi import Application, Event, Receive, RunBlocking, Send

FORMAT = "http-stream"


def make_application(handler: Callable[..., Any], run_blocking: RunBlocking) -> Application:
    try:
        runner = importlib.import_module("fdk.runner")
    except ModuleNotFoundError as error:
        raise LoadError(f"{error}; add fdk to the function's requirements.txt") from None
    is_async = inspect.iscoroutinefunction(handler)

    async def call(context: Any, data: Any) -> Any:
        try:
            result = (
                handler(context, data=data) if is_async else await run_blocking(lambda: handler(context, data=data))
            )
            return await result if inspect.iscoroutine(result) else result
        finally:
            forks.end_if_child()

    code = SimpleNamespace(handler=lambda: call)

    async def application(scope: Event, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        body, more = io.BytesIO(), True
        while more:
            event = await receive()
            if event["type"] != "http.request":
                return
            body.write(event["body"])
            more = event["more_body"]
        body.seek(0)
        given = {name.decode(): value.decode(errors="replace") for name, value in scope["headers"]}
        reply = await runner.handle_request(code, FORMAT, headers=given, data=body)
        status = reply.status() if reply.status() in (502, 504) else 200
        headers = {"content-type": "text/plain"} | reply.context().GetResponseHeaders()
        headers.pop("content-length", None)
        await send({"type": "http.response.start", "status": status, "headers": _as_pairs(headers)})
        await send({"type": "http.response.body", "body": bytes(reply.body_bytes())})

    return application


def _as_pairs(headers: dict[str, Any]) -> list[tuple[bytes, bytes]]:
    return [
        (name.encode(), one if isinstance(one, bytes) else str(one).encode())
        for name, value in headers.items()
        for one in (value if isinstance(value, list) else [value])
    ]

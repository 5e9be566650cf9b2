"""Handlers whose parameters are a call's arguments. Each is adapted to one that takes nothing, in Flask's context."""

import base64
import inspect
import json
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from .hints import Hints, Json

# As the router reads it: lines of progress, and then MCP's result.
LINES_TYPE = "application/vnd.fissile.tool+jsonl"
_TEXT = "text/plain"


def signature(handler: Callable[..., Any], hints: Hints | None) -> Json:
    """What the platform lists a tool with."""
    described = {"description": inspect.getdoc(handler) or ""} if inspect.isroutine(inspect.unwrap(handler)) else {}
    if hints is None:
        return described
    schemas = {"inputSchema": hints.input_schema} if hints.has_arguments else {}
    return {**described, **schemas, "outputSchema": hints.output_schema}


def adapt(handler: Callable[..., Any], hints: Hints, flask: Any) -> Callable[[], Any]:
    if not (hints.has_arguments or hints.output_schema or hints.has_progress):
        return handler
    code = inspect.unwrap(handler)

    def call() -> Any:
        return _Call(hints, flask).run(handler)

    async def call_async() -> Any:
        return await _Call(hints, flask).run_async(handler)

    return call_async if inspect.iscoroutinefunction(code) or inspect.isasyncgenfunction(code) else call


class _Call:
    def __init__(self, hints: Hints, flask: Any) -> None:
        self._hints, self._flask = hints, flask
        self._is_tool = "X-Fissile-Tool" in flask.request.headers  # which only the router sets
        # One that Fission's way can call is, by a route, still called in that way.
        self._takes_arguments = self._is_tool or hints.has_required
        self._is_ours = self._takes_arguments or bool(hints.output_schema) or hints.has_progress
        self._values: list[Any] = []  # what a generator has given besides progress

    def run(self, handler: Callable[..., Any]) -> Any:
        try:
            result = self._start(handler)
            if not (self._is_ours and inspect.isgenerator(result)):
                return self._reply(result)
            if self._is_tool:
                return self._response(self._flask.stream_with_context(self._lines(result)), LINES_TYPE)
            for _ in self._progress(result):
                pass
            return self._reply(self._final())
        except Exception as error:
            return self._refusal(error)

    async def run_async(self, handler: Callable[..., Any]) -> Any:
        try:
            result = self._start(handler)
            if not (self._is_ours and inspect.isasyncgen(result)):
                return self._reply(await result if inspect.isawaitable(result) else result)
            if self._is_tool:
                return self._response(self._lines_async(result), LINES_TYPE)
            async for item in result:
                self._take(item)
            return self._reply(self._final())
        except Exception as error:
            return self._refusal(error)

    def _start(self, handler: Callable[..., Any]) -> Any:
        request, hints = self._flask.request, self._hints
        given: bytes | Json = {}
        if self._takes_arguments and hints.has_arguments:
            query = request.args
            given = request.get_data().removeprefix(b"\xef\xbb\xbf") or {
                name: query.getlist(name) if hints.takes_list(name) else query[name] for name in query
            }
        try:
            positional, by_name = hints.bind(given)
        except hints.invalid as error:
            problems = (
                f"{'.'.join(map(str, one['loc'])) or 'the body'}: {one['msg']}"
                for one in error.errors()[:5]  # type: ignore[attr-defined]
            )
            self._flask.abort(422, f"the arguments are not valid: {'; '.join(problems)}")
        return handler(*positional, **by_name)

    def _refusal(self, error: Exception) -> Any:
        """`flask.abort` would give a page of HTML, with the reason at its end."""
        if not (self._takes_arguments and (status := _status_of(error))):
            raise error
        return self._response(error.description, _TEXT, status)  # type: ignore[attr-defined]

    def _reply(self, result: Any) -> Any:
        is_flasks = (
            callable(result) or isinstance(result, bytes) or (type(result) is tuple and not self._hints.is_tuple)
        )
        if is_flasks or not self._is_ours or (not self._takes_arguments and isinstance(result, dict | list | str)):
            return result
        if self._is_tool:
            return self._response(self._result_line(result), LINES_TYPE)
        if isinstance(result, str) and not self._hints.output_schema:
            return self._response(result, _TEXT)  # and not HTML, as it may repeat an argument
        return self._response(_line(self._hints.to_json(result)), "application/json")

    def _response(self, body: Any, media_type: str, status: int = 200) -> Any:
        return self._flask.current_app.response_class(body, status, mimetype=media_type)

    def _lines(self, generator: Any) -> Iterator[str]:
        try:
            yield from self._progress(generator)
            yield self._result_line(self._final())
        except Exception as error:
            yield _error_line(error)
        finally:
            generator.close()

    async def _lines_async(self, generator: Any) -> AsyncIterator[str]:
        try:
            async for item in generator:
                if line := self._take(item):
                    yield line
            yield self._result_line(self._final())
        except Exception as error:
            yield _error_line(error)
        finally:
            await generator.aclose()

    def _progress(self, generator: Any) -> Iterator[str]:
        while True:
            try:
                item = next(generator)
            except StopIteration as end:
                self._values = self._values if end.value is None else [end.value]
                return
            if line := self._take(item):
                yield line

    def _take(self, item: Any) -> str:
        """The line for it, if it is progress. That is told by name, as the function may bring an SDK of its own."""
        if type(item).__name__ == "Progress" and type(item).__module__.startswith("fissile_sdk"):
            return _line({"progress": item.done, "total": item.total, "message": item.message})
        self._values.append(item)
        return ""

    def _final(self) -> Any:
        return self._values if self._hints.collects or len(self._values) > 1 else next(iter(self._values), None)

    def _result_line(self, result: Any) -> str:
        if isinstance(result, bytes):
            return _line({"bytes": base64.b64encode(result).decode()})
        value = self._hints.to_json(result)
        if value is None and not self._hints.output_schema:
            return _line({"content": []})
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        structured = {"result": value} if self._hints.wraps else value if isinstance(value, dict) else None
        return _line({"content": [{"type": "text", "text": text}], "structuredContent": structured})


def _line(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False) + "\n"


def _status_of(error: Exception) -> int:
    """0 unless it is Werkzeug's, for a caller's mistake. The function may have its own copy of that library."""
    is_http = any(one.__name__ == "HTTPException" for one in type(error).__mro__) and hasattr(error, "description")
    status = getattr(error, "code", 0) if is_http and getattr(error, "response", None) is None else 0
    return status if isinstance(status, int) and 400 <= status < 500 else 0


def _error_line(error: Exception) -> str:
    if not (status := _status_of(error)):
        raise error
    text = f"function returned {status}: {error.description}"  # type: ignore[attr-defined]
    return _line({"content": [{"type": "text", "text": text}], "isError": True})

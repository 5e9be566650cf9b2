"""A tool call: checks the arguments, calls the function within the router, and reads its progress and its result."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import msgspec
from mcp.types import CallToolResult

from fissile.http.channel import WriteBatch
from fissile.http.heads import JSON, Response, field
from fissile.http.limits import HELD_BYTES
from fissile.http.server.request import Request
from fissile.http.server.streams import InnerRequest, ResponseCut
from fissile.model import invoking
from fissile.model.resources.tool import MCP_PATH
from fissile.model.schema.fields import Json, Key
from fissile.model.toolschemas import Checker, OutOfTime, depth_of
from fissile.services.router.balancing.backends import Backends, TargetCache
from fissile.services.router.mcp import results
from fissile.services.router.mcp.catalog import Tool
from fissile.services.router.messages.cors import NO_ORIGINS
from fissile.services.router.messages.responses import LocalResponses
from fissile.settings.mcp import Mcp

# Of processor time. A check that needs more than the first leaves the event loop for a thread.
QUICK_CHECK_SECONDS, CHECK_SECONDS = 0.005, 2.0
MAX_RESULT_DEPTH = 100  # the mcp package reads and writes no more than 200
PASSED_HEADERS = (b"traceparent", b"tracestate", b"x-fission-request-id", b"user-agent")

Starter = Callable[[Request, Key, TargetCache, bytes], None]
"""Starts a call by name. The last argument holds header lines that no caller could send."""
Report = Callable[[float, float | None, str | None], Awaitable[None]]

_ACCEPT = f"Accept: {results.LINES_TYPE}, */*\r\n".encode()


class Full(Exception):
    """A limit is reached. The text says which."""


class Budget:
    """Counts what is in use by key, up to a limit for each."""

    def __init__(self, limit: int, refusal: str) -> None:
        self._limit, self._refusal = limit, refusal
        self._used: Counter[Hashable] = Counter()

    @contextmanager
    def holding(self, key: Hashable = None, amount: int = 1) -> Iterator[Callable[[int], None]]:
        """Gives a function that raises the amount. Both raise Full."""
        held = 0

        def grow(to: int) -> None:
            nonlocal held
            if to > held:
                if self._used[key] + to - held > self._limit:
                    raise Full(self._refusal)
                self._used[key] += to - held
                held = to

        try:
            grow(amount)
            yield grow
        finally:
            self._used[key] -= held
            if not self._used[key]:
                del self._used[key]


class ToolCalls:
    def __init__(self, settings: Mcp, backends: Backends, start: Starter, responses: LocalResponses) -> None:
        # What fits in HELD_BYTES is not counted, so that large messages never shut out small ones.
        self.memory = Budget(settings.bytes_in_all, "too many large MCP messages are in memory")
        self._open = Budget(settings.calls_per_namespace, "too many calls to this namespace's tools are open")
        self._settings, self._backends, self._start, self._responses = settings, backends, start, responses
        self._targets = TargetCache(backends, MCP_PATH, NO_ORIGINS)
        self._batch = WriteBatch(asyncio.get_running_loop())
        self._checkers: WeakKeyDictionary[Tool, tuple[Checker, Checker]] = WeakKeyDictionary()
        self._slow_checks = ThreadPoolExecutor(1, "schema checks")

    async def call(self, tool: Tool, arguments: Json, caller: bytes, outer: Request, report: Report) -> CallToolResult:
        """`caller` holds the header lines that say who has called."""
        if tool not in self._checkers:
            self._checkers[tool] = Checker(tool.definition.input_schema), Checker(tool.definition.output_schema)
        of_input, of_output = self._checkers[tool]
        try:
            with self._open.holding(tool.function[0]):
                if errors := await self._errors(of_input, arguments):
                    self._count(tool, outer, 422)
                    return results.error(f"the arguments are not valid: {errors}")
                result = await self._run(tool, arguments, caller, outer, report)
                if depth_of([result.structured_content, result.meta]) > MAX_RESULT_DEPTH + 1:
                    return results.failed(None, f"its result is nested more than {MAX_RESULT_DEPTH} deep")
                if result.is_error or not tool.definition.output_schema:
                    return result
                errors = await self._errors(of_output, result.structured_content)
                return results.failed(None, f"its result does not fit its schema: {errors}") if errors else result
        except Full as full:
            self._count(tool, outer, 429)
            return results.failed(None, f"{full}; try again")

    async def _errors(self, checker: Checker, value: object) -> str:
        try:
            try:
                return checker.errors(value, QUICK_CHECK_SECONDS)
            except OutOfTime:
                return await asyncio.wrap_future(self._slow_checks.submit(checker.errors, value, CHECK_SECONDS))
        except OutOfTime:
            return f"checking took more than {CHECK_SECONDS:g} s"

    def _count(self, tool: Tool, outer: Request, status: int) -> None:
        """As a call of the function, which has seen nothing of it."""
        if self._backends.get(tool.function):
            series = self._targets[tool.function].metrics[outer.method]
            series.to_head[status].observe(0)
            series.to_end.observe(0)

    async def _run(self, tool: Tool, arguments: Json, caller: bytes, outer: Request, report: Report) -> CallToolResult:
        passed = b"".join(field(name, value) for name in PASSED_HEADERS if (value := outer.get(name)))
        url = invoking.function_path(*tool.target).encode()
        inner = InnerRequest(b"POST", url, b"localhost", JSON + _ACCEPT + passed, self._batch)
        ours = caller + field(b"X-Fissile-Tool", tool.status.name.encode())
        response = None
        try:
            inner.peer = outer.peer
            inner.set_body(msgspec.json.encode(arguments))
            self._start(inner, tool.target, self._targets, ours)
            response = await inner.head()
            # Until here the worker has enforced the function's timeout. It lets a response that has begun go on.
            async with asyncio.timeout(tool.status.response_seconds or None):
                return await self._read(tool, inner, response, report)
        except ResponseCut:
            return results.failed(response, "its response broke off")
        except results.BadLine:
            return results.failed(response, "a line of its response is neither progress nor a result")
        except TimeoutError:
            return results.failed(response, "the function did not finish within its timeout")
        finally:
            inner.close()

    async def _read(self, tool: Tool, inner: InnerRequest, response: Response, report: Report) -> CallToolResult:
        has_lines = response.status == 200 and results.content_type(response)[0] == results.LINES_TYPE
        held, size, limit, result = bytearray(), 0, self._settings.result_bytes, None
        with self.memory.holding(amount=0) as hold:
            async for block in inner.parts():
                held += block
                if (size := size + len(block)) > limit:
                    return results.failed(response, f"its response exceeds {limit} bytes")
                hold(len(held) - HELD_BYTES)
                if has_lines and b"\n" in block:
                    *lines, held = held.split(b"\n")
                    result = await _last_result(lines, report) or result
        if has_lines:
            result = await _last_result([held], report) or result
            return result or results.failed(response, "its response ended with no result")
        return results.of_response(response, bytes(held), bool(tool.definition.output_schema))


async def _last_result(lines: list[bytearray], report: Report) -> CallToolResult | None:
    result = None
    for line in filter(bytearray.strip, lines):
        if isinstance(parsed := results.of_line(bytes(line)), results.Progress):
            await report(parsed.progress, parsed.total, parsed.message)
        else:
            result = parsed
    return result

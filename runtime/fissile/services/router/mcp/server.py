"""The MCP server, on the official package. It keeps no session, so any router can take any request."""

import asyncio
import logging
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, NoReturn

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.subscriptions import ListenHandler, ServerEvent, ToolsListChanged

from fissile import __version__
from fissile.base.tasks import forever
from fissile.http.heads import Response, field, status_line
from fissile.http.limits import HELD_BYTES
from fissile.http.server.request import Request
from fissile.model.resources.tool import MCP_PATH
from fissile.services.router.mcp.callers import Principal
from fissile.services.router.mcp.calls import Budget, Full, ToolCalls
from fissile.services.router.mcp.catalog import Catalog, Namespaces, Tool
from fissile.services.router.messages.failures import RETRY_SOON, Failure
from fissile.services.router.messages.responses import LocalResponses
from fissile.settings.mcp import Mcp

NAME = "fission-mcp"
PAGE_SIZE = 500
MAX_SUBSCRIPTIONS = 256  # of the callers that see the same namespaces

Context = ServerRequestContext[Any, Any]
_EXCHANGE = "fissile.exchange"


class McpServer:
    def __init__(
        self, settings: Mcp, catalog: Catalog, calls: ToolCalls, responses: LocalResponses, fields: bytes
    ) -> None:
        """`fields` are header lines for every response."""
        self.started = asyncio.Event()
        self._settings, self._catalog, self._calls = settings, catalog, calls
        self._responses, self._fields = responses, fields
        self._subscriptions = Budget(MAX_SUBSCRIPTIONS, "too many subscriptions are open")
        self._listening: set[ListenHandler] = set()
        self._is_stopping = False
        server = Server(
            NAME,
            version=__version__,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=self._listen,
            # No header stands in for an argument here. Without this, each call would list all the tools to check those.
            get_tool_input_schema=lambda _name: None,
        )
        server.middleware.clear()  # its tracing; the router traces the call itself
        self._manager = StreamableHTTPSessionManager(
            server, stateless=True, max_request_body_size=settings.request_bytes
        )
        for name in ("mcp", "sse_starlette"):  # they log every request, and every mistake of a client
            logging.getLogger(name).setLevel(logging.ERROR)

    async def run(self, stopping: asyncio.Event) -> NoReturn:
        async with self._manager.run():
            self.started.set()
            await stopping.wait()
            self._is_stopping = True
            for handler in self._listening:  # or they would hold up the drain
                handler.close()
            await forever()

    async def serve(self, request: Request, caller: Principal) -> None:
        """Raises ClientGone."""
        limit = self._settings.request_bytes
        size = limit if request.length < 0 else min(request.length, limit)
        try:
            with self._calls.memory.holding(amount=size - HELD_BYTES):
                await self._exchange(request, caller, await request.read(limit))
        except Full as full:
            self._responses.fail(request, Failure(429, "router", str(full), RETRY_SOON + self._fields), path=MCP_PATH)

    async def _exchange(self, request: Request, caller: Principal, body: bytes) -> None:
        def fields_of(status: int, fields: bytes) -> bytes:
            return self._responses.fields_for(request, status, fields + self._fields, None, MCP_PATH)

        exchange = _Exchange(request, caller, body, fields_of)
        await self._manager.handle_request(exchange.scope(), exchange.receive, exchange.send)
        if not exchange.ended.is_set():
            raise RuntimeError("the mcp package did not end its response")

    async def _list_tools(self, context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        after = (params and params.cursor) or ""
        visible = self._catalog.visible(_exchange_of(context).caller.namespaces)
        page = list(islice(((name, tool) for name, tool in visible.items() if name > after), PAGE_SIZE + 1))
        return types.ListToolsResult(
            tools=[_described(name, tool) for name, tool in page[:PAGE_SIZE]],
            next_cursor=page[PAGE_SIZE - 1][0] if len(page) > PAGE_SIZE else None,
        )

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        exchange = _exchange_of(context)
        if (tool := self._catalog.find(exchange.caller.namespaces, params.name)) is None:
            raise MCPError(types.INVALID_PARAMS, "tool not found")
        caller, report = exchange.caller.fields(tool.function[0]), context.session.report_progress
        return await self._calls.call(tool, params.arguments or {}, caller, exchange.request, report)

    async def _listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        namespaces = _exchange_of(context).caller.namespaces
        handler = ListenHandler(_Changes(self._catalog, namespaces))
        if self._is_stopping:
            raise MCPError(types.INTERNAL_ERROR, "this router is stopping; connect again")
        self._listening.add(handler)
        try:
            with self._subscriptions.holding(namespaces):
                return await handler(context, params)
        except Full as full:
            raise MCPError(types.INTERNAL_ERROR, str(full)) from None
        finally:
            self._listening.remove(handler)


class _Changes(NamedTuple):
    """The mcp package's SubscriptionBus, for one caller, who must not learn of other namespaces' changes."""

    catalog: Catalog
    namespaces: Namespaces

    async def publish(self, event: ServerEvent) -> None:
        """Every router hears of changes from its own informer."""

    def subscribe(self, listener: Callable[[ServerEvent], None]) -> Callable[[], None]:
        def on_change(namespace: str) -> None:
            if self.namespaces is None or namespace in self.namespaces:
                listener(ToolsListChanged())

        self.catalog.listeners.add(on_change)
        return lambda: self.catalog.listeners.discard(on_change)


@dataclass
class _Exchange:
    """One of the router's requests, as ASGI presents it."""

    request: Request
    caller: Principal
    body: bytes | None  # until it is received
    fields_of: Callable[[int, bytes], bytes]

    def __post_init__(self) -> None:
        self.ended = asyncio.Event()
        self.request.on_gone = self.ended.set
        self._status, self._fields = 500, b""

    def scope(self) -> dict[str, Any]:
        request = self.request
        headers = [(b"host", request.host), *((name.lower(), value) for name, value in request.items())]
        http = {"type": "http", "method": request.method.decode(), "path": MCP_PATH, "query_string": b""}
        return http | {"headers": headers, _EXCHANGE: self}

    async def receive(self) -> dict[str, Any]:
        if self.body is not None:
            body, self.body = self.body, None
            return {"type": "http.request", "body": body}
        await self.ended.wait()
        return {"type": "http.disconnect"}

    async def send(self, event: MutableMapping[str, Any]) -> None:
        request = self.request
        if self.ended.is_set():
            return
        if event["type"] == "http.response.start":
            kept = (pair for pair in event.get("headers", ()) if pair[0] not in (b"content-length", b"connection"))
            self._status = event["status"]
            self._fields = self.fields_of(self._status, b"".join(field(*pair) for pair in kept))
            return
        data, is_last = event.get("body", b""), not event.get("more_body")
        if is_last:
            self.ended.set()
        if request.responded:
            request.continue_response(data, is_last)
        elif is_last:
            request.respond(self._status, data, self._fields)
        else:
            head = Response(b"%b\r\n\r\n" % status_line(self._status))
            head.fields = self._fields
            request.begin_response(head, data, False, False)


def _exchange_of(context: Context) -> _Exchange:
    assert context.request
    exchange: _Exchange = context.request.scope[_EXCHANGE]
    return exchange


def _described(name: str, tool: Tool) -> types.Tool:
    definition = tool.definition
    return types.Tool(
        name=name,
        description=definition.description or None,
        input_schema=definition.input_schema,
        output_schema=definition.output_schema or None,
    )

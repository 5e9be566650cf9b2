"""The public listener's /mcp: whether a request is the platform's or a route's, and who has sent it.

Invariants:
- No request reaches the MCP server without a credential, so a tool is never a way round a route's guard.
- The server is loaded only once a function is a tool and such a request has come.
"""

import asyncio
import importlib
import json
import logging
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from fissile.auth.apikeys import ApiKeys
from fissile.base.tasks import Background
from fissile.http.heads import JSON, field
from fissile.http.server.request import ClientGone, Request
from fissile.model.kinds import API_KEY, FUNCTION
from fissile.model.resources.tool import MCP_PATH
from fissile.model.schema.fields import Key
from fissile.services.context import Context
from fissile.services.router.auth.callers import api_key
from fissile.services.router.balancing.backends import Backends
from fissile.services.router.mcp.callers import Authenticator, Claims, Principal, Refused
from fissile.services.router.mcp.catalog import Catalog
from fissile.services.router.messages import paths
from fissile.services.router.messages.cors import preflight_method
from fissile.services.router.messages.failures import RETRY_SOON, Failure
from fissile.services.router.messages.responses import LocalResponses
from fissile.settings.mcp import Mcp

if TYPE_CHECKING:
    from fissile.services.router.mcp.calls import Starter
    from fissile.services.router.mcp.server import McpServer

log = logging.getLogger(__name__)

METADATA_PATH = "/.well-known/oauth-protected-resource"
_ENDPOINT = (MCP_PATH.encode(), f"{MCP_PATH}/".encode())
PATHS = frozenset((*_ENDPOINT, METADATA_PATH.encode(), (METADATA_PATH + MCP_PATH).encode()))

# A page of any origin may connect, as only a header that it sets itself authenticates it.
ANY_ORIGIN = b"Access-Control-Allow-Origin: *\r\nAccess-Control-Expose-Headers: *\r\n"
_PREFLIGHT = ANY_ORIGIN + (
    b"Access-Control-Allow-Methods: GET, POST, DELETE\r\nAccess-Control-Allow-Headers: Authorization, *\r\n"
    b"Access-Control-Max-Age: 3600\r\n"
)
_FAILED = Failure(500, "router", "the MCP request failed; see the router's log")
_NO_TOOLS = Failure(404, "router", "no function is an MCP tool; deploy one with --expose-as-mcp", ANY_ORIGIN)


class McpEndpoint:
    def __init__(
        self,
        context: Context,
        settings: Mcp,
        keys: ApiKeys,
        login: Callable[[str], Claims | None] | None,
        backends: Backends,
        start: "Starter",
        responses: LocalResponses,
        background: Background,
    ) -> None:
        self._context, self._settings, self._oauth = context, settings, settings.oauth
        self._backends, self._start, self._responses, self._background = backends, start, responses, background
        self._authenticator = Authenticator(keys, login, settings.oauth)
        self._catalog = Catalog()
        self._server: McpServer | None = None
        self._loading = asyncio.Lock()
        context.informer(FUNCTION).subscribe(self._catalog.on_function)

    def takes(self, request: Request, path: bytes, routes: Collection[Key], owners: Collection[str] | None) -> bool:
        """For one of PATHS. `routes` are those that match it, and `owners` the namespaces that have the host.

        A route keeps the path, but never gets a credential that is for tools, nor the URL that OAuth's tokens are for.
        """
        is_on = bool(self._catalog or self._server)
        host = paths.host_name(request.host).decode("latin-1")
        is_free = not routes or (self._oauth is not None and host == urlsplit(self._oauth.resource).hostname)
        if path not in _ENDPOINT:
            is_ours = is_on and is_free and self._oauth is not None
        else:
            is_ours = (is_on and is_free) or self._authenticator.is_for_tools(api_key(request), routes)
        if not is_ours:
            return False
        if preflight_method(request) is not None:
            self._responses.send(request, 204, b"", _PREFLIGHT, MCP_PATH)
        elif path not in _ENDPOINT:
            self._send_metadata(request)
        elif not is_on:
            self._responses.fail(request, _NO_TOOLS, path=MCP_PATH)
        else:
            self._background.spawn("an MCP request", self._serve(request, owners))
        return True

    async def _serve(self, request: Request, owners: Collection[str] | None) -> None:
        try:
            caller = await self._caller(request)
            await (self._server or await self._load()).serve(request, caller.within(owners))
        except Refused as refused:
            fields = self._challenge(request) if refused.status == 401 else RETRY_SOON
            failure = Failure(refused.status, "router", str(refused), fields + ANY_ORIGIN)
            self._responses.fail(request, failure, path=MCP_PATH)
        except ClientGone:
            pass
        except Exception:  # which would otherwise end the router
            log.exception("an MCP request failed")
            self._responses.fail(request, _FAILED, path=MCP_PATH)

    async def _caller(self, request: Request) -> Principal:
        await self._context.informer(API_KEY).synced()
        return await self._authenticator.caller(api_key(request))

    async def _load(self) -> "McpServer":
        async with self._loading:
            if self._server is None:
                # On a thread, as it takes most of a second, in which other calls must go on.
                await asyncio.to_thread(importlib.import_module, "fissile.services.router.mcp.server")
                from fissile.services.router.mcp.calls import ToolCalls
                from fissile.services.router.mcp.server import McpServer

                calls = ToolCalls(self._settings, self._backends, self._start, self._responses)
                server = McpServer(self._settings, self._catalog, calls, self._responses, ANY_ORIGIN)
                self._background.spawn("the MCP server", server.run(self._context.stopping))
                await server.started.wait()
                self._server = server
        return self._server

    def _challenge(self, request: Request) -> bytes:
        parameters = ['error="invalid_token"'] if api_key(request) else []
        if oauth := self._oauth:
            url = urlsplit(oauth.resource)
            parameters.append(f'resource_metadata="{url.scheme}://{url.netloc}{METADATA_PATH}{MCP_PATH}"')
            parameters += [f'scope="{" ".join(oauth.scopes)}"'] if oauth.scopes else []
        return field(b"WWW-Authenticate", f"Bearer {', '.join(parameters)}".strip().encode())

    def _send_metadata(self, request: Request) -> None:
        """RFC 9728."""
        oauth = self._oauth
        assert oauth
        if request.method not in (b"GET", b"HEAD"):
            self._responses.not_allowed(request, [b"GET", b"HEAD"])
            return
        about = {
            "resource": oauth.resource,
            "authorization_servers": [oauth.issuer],
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": oauth.scopes} if oauth.scopes else {}),
        }
        self._responses.send(request, 200, json.dumps(about).encode(), JSON + ANY_ORIGIN, METADATA_PATH)

"""The settings of the router's MCP endpoint."""

from typing import Annotated

from msgspec import Meta

from fissile.settings import Count, Settings

_Url = Annotated[str, Meta(pattern=r"^https?://[^\s\"\\]+\Z", description="an http or https URL")]


class McpOAuth(Settings, frozen=True, kw_only=True):
    """An OAuth authorization server, which clients discover and get their tokens from."""

    issuer: _Url  # the tokens' `iss` claim
    resource: _Url  # the URL of /mcp as clients write it, such as https://functions.example.com/mcp
    audience: str = ""  # what the tokens' `aud` claim must hold. Unset, `resource`
    jwks_url: _Url | None = None  # unset, it is read from the issuer's metadata
    namespaces_claim: str = "allowed_namespaces"  # the claim that lists the namespaces whose tools a token may use
    scopes: list[Annotated[str, Meta(pattern=r"^[!#-\[\]-~]+\Z")]] = []  # those that clients are told to ask for


class Mcp(Settings, frozen=True, kw_only=True):
    """MCP tools at /mcp. Nothing is loaded until a function is a tool and a client connects."""

    request_bytes: Count = 1024 * 1024  # the largest request, with its arguments
    result_bytes: Count = 8 * 1024 * 1024  # the largest response of a function
    calls_per_namespace: Count = 256  # open calls to one namespace's tools, in each router
    bytes_in_all: Count = 32 * 1024 * 1024  # memory for the requests and the results of all open calls
    oauth: McpOAuth | None = None

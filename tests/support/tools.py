"""The official MCP client, and keys for it."""

import secrets
from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from fissile.auth import apikeys
from fissile.client.inspect import waiter
from fissile.model.kinds import API_KEY

MODES = ("auto", "legacy")  # the protocol of 2026, and the earlier ones with their handshake

FORECAST = '''
from dataclasses import dataclass
from typing import Literal

from flask import request


@dataclass
class Forecast:
    city: str
    degrees: list[float]
    asked_by: str


def forecast(city: str, days: int = 1, unit: Literal["C", "F"] = "C") -> Forecast:
    """Gives the temperatures of the next days."""
    return Forecast(city, [20.0 if unit == "C" else 68.0] * days, request.headers.get("X-Fissile-Caller", ""))
'''


@asynccontextmanager
async def connect(url, credential, *, transport=None, headers=None, **options):
    """`url` is the router's."""
    headers = {"Authorization": f"Bearer {credential}", **(headers or {})}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False, transport=transport) as http,
        Client(
            streamable_http_client(f"{url}/mcp", http_client=http, max_sse_event_size=None), cache=None, **options
        ) as client,
    ):
        yield client


async def listed(client):
    return {tool.name: tool for tool in (await client.list_tools()).tools}


def text_of(result):
    (content,) = result.content
    return content.text


def new_key(api, namespace="default", name=None, **spec):
    key, name = apikeys.new_key(), name or f"key-{secrets.token_hex(3)}"
    api.create(API_KEY, API_KEY.manifest(namespace, name, spec={"hash": apikeys.hash_of(key), "tools": True} | spec))
    waiter.wait_until_ready(api, API_KEY, namespace, name)
    return key


class InTurn(httpx2.AsyncHTTPTransport):
    """Sends each request to the next of these routers, as a load balancer does."""

    def __init__(self, *addresses):
        super().__init__()
        self.addresses, self.sent = addresses, 0

    async def handle_async_request(self, request):
        host, port = self.addresses[self.sent % len(self.addresses)]
        self.sent += 1
        request.url = request.url.copy_with(host=host, port=port)
        return await super().handle_async_request(request)

"""Tokens for tools, from the router's login and from an OAuth issuer, and the limits that settings lower."""

import asyncio
import json
import time

import httpx2
import jwt
import pytest
from mcp import Client
from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider
from mcp.client.streamable_http import streamable_http_client

from fissile.client import manifests
from fissile.client.inspect import waiter
from fissile.model.kinds import HTTP_TRIGGER
from fissile.settings.router import RouterSettings
from tests.support.issuer import OpenIdProvider
from tests.support.node import Node
from tests.support.nodes import free_ports
from tests.support.tools import connect, listed, new_key, text_of
from tests.support.waiting import eventually

SIGNING_KEY = "k" * 64
WHO = """
import time

from flask import request


def main(seconds: float = 0, size: int = 0, header: str = "X-Fissile-Caller"):
    print("called", flush=True)
    time.sleep(seconds)
    return request.headers.get(header, "") + " " * size
"""


class Storage:
    """Where the client would keep its tokens."""

    async def get_tokens(self): ...
    async def set_tokens(self, tokens): ...
    async def get_client_info(self): ...
    async def set_client_info(self, info): ...


def fissions(key=SIGNING_KEY, **claims):
    claims = {"sub": "bot", "exp": time.time() + 600} | claims
    return jwt.encode({name: value for name, value in claims.items() if value is not None}, key, "HS256")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    secret = tmp_path_factory.mktemp("login")
    for name, value in {"username": "admin", "password": "sesame", "jwtSigningKey": SIGNING_KEY}.items():
        (secret / name).write_text(value)
    settings = {"login": {"secretDir": str(secret)}, "mcp": {"callsPerNamespace": 2, "bytesInAll": 9999}}
    variables = {RouterSettings.variable: json.dumps(settings)}
    with Node(tmp_path_factory.mktemp("home"), variables) as running:
        for namespace in ("red", "blue"):
            running.function("who", WHO, namespace=namespace, route=namespace == "red", tool={"toolName": "who"})
        yield running
    print(running.output())


def status_with(node, token, path="/mcp"):
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    return node.call(path, json_body={"jsonrpc": "2.0", "id": 1, "method": "ping"}, headers=headers).status


@pytest.mark.parametrize(
    ("allowed", "names"),
    [("*", ["blue.who", "who"]), (["blue", "red"], ["blue.who", "who"]), ("blue", ["who"]), (None, []), ({}, [])],
)
async def test_fissions_token_sees_the_namespaces_that_it_names(node, allowed, names):
    async with connect(node.url, fissions(allowed_namespaces=allowed)) as client:
        assert list(await listed(client)) == names
        for name in names:
            assert text_of(await client.call_tool(name)) == "jwt:bot"


async def test_a_tool_learns_who_called_as_a_guarded_route_does(node):
    async def seen(subject, header="X-Fissile-Caller"):
        async with connect(node.url, fissions(allowed_namespaces="blue", sub=subject, scope="read")) as client:
            return text_of(await client.call_tool("who", {"header": header}))

    assert [await seen(one) for one in ("é\n", "é%0A")] == ["jwt:%C3%A9%0A", "jwt:%C3%A9%250A"]
    assert await seen("a" * 1100 + "1") != await seen("a" * 1100 + "2")
    assert json.loads(await seen("é", "X-Fissile-Claims")).items() >= {"sub": "é", "scope": "read"}.items()


@pytest.mark.parametrize("changes", [{"exp": 1}, {"exp": None}, {"sub": None}, {"key": "x" * 64}])
def test_a_bad_token_is_refused(node, changes):
    assert status_with(node, fissions(allowed_namespaces="*", **changes)) == 401


async def test_the_login_issues_a_token_that_opens_tools_and_no_route(node):
    login = "token", "create", "--username", "admin", "--password", "sesame"
    token = node.cli(*login, "--allowed-namespaces", "blue", "--subject", "bot\r\nX: y", "--expires-in", "1h").stdout
    claims = jwt.decode(token := token.strip(), SIGNING_KEY, ["HS256"], audience="fissile-mcp")
    assert (claims["allowed_namespaces"], claims["exp"] - claims["nbf"]) == (["blue"], 3600)
    async with connect(node.url, token) as client:
        assert (list(await listed(client)), text_of(await client.call_tool("who"))) == (["who"], "jwt:bot%0D%0AX:%20y")
    account = {"username": "admin", "password": "sesame"}
    for_routes = node.call("/auth/login", json_body=account).json()["accesstoken"]
    assert [status_with(node, one, "/who") for one in (token, for_routes)] == [401, 200]
    assert status_with(node, for_routes) == 401
    for wrong in ({"allowed_namespaces": []}, {"allowed_namespaces": "*", "expires_in": 367 * 86400}):
        assert node.call("/auth/login", json_body=account | wrong).status == 400
    assert node.call("/auth/login", json_body=account | {"password": "", "allowed_namespaces": "*"}).status == 401


@pytest.mark.full
async def test_a_client_discovers_the_issuer_and_gets_its_token(start_node, tmp_path):
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}/mcp"
    with OpenIdProvider(tmp_path) as issuer:
        oauth = {"issuer": issuer.url, "resource": url, "namespacesClaim": "client_id", "scopes": ["read"]}
        variables = {RouterSettings.variable: json.dumps({"mcp": {"oauth": oauth}})}
        node = start_node(variables=variables, arguments=["--port", str(port)])
        for namespace in ("alice", "bob"):
            node.function("who", WHO, namespace=namespace, route=False, tool={})
        # It would otherwise get the first request, which has no token yet.
        node.apply(HTTP_TRIGGER.manifest("bob", "any", spec=manifests.route("who", "/{any}", methods=["POST"])))
        waiter.wait_until_ready(node.api, HTTP_TRIGGER, "bob", "any")
        auth = ClientCredentialsOAuthProvider(url, Storage(), "alice", "secret", issuer=issuer.url)
        async with (
            httpx2.AsyncClient(auth=auth, timeout=60, trust_env=False) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            assert list(await listed(client)) == ["alice-who"]
            assert text_of(await client.call_tool("alice-who")) == "jwt:alice"
        assert node.call("/.well-known/oauth-protected-resource/mcp").json()["authorization_servers"] == [issuer.url]
        assert [status_with(node, token) for token in (issuer.token("bob", url), issuer.token("bob"))] == [200, 401]


async def test_one_namespaces_calls_do_not_shut_out_anothers(node):
    async with connect(node.url, fissions(allowed_namespaces="*")) as client:
        before = node.logs("who", "red").count("called")
        slow = [asyncio.create_task(client.call_tool("red.who", {"seconds": 2})) for _ in range(2)]
        await eventually(lambda: node.logs("who", "red").count("called") > before)
        assert "too many calls to this namespace's tools" in text_of(await client.call_tool("red.who"))
        assert not (await client.call_tool("blue.who")).is_error
        assert not any(result.is_error for result in await asyncio.gather(*slow))
        assert not (await client.call_tool("red.who")).is_error


async def test_large_messages_share_a_budget_and_small_ones_pass(node):
    async with connect(node.url, key := new_key(node.api, "blue")) as client:
        assert "too many large MCP messages" in text_of(await client.call_tool("who", {"size": 100_000}))
        assert node.call("/mcp", body=" " * 100_000, headers={"X-API-Key": key}).status == 429
        assert not (await client.call_tool("who", {"size": 70_000})).is_error

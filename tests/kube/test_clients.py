"""The async and the blocking Kubernetes client follow the same protocol, against a server with scripted responses."""

import asyncio
import json
import time
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from aiohttp import web

from fissile.client.api import Api
from fissile.client.target import remote_node
from fissile.http.web import listening
from fissile.kube import rest
from fissile.kube.errors import AlreadyExists, Conflict, Expired, Forbidden, Invalid, NotFound, Unavailable
from fissile.model.kinds import CONFIG_MAP
from fissile.store.rest import RestStore
from tests.support.stores import config_map

OK = {"text": '{"a": 1}'}


@pytest.fixture(params=["async", "blocking"])
async def scripted(request):
    """Makes a client whose server gives these responses in turn, and then the last again."""

    async def make(*responses):
        queries = []

        async def handle(received):
            queries.append(dict(received.query))
            return web.Response(**responses[min(len(queries), len(responses)) - 1])

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", handle)
        url = f"http://127.0.0.1:{await stack.enter_async_context(listening(app, '127.0.0.1', 0))}"
        store = await stack.enter_async_context(RestStore(url))
        api = stack.enter_context(Api(remote_node(url, "token")))

        async def call(method, *arguments):
            if request.param == "blocking":
                return await asyncio.to_thread(getattr(api, method), CONFIG_MAP, *arguments)
            result = await getattr(store, method)(CONFIG_MAP, *arguments)
            return result.items if method == "list" else result

        return SimpleNamespace(call=call, queries=queries)

    async with AsyncExitStack() as stack:
        yield make


def page(name, token=""):
    return {"text": json.dumps({"metadata": {"resourceVersion": "1", "continue": token}, "items": [{"is": name}]})}


def status(code, reason):
    return {"status": code, "text": json.dumps(rest.failure(code, reason, "the server's words"))}


async def test_a_list_has_every_page_and_names_each_items_kind(scripted):
    client = await scripted(page("a", "more"), page("b"))
    assert await client.call("list", "team", {"app": None}) == [
        {"apiVersion": "v1", "kind": "ConfigMap", "is": name} for name in "ab"
    ]
    assert [(one["labelSelector"], one.get("continue")) for one in client.queries] == [("app", None), ("app", "more")]


async def test_a_list_whose_continue_token_expires_is_read_again_in_one_piece(scripted):
    client = await scripted(page("old", "more"), status(410, "Expired"), page("new"))
    assert [raw["is"] for raw in await client.call("list", "team", {"app": "shop"})] == ["new"]
    assert client.queries[2] == {"labelSelector": "app=shop"}


async def test_a_list_that_expires_without_a_continue_token_fails(scripted):
    client = await scripted(page("old", "more"), status(410, "Expired"))
    with pytest.raises(Expired):
        await client.call("list", "team")
    assert len(client.queries) == 3


@pytest.mark.parametrize("labels", [{"a": "b,c=d"}, {"a!": "b"}, {"": None}])
async def test_a_selector_that_is_not_valid_is_never_sent(scripted, labels):
    client = await scripted(page("a"))
    with pytest.raises(Invalid, match="labelSelector"):
        await client.call("list", "team", labels)
    assert client.queries == []


@pytest.mark.parametrize("name", ["", ".", "..", "a/status"])
async def test_a_name_that_would_change_the_path_is_never_sent(scripted, name):
    client = await scripted(OK)
    with pytest.raises(NotFound):
        await client.call("patch", "team", name, {})
    assert client.queries == []


async def test_429_is_retried_after_the_seconds_that_it_names(scripted):
    client, began = await scripted({"status": 429, "headers": {"Retry-After": "2"}}, OK), time.monotonic()
    assert await client.call("create", config_map("team")) == {"a": 1}
    assert time.monotonic() - began >= 1.99


@pytest.mark.parametrize(
    ("call", "code", "headers", "attempts"),
    [
        (("create", config_map("team")), 429, {"Retry-After": "0"}, rest.MAX_ATTEMPTS),
        (("get", "team", "a"), 503, {"Retry-After": "0"}, rest.MAX_ATTEMPTS),
        (("get", "team", "a"), 503, {}, 1),
        (("create", config_map("team")), 503, {"Retry-After": "0"}, 1),
    ],
)
async def test_which_failures_are_retried_and_how_often(scripted, call, code, headers, attempts):
    client = await scripted({"status": code, "headers": headers})
    with pytest.raises(Unavailable, match=str(code)):
        await client.call(*call)
    assert len(client.queries) == attempts


@pytest.mark.parametrize(
    ("code", "reason", "error"),
    [
        (400, "BadRequest", Invalid),
        (403, "Forbidden", Forbidden),
        (404, "NotFound", NotFound),
        (409, "AlreadyExists", AlreadyExists),
        (409, "Conflict", Conflict),
        (422, "Invalid", Invalid),
        (500, "InternalError", Unavailable),
    ],
)
async def test_a_status_is_raised_as_its_error(scripted, code, reason, error):
    client = await scripted(status(code, reason))
    with pytest.raises(error) as raised:
        await client.call("patch", "team", "a", {})
    assert (raised.value.status, str(raised.value)) == (code, "the server's words")


@pytest.mark.parametrize(("header", "seconds"), [("3", 3), ("3600", 10), ("", 1), ("-1", 1), ("Fri, 1 Jan 2100", 1)])
def test_retry_after_is_bounded(header, seconds):
    assert seconds <= rest.retry_delay("GET", rest.error_in(429, b"", header), 1) <= seconds + 0.1

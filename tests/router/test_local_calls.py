"""A call from the router's own process, beside the same call through its port."""

import asyncio
import json
import logging
from contextlib import asynccontextmanager

import pytest

from fissile.dispatch.client import RouterClient, function_keys, prepare_request
from fissile.dispatch.dispatcher import Dispatcher
from fissile.http import client
from fissile.http.limits import HELD_BYTES
from fissile.settings.router import RouterLimits
from tests.support.routing import MASTER
from tests.support.waiting import eventually

VARYING = ("x-fission-request-id", "date", "fn-call-id", "fn-deadline")


class Caller:
    """`taken` has the router's decision on each local call."""

    def __init__(self, router):
        url, self.router, self.taken = f"http://127.0.0.1:{router.service.internal_port}", router, []
        self.by_port, self.local = RouterClient(url), RouterClient(url, lambda: self)

    async def send(self, *request):
        reply = await self.router.context.local_router.send(*request)
        self.taken.append(reply is not None)
        return reply

    def attempt(self, subpath="", body=b"", headers=(), function=("default", "hello"), through=None):
        request = prepare_request(function_keys(MASTER, *function), *function, headers, subpath=subpath)
        return Dispatcher(through or self.local).attempt(request, body)

    async def compare(self, *arguments, **options):
        local = await self.attempt(*arguments, **options)
        assert comparable(local) == comparable(await self.attempt(*arguments, **options, through=self.by_port))
        return local


def comparable(result):
    if not result.reply:
        return result.outcome
    head = [pair for pair in result.reply.head.items() if pair[0].decode().lower() not in VARYING]
    body = result.reply.body
    if body.startswith(b"{"):
        body = json.loads(body) | {"requestId": ""}
        body["headers"] = [pair for pair in body.get("headers", []) if not pair[0].lower().endswith(VARYING)]
    return result.outcome, result.reply.status, head, body, result.reply.is_truncated


@asynccontextmanager
async def calling(router):
    caller = Caller(router)
    async with caller.by_port, caller.local:
        yield caller


@pytest.fixture
async def caller(router):
    async with calling(router) as caller:
        yield caller


@pytest.mark.parametrize("style", ["", "app", "lambda"])
async def test_the_function_and_the_caller_see_the_same_either_way(site, router, caller, style):
    await site.deploy(style=style)
    forged = [("Fissile-Agent", "gone"), ("X-Forwarded-For", "192.0.2.1"), ("X-Fission-Function-Name", "other")]
    headers = [("KEDA-Topic", "jobs"), ("X-Fissile-Message", "id=1&count=1"), *forged]
    for subpath, outcome in {
        "": "delivered",
        "?status=204": "delivered",
        "?do=stream": "delivered",
        "?status=404": "refused",
        "?status=500&header=X-Fissile-Error:router": "failed",
    }.items():
        assert (await caller.compare(subpath, b"a job", headers)).outcome == outcome
    assert caller.taken == [True] * 5
    assert router.metric("fission_function_calls_total", function_name="hello") == 10
    await router.holds(0)


async def test_an_fdk_function_sees_the_same_either_way(site, caller):
    await site.deploy(protocol="fn")
    assert (await caller.compare(body=b"a job", headers=[("KEDA-Topic", "jobs")])).outcome == "delivered"
    assert caller.taken == [True]


async def test_a_missing_function_is_not_mistaken_for_a_subpath_of_another(site, caller):
    worker = await site.deploy()
    assert (await caller.compare(function=("default", "nobody"))).reply.status == 404
    assert (await caller.compare(function=("hello", "nobody"))).reply.status == 401
    assert (caller.taken, worker.calls) == ([True, False], 0)


@pytest.mark.parametrize(
    ("limits", "size", "header", "status"),
    [
        ({}, HELD_BYTES + 1, 1, 200),
        ({"body_bytes": 10}, 11, 1, 413),
        ({"signed_body_bytes": 10}, 11, 1, 413),
        ({"header_bytes": 1024}, 0, 900, 431),
    ],
)
async def test_the_limits_of_the_port_hold(site, limits, size, header, status):
    await site.deploy()
    async with calling(await site.start_router(limits=RouterLimits(**limits))) as caller:
        result = await caller.compare(body=b"x" * size, headers=[("Note", "x" * header)])
    assert (result.reply.status, caller.taken) == (status, [False])


async def test_a_stopping_router_takes_no_more_and_waits_for_those_that_are_open(site, router, caller):
    await site.deploy(slots=2)
    held = asyncio.create_task(caller.attempt("?hold=it"))
    await router.holds(1)
    router.context.stopping.set()
    await caller.attempt()
    assert caller.taken == [False]
    drained = asyncio.gather(*(drain() for drain in router.context.drains))
    await eventually(lambda: is_closed(caller))
    assert not drained.done()
    site.release("it")
    await drained
    assert (await held).outcome == "delivered"


async def is_closed(caller):
    return (await caller.attempt(through=caller.by_port)).outcome == "undelivered"


async def test_a_router_on_a_cluster_takes_none(site):
    assert (await site.start_router(site.context("router", embedded=False), wait=False)).context.local_router is None


async def test_a_call_that_times_out_is_logged_and_counted_either_way(site, caplog):
    for name in ("one", "other"):
        await site.deploy(name, functionTimeout=1)
    caplog.set_level(logging.INFO)
    async with calling(router := await site.start_router(access_log=True)) as caller:
        results = await asyncio.gather(
            caller.attempt("?hold=it", function=("default", "one")),
            caller.attempt("?hold=it", function=("default", "other"), through=caller.by_port),
        )
    assert [(each.outcome, each.reply.status) for each in results] == [("failed", 504)] * 2
    assert router.metric("fission_function_calls_total", code="504") == 2
    assert [getattr(record, "status", None) for record in caplog.records].count(504) == 2
    site.release("it")


async def test_a_worker_that_dies_before_or_within_its_response_is_a_failure(site, router, caller):
    worker = await site.deploy(slots=2)
    streaming = asyncio.create_task(caller.attempt("?do=stream&hold=it"))
    await eventually(lambda: router.metric("fission_function_calls_total", code="200"))
    assert (await caller.attempt("?do=die")).reply.status == 502
    worker.server.close()
    assert ((await streaming).outcome, (await streaming).reply) == ("failed", None)
    site.release("it")


async def test_a_response_that_is_too_long_or_falls_silent_is_given_up(site, router, caller, monkeypatch):
    await site.deploy(slots=3)
    with monkeypatch.context() as patch:
        patch.setattr(client, "MAX_REPLY_BYTES", 4)
        for subpath, start in (("", b'{"wo'), ("?do=stream&hold=it", b"data")):
            reply = (await caller.attempt(subpath)).reply
            assert (reply.body, reply.is_truncated) == (start, True)
    monkeypatch.setattr(client, "SILENT_SECONDS", 0.01)
    assert "nothing came" in (await caller.attempt("?do=stream&hold=it")).message
    await router.holds(0)
    site.release("it")


async def test_a_call_that_is_cancelled_leaves_the_queue(site, router, caller):
    worker = await site.deploy()
    running, waiting = (asyncio.create_task(caller.attempt("?hold=it")) for _ in range(2))
    await router.holds(2)
    waiting.cancel()
    await router.holds(1)
    site.release("it")
    assert ((await running).outcome, worker.calls) == ("delivered", 1)

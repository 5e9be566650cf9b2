"""Request IDs, and the errors that the router gives itself."""

import json
import re

import pytest

from fissile.protocol.request_ids import is_log_id, request_id_of
from fissile.settings.router import RouterLimits
from tests.router.test_internal import HELLO, signed
from tests.support.waiting import eventually

ID = "X-Fission-Request-ID"
FAILURES = "fission_invocation_failures_total"
TRACE = "a1" * 16


@pytest.mark.parametrize("style", ["", "app"])
async def test_a_callers_id_is_kept_on_both_ports_if_it_is_valid(site, router, style):
    await site.deploy(style=style)
    await site.route("/hello")
    for chosen in ("7", "9f2c41d07a6be358", '%41@"a"/\\~', "!" * 192):
        for reply in (
            await router.ask("/hello", headers={ID: chosen}),
            await router.ask(HELLO, "POST", True, headers=signed(HELLO) | {ID: chosen}),
        ):
            assert reply.seen(ID) == reply.headers.getall(ID) == [chosen]
            (log_id,) = map(str.encode, reply.seen("X-Fissile-Log-Id"))
            assert (is_log_id(log_id), request_id_of(log_id).decode()) == (True, chosen)
    for invalid in ("", "a b", "é", "x" * 193):
        reply = await router.ask("/hello", headers={ID: invalid})
        assert (reply.seen(ID), reply.seen("X-Fissile-Log-Id")) == (reply.headers.getall(ID), [])
        assert re.fullmatch("[0-9a-f]{16}", reply.headers[ID])
    twice = await router.ask("/hello", headers=[(ID, "first"), (ID, "second"), ("X-Fissile-Log-Id", "forged")])
    assert (twice.seen(ID), twice.seen("X-Fissile-Log-Id")[0][:6]) == (["first"], "first@")


async def test_each_of_the_routers_errors_is_json_with_fissions_fields(site, router):
    await site.deploy()
    await site.deploy("slow", functionTimeout=1)
    await site.function("broken")
    site.capacity.offer(failure="no such module")
    for name in ("hello", "slow", "broken", "absent"):
        await site.route(f"/{name}", name)
    preflight = {"Origin": "https://a.example", "Access-Control-Request-Method": "GET"}
    for target, method, internal, more, expected in [
        ("/nowhere", "GET", False, {}, (404, "router", "router", "route_not_found")),
        ("/absent", "GET", False, {}, (404, "router", "router", "function_not_found")),
        ("/hello", "PUT", False, {}, (405, "router", "router", "method_not_allowed")),
        ("/_version", "OPTIONS", False, preflight, (403, "router", "router", "origin_not_allowed")),
        (HELLO, "POST", True, {}, (401, "router", "router", "unauthorized")),
        (
            "/hello",
            "POST",
            False,
            {"Prefer": "respond-async", "X-Fissile-Delay": "soon"},
            (400, "router", "router", "bad_request"),
        ),
        ("/broken", "GET", False, {}, (503, "executor", "executor", "specialization_failed")),
        ("/hello?do=die", "POST", False, {}, (502, "worker", "function", "function_error")),
        ("/slow?hold=it", "POST", False, {}, (504, "function", "timeout", "function_timeout")),
    ]:
        headers = {ID: "mine", "traceparent": f"00-{TRACE}-{'b2' * 8}-01"} | more
        reply = await router.ask(target, method, internal, headers=headers)
        status, ours, fissions, reason = expected
        assert (reply.status, reply.headers["X-Fissile-Error"], reply.headers["X-Fission-Component"]) == expected[:3]
        assert reply.headers["Content-Type"] == "application/json"
        assert reply.json | {"error": ""} == {
            "error": "",
            "component": ours,
            "reason": reason,
            "requestId": "mine",
            "traceId": TRACE,
        }, status
        assert router.metric(FAILURES, component=fissions, reason=reason) == 1
    site.release("it")


async def test_only_a_signed_caller_gets_the_message_of_a_failed_start(site, router):
    await site.function()
    site.capacity.offer(failure="no such module")
    reply = await router.ask(HELLO, "POST", True, headers=signed(HELLO))
    assert (reply.json["message"], "traceId" in reply.json) == ("no such module", False)


@pytest.mark.long
async def test_a_full_queue_says_when_to_come_back_and_a_caller_who_left_is_counted(site):
    router = await site.start_router(limits=RouterLimits(waiting_per_function=1))
    await site.function()
    await site.route("/hello")
    waiting = router.begin("/hello")
    await router.holds(1)
    reply = await router.ask("/hello")
    assert (reply.status, reply.headers["Retry-After"], reply.json["reason"]) == (429, "1", "capacity_exceeded")
    assert router.metric(FAILURES, component="executor", reason="capacity_exceeded") == 1
    waiting.cancel()
    await eventually(lambda: router.metric(FAILURES, component="router", reason="client_disconnect") == 1)


@pytest.mark.parametrize(
    ("sent", "status", "request_id"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", 400, "[0-9a-f]{16}"),
        (b"GET / HTTP/1.1\r\nA: %b\r\n\r\n" % (b"a" * 200_000), 431, "[0-9a-f]{16}"),
        (b"POST / HTTP/1.1\r\nHost: h\r\nX-Fission-Request-Id: mine\r\nContent-Length: 11\r\n\r\n", 413, "mine"),
    ],
    ids=["malformed", "head", "body"],
)
async def test_a_request_that_breaks_http_or_a_limit_gets_json_too(site, sent, status, request_id):
    router = await site.start_router(limits=RouterLimits(body_bytes=10))
    reader, writer = await router.connect(sent)
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    assert head.startswith(b"HTTP/1.1 %d " % status)
    assert b"\r\nX-Fission-Component: router\r\n" in head
    assert re.fullmatch(request_id, json.loads(body)["requestId"])


async def test_a_function_cannot_pose_as_a_component_and_its_errors_are_not_counted(site, router):
    await site.deploy()
    await site.route("/hello")
    reply = await router.ask("/hello?status=500&header=X-Fission-Component:executor")
    assert (reply.status, "X-Fission-Component" in reply.headers, router.metric(FAILURES) or 0) == (500, False, 0)

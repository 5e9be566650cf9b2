"""Fn's ways in, through a real router and agent, to a function that shows what it was sent."""

import asyncio
import calendar
import json
import re
import time

import pytest
from aiohttp import web

from fissile.model.fn import ids
from fissile.model.kinds import FUNCTION
from fissile.settings.router import RouterLimits
from tests.support.waiting import eventually


async def fdk(site, name="hello", namespace="default", id_=None, **spec):
    """Gives a worker with `url`. The body of a call tells it how to answer."""
    worker = await site.deploy(name, namespace, protocol="fn", **spec)
    worker.finished = 0

    async def answer(request):
        body = await request.read()
        wish = json.loads(body) if body.startswith(b"{") else {}
        if "hold" in wish:
            await site.gate(wish["hold"]).wait()
        worker.finished += 1
        headers = [(name.decode(), value.decode()) for name, value in request.raw_headers]
        seen = {"line": f"{request.method} {request.raw_path}", "size": len(body), "headers": headers}
        if "stream" not in wish:
            return web.json_response(seen, status=wish.get("status", 200), headers=wish.get("headers"))
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"x" * wish["stream"])
        if wish.get("die"):
            request.transport.abort()
        return response

    worker.echo = answer
    worker.url = await label(site, name, namespace, id_ or ids.new_id(namespace))
    return worker


async def label(site, name, namespace, id_):
    change = {"metadata": {"labels": {ids.LABEL: id_}}}
    await site.seen(FUNCTION, await site.store.patch(FUNCTION, namespace, name, change))
    return f"/invoke/{id_}"


async def test_invoke_passes_headers_both_ways_and_adds_an_id_and_a_deadline(site, router):
    worker = await fdk(site, functionTimeout=40)
    sent = {"X-Own": "in", "Fn-Call-Id": "forged", "Fn-Deadline": "never", "Fn-Intent": "httprequest"}
    reply = await router.ask(worker.url, "POST", json={"headers": {"X-Own": "out", "Fn-Call-Id": "no"}}, headers=sent)
    assert (reply.status, reply.json["line"]) == (200, "POST /call")
    assert (reply.seen("x-own"), reply.headers["X-Own"], reply.seen("fn-intent")) == (["in"], "out", [])
    assert reply.seen("fn-call-id") == reply.headers.getall("Fn-Call-Id")
    assert re.fullmatch("[0-7][0-9A-HJKMNP-TV-Z]{25}", reply.headers["Fn-Call-Id"])
    (deadline,) = reply.seen("fn-deadline")
    assert 25 < calendar.timegm(time.strptime(deadline, "%Y-%m-%dT%H:%M:%SZ")) - time.time() <= 40


async def test_invoke_does_not_answer_on_another_namespaces_host(site, router):
    worker = await fdk(site)
    for namespace in ("default", "other"):
        await site.route("/a", namespace=namespace, host=f"{namespace}.test")
    replies = [
        await router.ask(worker.url, "POST", json={}, headers={"Host": f"{one}.test"}) for one in ("default", "other")
    ]
    assert [reply.status for reply in replies] == [200, 404]


async def test_a_trigger_wraps_the_request_and_unwraps_the_reply(site, caplog):
    caplog.set_level("INFO", "fissile.router.access")
    router = await site.start_router(access_log=True)
    worker = await fdk(site)
    await site.route("/t/shop/cart", methods=("PUT", "HEAD"))
    answer = [
        ("Fn-Http-Status", "418"),
        ("Fn-Http-H-Set-Cookie", "a=1"),
        ("fn-http-h-set-cookie", "b=2"),
        ("Fn-Http-H-Content-Length", "1"),
        ("Fn-Http-H-Transfer-Encoding", "chunked"),
        ("Fn-Http-H-", "nameless"),
        ("X-Private", "gone"),
    ]
    sent = {"X-Own": "in", "Fn-Http-Method": "forged", "Host": "fn.example"}
    reply = await router.ask("/t/shop/cart?a=%20", "PUT", json={"headers": answer}, headers=sent)
    assert (reply.status, reply.headers.getall("Set-Cookie")) == (418, ["a=1", "b=2"])
    assert reply.headers["Content-Type"].startswith("application/json")
    assert {name for name in reply.headers if name.startswith(("Fn-", "X-P"))} == {"Fn-Call-Id"}
    assert (reply.json["line"], reply.seen("content-type")) == ("POST /call", ["application/json"])
    assert (reply.seen("fn-http-h-x-own"), reply.seen("x-own")) == (["in"], [])
    assert (reply.seen("fn-http-method"), reply.seen("fn-intent")) == (["PUT"], ["httprequest"])
    assert reply.seen("fn-http-request-url") == ["http://fn.example/t/shop/cart?a=%20"]
    assert router.metric("http_requests_total", code="418", method="PUT") == 1
    head = await router.ask("/t/shop/cart", "HEAD")
    assert (head.status, head.body, worker.finished) == (200, b"", 2)
    logged = [(one.method, one.path, one.status) for one in caplog.records if one.name == "fissile.router.access"]
    assert logged == [("PUT", "/t/shop/cart", 418), ("HEAD", "/t/shop/cart", 200)]
    proxied = await site.start_router(trusted_proxies=["127.0.0.1"])
    secure = await proxied.ask("/t/shop/cart", "PUT", json={}, headers=sent | {"X-Forwarded-Proto": "https"})
    assert secure.seen("fn-http-request-url") == ["https://fn.example/t/shop/cart"]


@pytest.mark.parametrize(
    ("wish", "status", "message"),
    [
        ({"status": 502}, 502, "the function failed"),
        ({"status": 504}, 504, "timed out"),
        ({"status": 201}, 502, "answered 201"),
        ({"headers": {"Fn-Http-Status": "101"}}, 502, "Fn-Http-Status"),
        ({"headers": {"Fn-Http-Status": "teapot"}}, 502, "Fn-Http-Status"),
        ({"stream": 10, "die": True}, 502, "may have run"),
        ({"stream": 300_000}, 502, "over 100000 bytes"),
        ({"hold": "for ever"}, 504, "within its timeout"),
    ],
)
async def test_a_bad_answer_becomes_fns_error(site, wish, status, message):
    router = await site.start_router(limits=RouterLimits(fdk_response_bytes=100_000))
    await fdk(site, functionTimeout=1 if "hold" in wish else 60)
    await site.route("/t/shop/cart")
    reply = await router.ask("/t/shop/cart", "POST", json=wish)
    assert (reply.status, list(reply.json)) == (status, ["message"])
    assert message in reply.json["message"] and reply.headers["Fn-Call-Id"]
    await router.holds(0)
    site.release("for ever")


async def test_what_does_not_exist_is_404_and_only_post_invokes(site, router):
    worker = await fdk(site)
    for path in ("/t/shop/cart", f"/invoke/{ids.new_id('default')}", "/invoke/%ff"):
        reply = await router.ask(path, "POST")
        assert (reply.status, list(reply.json)) == (404, ["message"])
    assert (await router.ask(worker.url)).status == 405
    await site.deploy("plain")
    await site.route("/invoke/{anything}", "plain")
    assert (await router.ask("/invoke/mine")).json["target"] == "/"


async def test_an_id_that_was_called_too_early_does_not_stay_with_a_route(site, router):
    id_ = ids.new_id("default")
    plain = await site.deploy("plain")
    await site.route("/{first}/{second}", "plain")
    await router.ask(f"/invoke/{id_}", "POST")
    worker = await fdk(site, id_=id_)
    await router.ask(worker.url, "POST")
    assert (plain.calls, worker.calls) == (1, 1)


async def test_an_id_copied_to_another_namespace_draws_no_calls(site, router):
    id_ = ids.new_id("default")
    copy = await fdk(site, namespace="other", id_=id_)
    assert (await router.ask(copy.url, "POST")).status == 404
    real = await fdk(site, id_=id_)
    assert ((await router.ask(real.url, "POST")).status, real.calls, copy.calls) == (200, 1, 0)


async def test_a_call_by_name_is_an_http_request_with_the_platforms_own_errors(site):
    router = await site.start_router(internal_auth=False)
    await fdk(site)
    reply = await router.ask("/fission-function/hello", internal=True, json={"headers": {"Fn-Http-Status": "404"}})
    assert (reply.status, reply.seen("fn-http-method")) == (404, ["GET"])
    reply = await router.ask("/fission-function/hello", "POST", internal=True, json={"stream": 1, "die": True})
    assert (reply.status, reply.json["component"]) == (502, "worker")


async def test_a_detached_call_is_stored_and_outlives_its_router(site, router):
    worker = await fdk(site)
    detached = {"Fn-Invoke-Type": "detached"}
    first, second = [await router.ask(worker.url, "POST", json={"hold": word}, headers=detached) for word in "ab"]
    assert (first.status, first.body, second.status, worker.finished) == (202, b"", 202, 0)
    assert first.headers["Fn-Call-Id"] != second.headers["Fn-Call-Id"]
    await eventually(lambda: worker.calls == 1)
    drained = asyncio.ensure_future(asyncio.gather(*(drain() for drain in router.context.drains)))
    site.release("a")
    await drained
    assert (worker.calls, worker.finished) == (1, 1)
    await router.kill()
    site.release("b")
    result = await (await site.start_router()).ask(second.headers["Location"] + "/result?wait=20")
    assert (result.status, result.headers["X-Fissile-State"], worker.finished) == (200, "succeeded", 2)


async def test_a_caller_who_leaves_while_waiting_is_never_run(site, router):
    worker = await fdk(site)
    first = router.begin(worker.url, json={"hold": "first"})
    await router.holds(1)
    _, writer = await router.connect(b"POST %b HTTP/1.1\r\nHost: h\r\n\r\n" % worker.url.encode())
    await router.holds(2)
    writer.transport.abort()
    await router.holds(1)
    site.release("first")
    assert ((await first).status, worker.calls) == (200, 1)


async def test_a_function_that_is_deleted_during_the_upload_is_404(site, router):
    worker = await fdk(site)
    head = b"POST %b HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n" % worker.url.encode()
    reader, writer = await router.connect(head)
    assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
    await site.store.delete(FUNCTION, "default", "hello")
    await router.wait_for_status(worker.url, 404)
    writer.write(b"x")
    assert b" 404 " in await reader.readline()
    writer.close()


async def test_bodies_are_limited_singly_and_together_and_no_room_is_503(site):
    limits = RouterLimits(fdk_request_bytes=1_000_000, fdk_bytes_in_all=1_500_000)
    router = await site.start_router(limits=limits)
    worker = await fdk(site)

    async def chunks(count):
        for _ in range(count):
            yield b"x" * 100_000

    assert (await router.ask(worker.url, "POST", data=chunks(10))).json["size"] == 1_000_000
    assert (await router.ask(worker.url, "POST", data=chunks(11))).status == 413
    reply = await router.ask(worker.url, "POST", data=b"x" * 1_000_001)
    assert (reply.status, list(reply.json)) == (413, ["message"])
    held = router.begin(worker.url, json={"hold": "large", "padding": "x" * 900_000})
    await eventually(lambda: worker.open)
    reply = await router.ask(worker.url, "POST", data=b"x" * 900_000)
    assert (reply.status, reply.headers["Retry-After"]) == (503, "15")
    site.release("large")
    assert (await held).status == 200
    assert (await router.ask(worker.url, "POST", data=b"x" * 900_000)).status == 200

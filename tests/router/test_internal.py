"""Calls by name, and who may make them."""

import base64
import time

import pytest

from fissile.auth.keys import Keyring
from fissile.auth.signatures import body_hash, sign
from fissile.model import invoking
from fissile.model.kinds import SECRET
from fissile.settings.router import RouterLimits
from tests.support.routing import MASTER

SERVICE = MASTER.for_fission_service("router-internal")
HELLO = "/fission-function/default/hello"


@pytest.fixture(autouse=True)
async def worker(site):
    return await site.deploy()


def signed(target, keys=SERVICE, body=b"", age=0, nonce=None):
    headers = sign(keys, "POST", invoking.signed_target(target, nonce), body_hash(body), time.time() - age)
    return headers | ({invoking.NONCE_HEADER: nonce} if nonce else {})


async def call(router, target, keys=SERVICE, body=b"", internal=True, **more):
    return await router.ask(target, "POST", internal, headers=signed(target, keys, body, **more), data=body)


async def test_the_forms_of_a_functions_url(site, router, worker):
    other = await site.deploy("task", "team")
    for target, (name, seen) in {
        "/fission-function/hello": (worker.name, "/"),
        "/fission-function/hello?a=/b": (worker.name, "/?a=/b"),
        "/fission-function/hello/sub/a%20b?c": (worker.name, "/sub/a%20b?c"),
        "/fission-function/hello/Sub": (worker.name, "/Sub"),
        "/fission-function/default/hello/sub": (worker.name, "/sub"),
        "/fission-function/team/task": (other.name, "/"),
        "/fission-function/team/task/sub?a": (other.name, "/sub?a"),
    }.items():
        reply = await call(router, target)
        assert (reply.json["worker"], reply.json["target"]) == (name, seen)
        assert reply.seen("X-Fission-Auth-Signature") == []
    assert router.metric("fission_function_calls_total", function_name="task", path="") == 2
    for target in ("/fission-function/nobody", "/fission-function/team/hello", "/fission-function/", "/hello"):
        assert (await call(router, target)).status == 404


@pytest.mark.parametrize(
    ("keys", "status"),
    [
        (Keyring(SERVICE.old), 200),
        (MASTER.of("invoke").scoped("default"), 200),
        (MASTER.of("invoke").scoped("default/hello"), 200),
        (Keyring(MASTER.of("invoke").scoped("default").old), 200),
        (MASTER.of("invoke").scoped("team"), 401),
        (MASTER.of("invoke").scoped("hello"), 401),
        (MASTER.of("invoke").scoped("default/other"), 401),
        (MASTER.of("agent").scoped("default"), 401),
        (MASTER.for_fission_service("executor"), 401),
    ],
)
async def test_which_keys_may_call_a_function(router, keys, status):
    for target in (HELLO, "/fission-function/hello/x"):
        assert (await call(router, target, keys)).status == status


async def test_what_is_not_as_it_was_signed_gets_401(router, worker):
    for headers, target, body in [
        ({}, HELLO, b""),
        (signed(HELLO, age=200), HELLO, b""),
        (signed(HELLO), HELLO + "?more", b""),
        (signed(HELLO), HELLO, b"more"),
        (signed(HELLO), HELLO, b"more" * 100_000),
    ]:
        reply = await router.ask(target, "POST", internal=True, headers=headers, data=body)
        assert (reply.status, reply.json["reason"]) == (401, "unauthorized")
    assert worker.calls == 0
    assert (await router.ask("/router-healthz", internal=True)).status == 200


async def test_a_call_with_a_nonce_cannot_be_replayed(router):
    headers = signed(HELLO, nonce="once")
    assert [(await router.ask(HELLO, "POST", True, headers=headers)).status for _ in range(2)] == [200, 401]
    del headers[invoking.NONCE_HEADER]
    assert (await router.ask(HELLO, "POST", True, headers=headers)).status == 401
    assert (await call(router, HELLO, nonce="twice")).status == 200


async def test_signed_bodies_are_limited_singly_and_together(site):
    router = await site.start_router(limits=RouterLimits(signed_body_bytes=2_000_000, signed_bytes_in_all=3_000_000))
    body = b"x" * 2_000_000
    assert len((await call(router, HELLO, body=body)).json["body"]) == len(body)
    assert (await call(router, HELLO, body=body + b"x")).status == 413
    lines = "".join(f"{name}: {value}\r\n" for name, value in signed(HELLO, body=body).items())
    head = f"POST {HELLO} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\nExpect: 100-continue\r\n{lines}\r\n"
    reader, stalled = await router.connect(head.encode())
    assert b" 100 " in await reader.readline()
    assert (await call(router, HELLO, body=body)).status == 429
    assert (await call(router, HELLO, body=b"small")).status == 200
    stalled.transport.abort()
    await router.wait_for_status(HELLO, method="POST", internal=True, headers=signed(HELLO, body=body), data=body)


async def test_a_verified_body_counts_for_as_long_as_its_call_waits(site):
    router = await site.start_router(limits=RouterLimits(signed_bytes_in_all=300_000))
    await site.function("cold")
    target, body = "/fission-function/cold", b"x" * 200_000
    waiting = router.begin(target, internal=True, headers=signed(target, body=body), data=body)
    await router.holds(1)
    assert (await call(router, HELLO, body=body)).status == 429
    await site.worker("cold")
    assert (await waiting).status == 200
    assert (await call(router, HELLO, body=body)).status == 200


async def test_a_signed_caller_is_told_why_a_start_failed(site, router):
    await site.function("broken")
    site.capacity.offer(failure="SyntaxError in line 3")
    assert "SyntaxError in line 3" in (await call(router, "/fission-function/broken")).json["error"]


async def test_the_internal_listener_is_closed_to_browsers(router):
    assert (
        "Access-Control-Allow-Origin"
        not in (await call(router, f"{HELLO}?header=Access-Control-Allow-Origin:*")).headers
    )
    headers = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
    assert (await router.ask(HELLO, "OPTIONS", internal=True, headers=headers)).status == 403


async def test_the_embedded_node_takes_signed_calls_on_its_one_port_and_keeps_the_key_in_its_store(site):
    router = await site.start_router(internal_port=None, internal_auth=False)
    secret = await site.store.get(SECRET, "fission", invoking.INSTALL_KEY_SECRET)
    keys = Keyring(base64.b64decode(secret["data"]["key"]))
    assert router.service.internal_port == 0
    assert (await call(router, HELLO, keys, internal=False)).status == 200
    assert (await router.ask(HELLO)).status == 404


async def test_on_a_cluster_the_public_port_takes_no_call_by_name_unless_told_to(site):
    closed = await site.start_router(site.context("router", embedded=False), internal_auth=False)
    assert (await call(closed, HELLO, internal=False)).status == 404
    assert (await closed.ask(HELLO, internal=True)).status == 200
    opened = await site.start_router(site.context("router", embedded=False), unsigned_function_urls=True)
    assert (await opened.ask("/fission-function/hello")).status == 200

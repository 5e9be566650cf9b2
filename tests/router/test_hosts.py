"""Whose route answers on a host, and which routes are refused, where namespaces share a router."""

import json

import pytest

from fissile.model import names
from fissile.model.kinds import CONFIG_MAP, HTTP_TRIGGER
from tests.support.routing import trigger_spec
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
async def functions(site):
    for namespace in "ab":
        await site.deploy(namespace=namespace)


async def who(router, url):
    """The namespace whose function answers, or else the status."""
    host, slash, path = url.partition("/")
    reply = await router.ask(slash + path, headers={"Host": host} if host else {})
    return reply.seen("X-Fission-Function-Namespace")[0] if reply.status == 200 else reply.status


async def route(site, namespace, path, reason="RouteAdmitted", **more):
    key = await site.route(path, namespace=namespace, **more)
    await judged(site, key, reason)
    return key


async def judged(site, key, reason="RouteAdmitted"):
    found = await site.condition(key, "Ready", str(reason == "RouteAdmitted"), reason)
    await site.seen(HTTP_TRIGGER, await site.store.get(HTTP_TRIGGER, *key))
    return found.message


async def tenant(site, namespace, *hosts):
    data, name = {"grants": json.dumps({"hosts": hosts})}, f"{namespace}-{next(site.numbers)}"
    await site.store.create(
        CONFIG_MAP, CONFIG_MAP.manifest("fission", name, {"labels": {names.TENANT: namespace}}, data=data)
    )
    return name


def on_a_cluster(site):
    return site.start_router(site.context("router", embedded=False, namespace="fission"))


async def test_a_host_is_its_namespaces_however_it_is_spelled_or_edited(site, router):
    await route(site, "a", "/api/login")
    await route(site, "a", "/t/app/login")
    theirs = await route(site, "b", "/api", prefix=True, host="b.test")
    for host in ("b.test", "B.Test", "b.test:8080", "b.test.", "B.TEST.:80"):
        assert (await who(router, f"{host}/api/login"), await who(router, f"{host}/t/app/login")) == ("b", 404)
    assert [await who(router, f"{host}/api/login") for host in ("", "other.test")] == ["a", "a"]

    rival = await route(site, "a", "/other", "RouteConflict", host="b.test")
    for change in ({"prefix": "/{broken"}, {"prefix": "/v2"}, {"prefix": "/api"}):
        await site.edit_route(theirs, **change)
        await judged(site, theirs, "MuxBuildFailed" if "{" in change["prefix"] else "RouteAdmitted")
        assert await who(router, "b.test/other") == 404
    await route(site, "b", "/newest", host="b.test")
    await site.edit_route(theirs, host="c.test")
    assert [await who(router, url) for url in ("c.test/api/login", "b.test/other")] == ["b", 404]
    assert "b.test belongs to namespace b" in await judged(site, rival, "RouteConflict")
    restarted = await site.start_router()
    assert [await who(restarted, url) for url in ("c.test/api/login", "b.test/other")] == ["b", 404]


async def test_an_ingress_claims_its_host_and_a_wildcard_all_under_it(site, router):
    await route(site, "a", "/login")
    await route(site, "b", "/shop", createingress=True, ingressconfig={"host": "*.b.test", "path": "/"})
    assert [await who(router, url) for url in ("x.b.test/login", "x.b.test/shop", "b.test/login")] == [404, "b", "a"]
    await route(site, "a", "/shop", "RouteConflict", host="x.b.test")


async def test_a_route_that_overlaps_another_namespaces_is_refused_whole(site, router):
    ours = await route(site, "a", "/api/users")
    wider = await route(site, "b", "/api", "RouteConflict", prefix=True)
    await route(site, "b", "/api/orders/{id}")
    assert [await who(router, path) for path in ("/api/users", "/api/other", "/api/orders/1")] == ["a", 404, "b"]
    await site.edit_route(ours, relativeurl="/api/{name}")
    assert await who(router, "/api/users") == "a", "a route that waits gains nothing by the holder's edit"
    await site.store.delete(HTTP_TRIGGER, *ours)
    await judged(site, wider)
    assert await who(router, "/api/users") == "b"


async def test_among_tenants_a_host_needs_a_grant_and_nobody_gets_the_shared_address(site):
    await site.store.create(
        CONFIG_MAP, CONFIG_MAP.manifest(*names.INSTALL_CONFIG_MAP, data={"routerUrl": "https://fn.test"})
    )
    await tenant(site, "a")
    await tenant(site, "b")
    router = await on_a_cluster(site)
    for catch_all in ({"path": "/{path:.*}"}, {"path": "/{name}", "prefix": True}, {"path": "/t", "prefix": True}):
        await site.store.delete(HTTP_TRIGGER, *await route(site, "b", reason="HostNotGranted", **catch_all))
    await route(site, "a", "/a", prefix=True)
    await route(site, "b", "/b", prefix=True)
    own, shared = [await route(site, "b", "/a", "HostNotGranted", host=host) for host in ("x.b.test", "fn.test")]
    assert "add 'x.b.test' to tenants.b.ingress.hosts" in await judged(site, own, "HostNotGranted")
    assert [await who(router, url) for url in ("fn.test/a", "fn.test/b")] == ["a", "b"]

    grant = await tenant(site, "b", "*.test")
    await judged(site, own)
    await judged(site, shared, "RouteConflict")
    for host in ("fn.test", "router.fission.svc.cluster.local"):
        await route(site, "b", "/c", "RouteAdmitted" if host == "fn.test" else "HostNotGranted", host=host)
        assert await who(router, f"{host}/a") == "a"
    assert [await who(router, url) for url in ("fn.test/c", "x.b.test/a", "unused.b.test/a")] == ["b", "b", 404]
    await site.store.delete(CONFIG_MAP, "fission", grant)
    await judged(site, own, "HostNotGranted")


async def test_a_host_that_served_with_no_grant_goes_on_until_it_is_edited(site):
    await tenant(site, "a")
    recorded = await site.store.create(
        HTTP_TRIGGER, HTTP_TRIGGER.manifest("b", "old", spec=trigger_spec("/b", host="b.test"))
    )
    claim = {"address": "b.test/b", "since": recorded["metadata"]["creationTimestamp"], "version": 1}
    await site.store.patch(HTTP_TRIGGER, "b", "old", {"status": {"claim": claim}}, status=True)
    router = await on_a_cluster(site)
    alone = await route(site, "a", "/a", host="a.test")
    await tenant(site, "b")
    await judged(site, ("b", "old"))

    async def both_serve():
        return [await who(router, url) for url in ("a.test/a", "b.test/b")] == ["a", "b"]

    await eventually(both_serve, "both routes")
    await site.edit_route(alone, host="new.test")
    await judged(site, alone, "HostNotGranted")

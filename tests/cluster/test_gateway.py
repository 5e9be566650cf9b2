"""Routers in this process against the real API server, Gateway API's own CRDs, and Traefik."""

import asyncio

import pytest

from fissile.model.kinds import CONFIG_MAP, HTTP_TRIGGER, POD
from fissile.model.routes.gateway import HEADER, HTTP_ROUTE
from tests.cluster import exposed
from tests.cluster.exposed import behind_service
from tests.harness.reset import CRDS
from tests.support.waiting import eventually

site, tenants = exposed.site, exposed.tenants

DEFAULT = {"provider": "gateway"}


def on(namespace, name):
    return DEFAULT | {"gateway": {"parentRefs": [{"namespace": namespace, "name": name}]}}


async def test_traefik_takes_just_the_exposed_routes(site, cluster, api, namespace, tenants):
    first, host = tenants[0], f"{namespace}.test"
    api.create(cluster.ingress.gateway(namespace, "public"))
    router = await behind_service(site, cluster, namespace, default_gateway="public")
    await site.deploy("called", first)
    public = {"host": host, "routeConfig": DEFAULT}
    cors = {"allowOrigins": ["https://page.test"]}
    routes = [
        await site.route("/one", "called", first, methods=["POST"], corsConfig=cors, **public),
        await site.route("/items/{id}", "called", first, methods=["PUT"], **public),
        await site.route("/app", "called", first, prefix=True, methods=["*"], **public),
    ]
    for private in ("/app/admin", "/items/7/notes", "/private"):
        await site.route(private, "called", first, host=host)
    for route in routes:
        await site.condition(route, "GatewayReady", "True", "GatewayAccepted")
    assert api.get(HTTP_TRIGGER.path(*routes[0]))["status"]["gatewayUrl"] == f"http://{host}"
    await eventually(lambda: router.metric("fissile_router_exposed_routes", reason="GatewayAccepted") == 3)

    with cluster.ingress.client(host) as client:

        async def ask(call, **headers):
            return await asyncio.to_thread(client.request, *call.split(), headers=headers)

        async def all_answer():
            assert [(await ask(call)).status_code for call in ("POST /one", "PUT /items/7", "PURGE /app/a")] == [
                200
            ] * 3
            return True

        await eventually(all_answer, "Traefik to read the HTTPRoutes")
        for call in ("GET /one", "POST /one/more", "GET /private", "GET /_version", "POST /items/7"):
            assert (await ask(call)).text == "404 page not found\n", call  # Traefik's own words
        for headers in ({}, {HEADER: ""}, {"Connection": HEADER}):
            for call in ("GET /app/admin", "GET /items/7/notes"):
                assert (await ask(call, **headers)).status_code == 404, (call, headers)

        preflight = await ask(
            "OPTIONS /one", **{"Origin": "https://page.test", "Access-Control-Request-Method": "POST"}
        )
        assert preflight.headers["Access-Control-Allow-Origin"] == "https://page.test"
        for call in ("POST /one", "PUT /items/7"):
            location = (await ask(call, Prefer="respond-async")).headers["Location"]

            async def succeeded(location=location):
                return (await ask(f"GET {location}")).json()["state"] == "succeeded"

            await eventually(succeeded, "the async call")
        [traefik] = api.items(POD.path(cluster.ingress.namespace))
        seen = dict((await ask("POST /one", **{"X-Forwarded-For": "192.0.2.1"})).json()["headers"])
        assert seen["X-Forwarded-For"] == f"{seen['X-Real-Ip']}, {traefik['status']['podIP']}"


async def test_an_http_route_follows_its_trigger_and_its_grants(site, cluster, api, namespace, tenants):
    first, second = tenants
    api.create(cluster.ingress.gateway(namespace, "public"))
    leader = await behind_service(site, cluster, namespace)
    for tenant in tenants:
        await site.function("followed", tenant)
    config = on(namespace, "public")
    ours = await site.route("/a", "followed", first, "web", routeConfig=config | {"hostnames": ["a.test", "b.test"]})
    theirs = await site.route("/b", "followed", second, "web", routeConfig=config | {"hostnames": ["c.test"]})
    path, their_path = (HTTP_ROUTE.path(namespace, f"web.{tenant}") for tenant in tenants)
    told = await site.condition(ours, "Ready", "False", "GatewayNotGranted")
    assert f"add '{namespace}/public' to tenants.{first}.ingress.gateways" in told.message
    assert api.find(path) is None

    for tenant in tenants:
        site.grant(tenant, hosts=["*"], gateways=[f"{namespace}/*"])
    for route in (ours, theirs):
        await site.condition(route, "Ready", "True", "RouteAdmitted")
    settled = api.get(path)
    assert (settled["spec"]["hostnames"], settled["metadata"]["generation"]) == (["a.test", "b.test"], 1)

    await site.edit_route(theirs, routeConfig={"hostnames": ["c.test", "b.test"]})
    assert first in (await site.condition(theirs, "GatewayReady", "False", "RouteConflict")).message
    assert api.find(their_path) is None
    await site.edit_route(theirs, routeConfig={"provider": "ingress", "hostnames": ["c.test"], "gateway": None})
    await site.condition(theirs, "IngressReady", "True", "IngressCreated")
    await site.edit_route(theirs, routeConfig=config)
    await site.condition(theirs, "GatewayReady", "True", "GatewayAccepted")
    assert api.items(f"/apis/networking.k8s.io/v1/namespaces/{namespace}/ingresses") == []

    await leader.kill()
    await site.store.delete(HTTP_TRIGGER, *theirs)
    await site.start()
    await eventually(lambda: api.find(their_path) is None, "the orphan to go")
    assert api.get(path)["metadata"]["resourceVersion"] == settled["metadata"]["resourceVersion"]
    site.grant(first, hosts=["*"])
    await eventually(lambda: api.find(path) is None, "the HTTPRoute to go with its grant")


async def test_what_no_gateway_takes_says_why(site, cluster, api, namespace, tenants):
    first, second = tenants
    site.grant(first, hosts=["*"], gateways=["*"])
    api.create(cluster.ingress.gateway(second, "closed", routes_from="Same"))
    unserved = cluster.ingress.gateway(namespace, "unserved")
    api.create(unserved | {"spec": unserved["spec"] | {"gatewayClassName": "none"}})
    foreign = api.create(HTTP_ROUTE.manifest(namespace, f"taken.{first}", spec={}))
    await behind_service(site, cluster, namespace)
    await site.function("refused", first)
    cases = {
        "unnamed": (DEFAULT, "False", "NoGateway"),
        "missing": (on(second, "missing"), "False", "GatewayNotFound"),
        "unserved": (on(namespace, "unserved"), "Unknown", "GatewayPending"),
        "taken": (on(namespace, "unserved"), "False", "HTTPRouteNameTaken"),
        "closed": (on(second, "closed"), "False", "GatewayRefused"),
    }
    for name, (config, *expected) in cases.items():
        route = await site.route(f"/{name}", "refused", first, name, routeConfig=config)
        told = await site.condition(route, "Ready", *expected)
    assert "NotAllowedByListeners" in told.message
    assert api.get(api.path_of(foreign))["metadata"] == foreign["metadata"]


@pytest.mark.long
async def test_gateway_api_may_come_after_the_router(site, cluster, api, namespace, tenants):
    first, second = tenants
    api.delete(CONFIG_MAP.path(namespace, second))
    api.create(cluster.ingress.gateway(namespace, "public"))
    crd = f"{CRDS}/{HTTP_ROUTE.plural}.{HTTP_ROUTE.group}"
    versions = api.get(crd)["spec"]["versions"]
    with cluster.exclusively():
        api.patch(crd, {"spec": {"versions": [one | {"served": False} for one in versions]}})
        try:
            await eventually(lambda: api.find(HTTP_ROUTE.path(namespace)) is None, "the kind to go")
            await behind_service(site, cluster, namespace, default_gateway="public")
            await site.function("early", first)
            route = await site.route("/early", "early", first, routeConfig=DEFAULT)
            await site.condition(route, "Ready", "False", "GatewayApiMissing")
            plain = await site.route("/plain", "early", first, createingress=True)
            await site.condition(plain, "Ready", "True", "RouteAdmitted")
        finally:
            api.patch(crd, {"spec": {"versions": versions}})
    await site.condition(route, "GatewayReady", "True", "GatewayAccepted")

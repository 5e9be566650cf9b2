"""Routers in this process against the real API server: Ingresses, and who writes them."""

import asyncio

import httpx

from fissile.client.api import Api
from fissile.client.target import cluster_target
from fissile.model.kinds import CONFIG_MAP, HTTP_TRIGGER, INGRESS, POD
from fissile.model.routes.ingress import NO_TENANT
from fissile_pulumi.steps.exposure import ExposurePlan, errors
from tests.cluster import exposed
from tests.cluster.exposed import ALL, behind_service
from tests.support.waiting import eventually

site, tenants = exposed.site, exposed.tenants

CONFIG = {
    "host": "app.example",
    "path": "/app",
    "tls": "cert",
    "annotations": {"example.com/a": "1", "example.com/b": "2"},
}


async def test_an_ingress_follows_its_trigger(site, api, namespace, tenants):
    first, second = tenants
    leader = await site.start()
    for tenant in tenants:
        await site.function(namespace=tenant)
    ours = await site.route("/app", namespace=first, name="web", createingress=True, ingressconfig=CONFIG)
    theirs = await site.route("/theirs", namespace=second, name="web", createingress=True)
    for route in (ours, theirs):
        await site.condition(route, "IngressReady", "True", "IngressCreated")
        await site.condition(route, "Ready", "True", "RouteAdmitted")
    path, their_path = (INGRESS.path(namespace, f"web.{tenant}") for tenant in tenants)
    ingress = api.get(path)
    backend = {"service": {"name": "router", "port": {"number": 80}}}
    paths = [{"path": "/app", "pathType": "Exact", "backend": backend}]
    assert ingress["spec"]["rules"] == [{"host": "app.example", "http": {"paths": paths}}]
    assert ingress["spec"]["tls"] == [{"hosts": ["app.example"], "secretName": "cert"}]
    assert ingress["metadata"]["labels"] == {"triggerName": "web", "triggerNamespace": first, "functionName": "hello"}

    # An edit removes what the trigger no longer asks for, and keeps what others added.
    api.patch(path, {"metadata": {"annotations": {"controller/note": "x"}}, "spec": {"ingressClassName": "nginx"}})
    await site.edit_route(ours, ingressconfig={"tls": "", "annotations": {"example.com/a": "3", "example.com/b": None}})
    await eventually(lambda: "tls" not in api.get(path)["spec"], "the edit")
    edited = api.get(path)
    annotations = {key: value for key, value in edited["metadata"]["annotations"].items() if "fissile" not in key}
    assert annotations == {"example.com/a": "3", "controller/note": "x"}
    assert edited["spec"]["ingressClassName"] == "nginx"

    api.delete(their_path)
    await eventually(lambda: api.find(their_path), "the repair")

    # The next leader removes what was deleted meanwhile, and writes nothing that is settled.
    await leader.kill()
    await site.store.delete(HTTP_TRIGGER, *theirs)
    await site.start()
    await eventually(lambda: api.find(their_path) is None, "the orphan to go")
    settled = api.get(path)["metadata"]  # its resourceVersion also moves when Traefik writes the status
    assert all(settled[key] == edited["metadata"][key] for key in ("uid", "generation", "labels", "annotations"))

    await site.edit_route(ours, createingress=False)
    await eventually(lambda: api.find(path) is None, "the Ingress to go with its flag")


async def test_what_cannot_have_an_ingress_says_why(site, api, namespace, tenants):
    first, second = tenants
    await site.start()
    await site.start()
    for tenant in tenants:
        await site.function("other", tenant)
    spec = {"ingressClassName": "none", "defaultBackend": {"service": {"name": "own", "port": {"number": 80}}}}
    foreign = api.create(INGRESS.manifest(namespace, f"taken.{first}", spec=spec))
    taken = await site.route("/taken", "other", first, "taken", createingress=True)
    refused = await site.route("/refused", "other", first, host="192.0.2.1", createingress=True)
    await site.condition(taken, "Ready", "False", "IngressNameTaken")
    assert "DNS name" in (await site.condition(refused, "Ready", "False", "IngressRefused")).message
    shadowed = await site.route("/taken", "other", second, createingress=True)
    await site.condition(shadowed, "Ready", "False", "RouteConflict")
    assert [one["metadata"] for one in api.items(INGRESS.path(namespace))] == [foreign["metadata"]]


async def test_an_ingress_comes_and_goes_with_its_grants(site, api, namespace, tenants):
    first, _ = tenants
    site.grant(first)
    await site.start()
    await site.function("granted", first)
    route = await site.route("/app", "granted", first, "web", createingress=True, ingressconfig=CONFIG)
    path = INGRESS.path(namespace, f"web.{first}")
    told = (await site.condition(route, "Ready", "False", "IngressNotGranted")).message
    for value, key in (("app.example", "hosts"), ("example.com/b", "annotations"), ("cert", "tlsSecrets")):
        assert f"'{value}' to tenants.{first}.ingress.{key}" in told
    assert api.find(path) is None

    enough = {"hosts": ["*.example"], "annotations": ["example.com/*"], "tlsSecrets": ["cert"]}
    site.grant(first, **enough)
    await site.condition(route, "Ready", "True", "RouteAdmitted")
    await eventually(lambda: api.find(path), "the Ingress")
    site.grant(first, **enough | {"tlsSecrets": []})
    await eventually(lambda: api.find(path) is None, "the Ingress to go with a grant")

    # A route that is not valid keeps its Ingress, and not for longer than the grant.
    site.grant(first, **enough)
    await site.condition(route, "Ready", "True", "RouteAdmitted")
    await site.edit_route(route, methods=[], ingressconfig={"host": "other.test"})
    await site.condition(route, "Ready", "False", "NoMethods")
    assert api.find(path)
    site.grant(first, **enough | {"hosts": ["other.test"]})
    await eventually(lambda: api.find(path) is None, "the Ingress of a broken route to go")


async def test_an_ingress_from_before_grants_waits_for_them_and_is_updated_in_place(site, api, namespace, tenants):
    first, second = tenants
    site.grant(first)
    api.delete(CONFIG_MAP.path(namespace, second))  # one tenant's routes need no grant, and their Ingresses do
    await site.function("kept", first)
    route = await site.route("/items/{id}", "kept", first, "web", host="app.example", createingress=True)
    backend = {"service": {"name": "router", "port": {"number": 80}}}
    paths = [{"path": "/items/{id}", "pathType": "ImplementationSpecific", "backend": backend}]
    labels = {"triggerName": "web", "triggerNamespace": first}
    spec = {"rules": [{"host": "app.example", "http": {"paths": paths}}]}
    before = api.create(INGRESS.manifest(namespace, f"web.{first}", {"labels": labels}, spec=spec))
    path = INGRESS.path(namespace, f"web.{first}")

    await site.start(ingress_class_name="ours")
    await site.condition(route, "IngressReady", "False", "IngressNotGranted")
    assert api.get(path)["spec"] == before["spec"]
    plan = ExposurePlan(
        namespace=namespace, closes_plain_http=True, all_namespaces=False, served={}, tenants={first: ""}
    )
    plan |= {"router_url": "", "shared_hosts": []}
    with Api(cluster_target(None, None)) as client:
        [problem] = errors(client, plan)
        assert f"add 'app.example' to tenants.{first}.ingress.hosts" in problem
        assert list(errors(client, plan | {"tenants": {first: ALL}})) == []

    site.grant(first, hosts=["app.example"])
    await site.condition(route, "IngressReady", "True", "IngressCreated")
    after = api.get(path)
    assert (after["metadata"]["uid"], after["spec"]["ingressClassName"]) == (before["metadata"]["uid"], "ours")
    assert after["spec"]["rules"][0]["http"]["paths"] == [{"path": "/items/", "pathType": "Prefix", "backend": backend}]


async def test_only_an_install_with_no_tenant_needs_no_grant_for_a_host(site, api, namespace, tenants):
    first, second = tenants
    for tenant in tenants:
        api.patch(CONFIG_MAP.path(namespace, tenant), {"metadata": {"labels": {NO_TENANT: "true"}}, "data": None})
    await site.start()
    await site.function("alone", first)
    hostless = await site.route("/a", "alone", first, createingress=True, ingressconfig={"tls": "cert"})
    annotated = await site.route("/b", "alone", first, createingress=True, ingressconfig={"annotations": {"a": "b"}})
    await site.condition(hostless, "IngressReady", "True", "IngressCreated")
    told = await site.condition(annotated, "IngressReady", "False", "IngressNotGranted")
    assert told.message.endswith("add 'a' to ingress.annotations.")

    api.patch(CONFIG_MAP.path(namespace, second), {"metadata": {"labels": {NO_TENANT: None}}})
    await site.condition(hostless, "IngressReady", "False", "IngressNotGranted")
    later = await site.route("/c", "alone", first, host="app.example", createingress=True)
    await site.condition(later, "IngressReady", "False", "IngressNotGranted")
    await site.condition(later, "Ready", "False", "HostNotGranted")
    assert [one["metadata"]["labels"]["triggerName"] for one in api.items(INGRESS.path(namespace))] == [hostless[1]]


async def test_traefik_takes_each_kind_of_path_to_its_route(site, cluster, api, namespace, tenants):
    first, host = tenants[0], f"{namespace}.test"
    router = await behind_service(site, cluster, namespace, ingress_class_name=cluster.ingress.class_name)
    await site.deploy("seen", first)
    calls = {
        "/one": "/one",
        "/items/{id}": "/items/7",
        "/docs/v{n}/index": "/docs/v2/index",
        "/files/{path:.+}": "/files/a/b",
        "/jobs:stop": "/jobs:stop",
    }
    for route in calls:
        await site.route(route, "seen", first, host=host, createingress=True)
    await site.route("/app", "seen", first, prefix=True, host=host, createingress=True)
    await site.route("/one/private", "seen", first, host=host)

    with cluster.ingress.client(host) as client:

        async def status(path):
            return (await asyncio.to_thread(client.get, path)).status_code

        async def all_answer():
            assert {path: await status(path) for path in paths} == dict.fromkeys(paths, 200)
            return True

        paths = [*calls.values(), "/app", "/app/a/b"]
        await eventually(all_answer, "Traefik to read the Ingresses")
        assert await status("/one/private") == 404

    # With no setting, Traefik is believed about the caller, and a caller that goes round it is not.
    forged = {"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Proto": "wss", "Forwarded": "for=192.0.2.1"}
    forged |= {"X-Real-Ip": "192.0.2.1", "X-Forwarded-Host": "forged.test", "X-Fission-Timer-Name": "forged"}
    async with httpx.AsyncClient(verify=False, trust_env=False, headers=forged | {"Host": host}) as client:
        proxied = dict((await client.get(f"{cluster.ingress.https_url}/one")).json()["headers"])
        direct = dict((await client.get(f"http://{cluster.host_address}:{router.service.port}/one")).json()["headers"])
    assert (proxied["X-Forwarded-Proto"], proxied["X-Forwarded-Host"]) == ("https", host)
    [traefik] = api.items(POD.path(cluster.ingress.namespace))
    assert proxied["X-Forwarded-For"] == f"{proxied['X-Real-Ip']}, {traefik['status']['podIP']}"
    assert (direct["X-Forwarded-For"], "X-Forwarded-Proto" in direct) == (cluster.host_address, False)
    assert not [value for value in (*proxied.values(), *direct.values()) if "forged" in value or "192.0.2" in value]

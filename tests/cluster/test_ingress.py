"""Routers in this process against the real API server: Ingresses, and who writes them."""

import pytest

from fissile.model import names
from fissile.model.crds import crds
from fissile.model.kinds import CONFIG_MAP, HTTP_TRIGGER, INGRESS
from fissile.store.rest import RestStore
from tests.support.routing import scripted_site
from tests.support.waiting import eventually

CONFIG = {
    "host": "app.example",
    "path": "/app",
    "tls": "cert",
    "annotations": {"example.com/a": "1", "example.com/b": "2"},
}


@pytest.fixture(scope="module")
def tenants(cluster):
    with cluster.with_crds(crds()), cluster.namespace() as first, cluster.namespace() as second:
        yield first, second


@pytest.fixture
async def site(tmp_path, tenants, api, namespace):
    for tenant in tenants:
        api.create(CONFIG_MAP.manifest(namespace, tenant, {"labels": {names.TENANT: tenant}}))
    async with RestStore.from_kubeconfig(None) as store, scripted_site(tmp_path, store) as site:
        site.start = lambda: site.start_router(site.context("router", embedded=False, namespace=namespace))
        yield site
        for tenant in tenants:
            for trigger in api.items(HTTP_TRIGGER.path(tenant)):
                api.delete(api.path_of(trigger | {"apiVersion": "fission.io/v1", "kind": "HTTPTrigger"}))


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
    paths = [{"path": "/app", "pathType": "ImplementationSpecific", "backend": backend}]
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
    assert api.get(path)["metadata"]["resourceVersion"] == edited["metadata"]["resourceVersion"]

    await site.edit_route(ours, createingress=False)
    await eventually(lambda: api.find(path) is None, "the Ingress to go with its flag")


async def test_what_cannot_have_an_ingress_says_why(site, api, namespace, tenants):
    first, second = tenants
    await site.start()
    await site.start()
    for tenant in tenants:
        await site.function("other", tenant)
    spec = {"defaultBackend": {"service": {"name": "own", "port": {"number": 80}}}}
    foreign = api.create(INGRESS.manifest(namespace, f"taken.{first}", spec=spec))
    taken = await site.route("/taken", "other", first, "taken", createingress=True)
    refused = await site.route("/refused", "other", first, host="192.0.2.1", createingress=True)
    await site.condition(taken, "Ready", "False", "IngressNameTaken")
    assert "DNS name" in (await site.condition(refused, "Ready", "False", "IngressRefused")).message
    shadowed = await site.route("/taken", "other", second, createingress=True)
    await site.condition(shadowed, "Ready", "False", "RouteConflict")
    assert [one["metadata"] for one in api.items(INGRESS.path(namespace))] == [foreign["metadata"]]

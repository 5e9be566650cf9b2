"""Fixtures for routers in this process that serve two tenants of the real API server."""

import json

import pytest

from fissile.model import names
from fissile.model.crds import crds
from fissile.model.kinds import CONFIG_MAP, HTTP_TRIGGER, SERVICE
from fissile.model.routes.ingress import GRANTS_KEY
from fissile.store.rest import RestStore
from tests.support.routing import scripted_site

ALL = json.dumps({"hosts": ["*"], "annotations": ["*"], "tlsSecrets": ["*"]})


@pytest.fixture(scope="module")
def tenants(cluster):
    with cluster.with_crds(crds()), cluster.namespace() as first, cluster.namespace() as second:
        yield first, second


@pytest.fixture
async def site(tmp_path, tenants, api, namespace):
    for tenant in tenants:
        api.create(CONFIG_MAP.manifest(namespace, tenant, {"labels": {names.TENANT: tenant}}, data={GRANTS_KEY: ALL}))
    async with RestStore.from_kubeconfig(None) as store, scripted_site(tmp_path, store) as site:
        site.start = lambda **more: site.start_router(
            site.context("router", embedded=False, namespace=namespace), **more
        )
        site.grant = lambda tenant, **grants: api.patch(
            CONFIG_MAP.path(namespace, tenant), {"data": {GRANTS_KEY: json.dumps(grants)}}
        )
        yield site
        for tenant in tenants:
            for trigger in api.items(HTTP_TRIGGER.path(tenant)):
                api.delete(api.path_of(trigger | {"apiVersion": "fission.io/v1", "kind": "HTTPTrigger"}))


async def behind_service(site, cluster, namespace, **settings):
    """Starts a router that the Service `router` leads to."""
    context = site.context("router", embedded=False, namespace=namespace)
    context.bind = cluster.host_address
    router = await site.start_router(context, **settings)
    cluster.api.create(SERVICE.manifest(namespace, "router", spec={"ports": [{"name": "http", "port": 80}]}))
    metadata = {"namespace": namespace, "name": "router", "labels": {"kubernetes.io/service-name": "router"}}
    here = {"addresses": [cluster.host_address], "conditions": {"ready": True}}
    endpoints = {"addressType": "IPv4", "endpoints": [here], "ports": [{"name": "http", "port": router.service.port}]}
    cluster.api.create(
        {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, **endpoints}
    )
    return router

"""Which pods count as proxies. tests/cluster/test_ingress.py finds a real Traefik."""

import asyncio

import pytest

from fissile.base.tasks import forever, running
from fissile.services.router.controller.proxy_pods import INGRESS_CLASS, ProxyPods, SliceSelector, selector_of_class
from fissile.store.base import Listing

RELEASE = {"app.kubernetes.io/name": "kong", "app.kubernetes.io/instance": "edge"}
BY_HELM = {"labels": RELEASE, "annotations": {"meta.helm.sh/release-namespace": "edge"}}


@pytest.mark.parametrize(
    ("metadata", "controller", "selector"),
    [
        (BY_HELM, "any", SliceSelector("edge", tuple(RELEASE.items()))),
        ({}, "traefik.io/ingress-controller", SliceSelector("traefik", (("kubernetes.io/service-name", "traefik"),))),
        ({"labels": RELEASE}, "any", None),
        (BY_HELM | {"labels": {}}, "any", None),
    ],
)
def test_where_a_classs_controller_is(metadata, controller, selector):
    assert (
        selector_of_class(INGRESS_CLASS.parse({"metadata": metadata, "spec": {"controller": controller}})) == selector
    )


class OneNode:
    """A cluster whose Service `edge/proxy` has a pod with an address of its own, and one on the host's network."""

    async def list(self, kind, namespace, labels):
        assert (kind.name, namespace, labels) == ("EndpointSlice", "edge", {"kubernetes.io/service-name": "proxy"})
        endpoints = [{"addresses": [address], "nodeName": "one"} for address in ("10.1.0.5", "10.0.0.1")]
        metadata = {"namespace": "edge", "name": "proxy-a", "resourceVersion": "1"}
        return Listing(items=[{"metadata": metadata, "endpoints": endpoints}], resource_version="1")

    async def watch(self, *_):
        yield await forever()

    async def get(self, _kind, _namespace, _name):
        return {"status": {"addresses": [{"address": "10.0.0.1"}]}}


async def test_a_pod_on_the_hosts_network_is_not_trusted():
    found = asyncio.Queue()
    async with running({"proxies": ProxyPods(OneNode(), ["edge/proxy"], found.put_nowait, of_classes=False).run()}):
        assert await found.get() == {"10.1.0.5"}

"""What a route asks of a Gateway, and what the router serves to one. tests/cluster/test_gateway.py has a real one."""

from contextlib import nullcontext

import msgspec
import pytest

from fissile.base.errors import UserError
from fissile.client.deploy import apply
from fissile.model.kinds import HTTP_TRIGGER
from fissile.model.resources.httptrigger import route_error
from fissile.model.resources.route_config import ParentRef
from fissile.model.routes.admission import Admission
from fissile.model.routes.claims import route_claim
from fissile.model.routes.gateway import GATEWAY, HEADER, HTTP_ROUTE, GatewayDefaults, matches_of
from fissile.model.routes.host_owners import HostPolicy
from fissile.model.routes.ingress import Grants, needs_of
from fissile.model.routes.overlaps import paths_of
from fissile.services.router.controller.http_routes import url_of, verdict
from fissile.services.router.controller.ingress import build_ingress
from tests.support.routing import trigger_spec

DEFAULTS = GatewayDefaults("fission", "infra/public/https")
PUBLIC = ParentRef(namespace="infra", name="public")


def on(*parents, **more):
    refs = [msgspec.to_builtins(one) for one in parents]
    return {"routeConfig": {"provider": "gateway", "gateway": {"parentRefs": refs}, **more}}


def trigger(path="/a", namespace="default", created="2026", **more):
    metadata = {"creationTimestamp": created}
    return HTTP_TRIGGER.parse(HTTP_TRIGGER.manifest(namespace, "web", metadata, spec=trigger_spec(path, **more)))


SYNC, POST = {"invocationMode": "sync"}, {"methods": ["POST"]}


@pytest.mark.parametrize(
    ("path", "more", "expected"),
    [
        ("/a", POST | SYNC, ["Exact /a POST"]),
        ("/a", POST, ["Exact /a POST", "PathPrefix /a/_invocations"]),
        ("/a", POST | SYNC | {"corsConfig": {"allowOrigins": ["*"]}}, ["Exact /a OPTIONS", "Exact /a POST"]),
        ("/jobs:stop", POST | SYNC, ["Exact /jobs:stop POST"]),
        ("/a", POST | {"prefix": True}, ["PathPrefix /a DELETE", "PathPrefix /a GET", "PathPrefix /a POST"]),
        ("/", {"prefix": True, "methods": ["*"], "host": "a.test"}, ["PathPrefix /"]),
        ("/items/v{n}/x", POST | SYNC, ["PathPrefix /items POST"]),
        ("/menu/café", POST | SYNC, ["PathPrefix /menu POST"]),
        ("/a/" + "b" * 1500, POST | SYNC, ["PathPrefix /a POST"]),
        ("/a", POST | SYNC | on(path="/"), ["Exact /a POST"]),
        ("/a", POST | SYNC | {"prefix": True} | on(path="/a/public"), ["PathPrefix /a/public POST"]),
    ],
    ids=range(11),
)
def test_an_http_route_takes_only_the_routes_paths_and_methods(path, more, expected):
    spec = trigger(path, **on() | more).spec
    assert route_error(spec) is None
    assert [" ".join([*one["path"].values(), one.get("method", "")]).strip() for one in matches_of(spec)] == expected


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"routeConfig": {"hostnames": ["a.test"]}}, "no provider"),
        (on(hostnames=["https://a.test"]), "must be *, a DNS name"),
        (on(hostnames=["b.test"]) | {"host": "a.test"}, "never b.test"),
        (on(tls="cert"), "listener has the certificate"),
        (on(path="a"), "must start with /"),
        (on(path="/b"), "nothing under /b"),
        (on(path="/a/b"), "nothing under /a/b"),
        (on(path="/a/../b") | {"prefix": True}, "cannot match"),
        (on(annotations={"a b": ""}), "routeConfig.annotations"),
        (on(PUBLIC, provider="ingress"), "attaches to no Gateway"),
        (on(provider="ingress", tls="fission-webhook-certs"), "cannot be an Ingress's TLS Secret"),
    ],
)
def test_what_could_not_be_honoured_is_refused(more, message):
    error = route_error(trigger(**more).spec)
    assert (error.reason, message in error.message) == ("InvalidRouteConfig", True), error


@pytest.mark.parametrize("stored", [{}, "gateway", {"provider": "istio"}, {"hostnames": 3}])
def test_what_an_earlier_release_stored_unchecked_still_opens(stored):
    assert route_error(trigger(routeConfig=stored).spec) is None


@pytest.mark.parametrize(("hosts", "gateways", "fits"), [(16, 32, True), (17, 1, False), (1, 33, False)])
def test_limits(hosts, gateways, fits):
    config = on(*(ParentRef(name=f"g{n}") for n in range(gateways)), hostnames=[f"h{n}.test" for n in range(hosts)])
    with nullcontext() if fits else pytest.raises(UserError, match="routeConfig"):
        apply.check(HTTP_TRIGGER.manifest("default", "web", spec=trigger_spec("/a", **config)))


def test_only_the_default_gateways_own_listener_needs_no_grant():
    listener = ParentRef(namespace="infra", name="public", section_name="https")
    needed = [DEFAULTS.needs_of(trigger(**on(*refs)).spec).gateways for refs in ([], [listener], [PUBLIC])]
    assert needed == [set(), set(), {"infra/public"}]
    assert DEFAULTS.needs_of(trigger(**on(ParentRef(name="own"))).spec).gateways == {"fission/own"}


def test_the_provider_ingress_outranks_the_older_fields_and_takes_every_hostname():
    config = {"provider": "ingress", "hostnames": ["a.test", "b.test"], "tls": "cert"}
    route = trigger(routeConfig=config, createingress=True, ingressconfig={"host": "old.test", "path": "/old"})
    spec = build_ingress(route, "fission", Grants())["spec"]
    assert [(one["host"], one["http"]["paths"][0]["path"]) for one in spec["rules"]] == [
        ("a.test", "/a"),
        ("b.test", "/a"),
    ]
    assert spec["tls"] == [{"secretName": "cert", "hosts": ["a.test", "b.test"]}]
    assert needs_of(route.spec) == Grants(hosts=frozenset(config["hostnames"]), tls_secrets=frozenset(["cert"]))


def test_a_namespace_owns_each_of_its_hostnames():
    first = trigger("/a", "first", **on(hostnames=["a.test", "b.test"]))
    by_host = trigger("/b", "second", "2027", host="b.test")
    by_hostname = trigger("/c", "third", "2027", **on(hostnames=["c.test", "b.test"]))
    admission = Admission(HostPolicy(), (route_claim(one, paths_of(one.spec)) for one in (by_host, by_hostname, first)))
    assert admission.ingress_error(first.key, "a.test", "b.test") is None
    for error in (admission.error(by_host.key), admission.ingress_error(by_hostname.key, "c.test", "b.test")):
        assert "b.test belongs to namespace first" in error.message


def http_route(*conditions, hostnames=("a.test",), controller="any"):
    said = [{"type": type_, "status": status, "observedGeneration": at} for type_, status, at in conditions]
    status = {"parents": [{"parentRef": msgspec.to_builtins(PUBLIC), "controllerName": controller, "conditions": said}]}
    spec = {"hostnames": list(hostnames)} if hostnames else {}
    return HTTP_ROUTE.parse(HTTP_ROUTE.manifest("fission", "web", {"generation": 2}, spec=spec, status=status))


@pytest.mark.parametrize(
    ("conditions", "parents", "reason"),
    [
        ([("Accepted", "True", 2)], [PUBLIC], "GatewayAccepted"),
        ([("Accepted", "True", 1)], [PUBLIC], "GatewayPending"),
        ([("Accepted", "False", 1)], [PUBLIC], "GatewayPending"),
        ([("Accepted", "True", 2)], [PUBLIC, ParentRef(namespace="infra", name="other")], "GatewayPending"),
        ([("Accepted", "True", 2), ("ResolvedRefs", "False", 2)], [PUBLIC], "GatewayRefused"),
    ],
)
def test_only_a_verdict_on_the_present_http_route_counts(conditions, parents, reason):
    assert verdict(http_route(*conditions), parents, {}).reason == reason


@pytest.mark.parametrize(
    ("listeners", "route", "url"),
    [
        ([("HTTP", 80, None), ("HTTPS", 443, "*.test")], {}, "https://a.test"),
        ([("HTTP", 80, None), ("HTTPS", 443, "other.test")], {}, "http://a.test"),
        ([("HTTPS", 8443, None)], {}, "https://a.test:8443"),
        ([("HTTPS", 8443, None)], {"controller": "traefik.io/gateway-controller"}, "https://a.test"),
        ([("HTTPS", 443, "b.test")], {"hostnames": ()}, "https://b.test"),
        ([("HTTP", 80, None)], {"hostnames": ()}, "http://192.0.2.1"),
        ([("HTTP", 80, None)], {"hostnames": ["*.test"]}, ""),
    ],
)
def test_where_a_gateway_serves_it(listeners, route, url):
    spec = {
        "listeners": [{"name": "x", "protocol": how, "port": port, "hostname": host} for how, port, host in listeners]
    }
    gateway = GATEWAY.manifest("infra", "public", spec=spec, status={"addresses": [{"value": "192.0.2.1"}]})
    assert url_of(http_route(**route), PUBLIC, GATEWAY.parse(gateway)) == url


async def test_a_gateway_reaches_only_the_routes_that_are_exposed_on_it(site):
    router = await site.start_router(default_gateway="infra/public")
    await site.deploy()
    exposed = await site.route("/app", prefix=True, **on())
    private = await site.route("/app/admin")
    await site.route("/app/staff", **on(ParentRef(namespace="infra", name="internal")))
    await site.route("/app/secure", **on(ParentRef(namespace="infra", name="public", section_name="https")))
    await site.route("/app/elsewhere", **on(hostnames=["other.test"]))
    await site.route("/app/part", prefix=True, **on(path="/app/part/open"))

    async def status(path, gateway="infra/public"):
        return (await router.ask(path, headers={HEADER: gateway})).status

    closed = ["/app/admin", "/app/%61dmin", "/app/staff", "/app/secure", "/app/elsewhere", "/app/part/x"]
    for path in closed:
        assert ((await router.ask(path)).status, await status(path)) == (200, 404), path
    assert [await status(path) for path in ("/app/x", "/app/part/open/x", "/_version")] == [200, 200, 404]
    assert await status("/app/staff", "infra/internal") == await status("/app/secure", "infra/public/https") == 200
    assert (await router.ask("/app/x", headers={HEADER: "infra/public"})).seen(HEADER) == []

    await site.edit_route(private, **on())
    await site.edit_route(exposed, routeConfig=None)
    assert (await status("/app/admin"), await status("/app/x")) == (200, 404)
    await site.condition(private, "GatewayReady", "False", "NotOnKubernetes")
    await site.condition(private, "Ready", "True", "RouteAdmitted")

"""What an install exposes, the router's certificate, and the grants for Ingresses."""

import base64
import json
import ssl
from contextlib import suppress

import pytest

from fissile.model import names
from fissile.model.crds import crds
from fissile.model.kinds import CONFIG_MAP, HTTP_TRIGGER
from fissile.model.routes.gateway import GatewayDefaults
from fissile.model.routes.ingress import GRANTED, NO_TENANT, Grants
from fissile.services.router.controller.http_routes import build_http_route
from fissile.services.router.controller.ingress import build_ingress
from fissile_pulumi import PlatformArgs, certificates, foundation, mock_run
from fissile_pulumi.settings.parse import SettingsError, parse
from fissile_pulumi.steps.exposure import ingress_errors, plain_address_error, route_errors
from tests.pulumi.declared import of_config, of_stack
from tests.support.routing import trigger_spec

BALANCER = {"type": "LoadBalancer"}


@pytest.fixture(autouse=True)
def one_small_crd(monkeypatch):
    small = [crds()[0] | {"spec": {}}]
    monkeypatch.setattr(foundation, "crds", lambda: small)


def exposed(declared):
    return {
        one["metadata"]["name"]: (
            one["spec"]["type"],
            [(port["port"], port["targetPort"]) for port in one["spec"]["ports"]],
        )
        for one in declared.all("Service")
        if one["spec"].get("type", "ClusterIP") != "ClusterIP"
    }


def router_of(declared):
    """Its settings, and the Secret that it takes its certificate from."""
    pod = declared.pod("router")["spec"]
    (text,) = (one["value"] for one in pod["containers"][0]["env"] if one["name"] == "FISSILE_ROUTER_SETTINGS")
    mounted = [one["secret"]["secretName"] for one in pod["volumes"] if one["name"] == "router-tls"]
    return json.loads(text), mounted


@pytest.mark.parametrize("stack", ["dev", "staging", "prod"])
def test_no_stack_exposes_plain_http_or_tells_why_a_start_failed(stack):
    declared = of_stack(stack)
    settings, mounted = router_of(declared)
    assert exposed(declared) == ({} if stack == "dev" else {"router-tls": ("LoadBalancer", [(443, 8443)])})
    assert mounted == ([] if stack == "dev" else ["fissile-router-generated"])
    assert ("tls" in settings, "debugErrors" in settings) == (stack != "dev", False)


def test_plain_http_is_exposed_when_asked_for_and_tls_can_come_beside_it():
    service = {"type": "NodePort", "nodePort": 31314, "annotations": {"a": "b"}, "plainHttp": True}
    plain = of_config(router={"service": service})
    assert exposed(plain) == {"router": ("NodePort", [(80, 8888)])}
    assert router_of(plain) == ({}, [])

    both = of_config(router={"service": service, "tls": {"service": BALANCER}})
    assert both.one("Service", "router") == plain.one("Service", "router")
    assert exposed(both)["router-tls"] == ("LoadBalancer", [(443, 8443)])
    assert "a" not in both.one("Service", "router-tls")["metadata"]["annotations"]
    assert {"ports": [{"protocol": "TCP", "port": 8443}]} in both.one("NetworkPolicy", "router")["spec"]["ingress"]

    moved = of_config(router={"service": BALANCER | {"plainHttp": False}})
    assert both.differing(moved) == [("Service", "router")]
    assert list(exposed(moved)) == ["router-tls"]
    assert moved.entry("Service", "router") in moved.before(moved.entry("Service", "router-tls"))


def test_a_secret_or_cert_manager_replaces_the_generated_certificate():
    own = of_config(router={"service": BALANCER, "tls": {"secret": "ours"}})
    issued = of_config(router={"url": "https://Fn.example.com:8443/", "tls": {"certManager": {"issuer": "acme"}}})
    assert (router_of(own)[1], router_of(issued)[1]) == (["ours"], ["fissile-router-issued"])
    assert issued.one("Certificate", "router")["spec"] == {
        "secretName": "fissile-router-issued",
        "dnsNames": ["fn.example.com"],
        "issuerRef": {"name": "acme", "kind": "ClusterIssuer", "group": "cert-manager.io"},
    }
    for declared in (own, issued):
        assert "fissile-router-generated" not in declared.names("Secret")
        assert "restart.fissile.dev/tls" not in declared.pod("router")["metadata"].get("annotations", {})


def shake_hands(folder, certificate, key, ca_certificate, host):
    (pair := folder / "pair.pem").write_text(certificate + key)
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context(cadata=ca_certificate)
    server.load_cert_chain(pair)
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    calling = client.wrap_bio(down, up, server_hostname=host)
    for end in (calling, server.wrap_bio(up, down, server_side=True)):
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    calling.do_handshake()


@pytest.mark.parametrize(
    ("address", "url"),
    [
        ({"ip": "192.0.2.7"}, "https://192.0.2.7"),
        ({"hostname": f"{'a' * 63}.lb.example"}, f"https://{'a' * 63}.lb.example"),
    ],
)
def test_the_generated_certificate_is_good_for_the_routers_url(address, url, monkeypatch, tmp_path):
    kept, mocked = certificates.new_ca("test"), mock_run._Outputs.new_resource

    def as_on_a_cluster(self, args):
        name, outputs = mocked(self, args)
        if name.endswith("router/authority-1"):
            return name, {"output": kept}
        return name, outputs | ({"status": {"loadBalancer": {"ingress": [address]}}} if "router-tls" in name else {})

    monkeypatch.setattr(mock_run._Outputs, "new_resource", as_on_a_cluster)
    declared = of_config(router={"service": BALANCER})
    assert declared.one("ConfigMap", "fissile-install")["data"]["routerUrl"] == url
    secret = declared.one("Secret", "fissile-router-generated")
    pair = [base64.b64decode(secret["data"][key]).decode() for key in ("tls.crt", "tls.key")]
    for host in (*address.values(), "router-tls.fission"):
        shake_hands(tmp_path, *pair, kept["authority"], host)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(tmp_path, *pair, kept["authority"], "other.example")
    assert of_config(router={"service": BALANCER}).one("Secret", "fissile-router-generated") == secret


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ({"internalServiceType": "NodePort"}, "internalServiceType exposes plain HTTP"),
        ({"router": {"service": BALANCER, "url": "http://fn.example"}}, "router.url is plain HTTP"),
        ({"router": {"service": BALANCER, "url": "https://[fn"}}, "router.url has no host"),
        ({"router": {"service": BALANCER, "tls": {"service": BALANCER}}}, "serves TLS already"),
        ({"router": {"service": BALANCER | {"plainHttp": True}, "tls": {"secret": "a"}}}, "would not be exposed"),
        ({"router": {"service": BALANCER, "options": {"internalPort": 8443}}}, "is the port for TLS"),
        ({"router": {"tls": {"certManager": {"issuer": "a"}}}}, "dnsNames is empty"),
        ({"router": {"tls": {"secret": "a", "certManager": {"issuer": "a"}}}}, "cannot be set beside secret"),
        ({"tenants": {"a": {"ingress": {"hosts": ["*example.com"]}}}}, r"hosts\[0\] must be a host"),
        ({"ingress": {"annotations": ["[a-z]"]}}, r"annotations\[0\] must be a name"),
    ],
)
def test_settings_that_are_refused(config, says):
    with pytest.raises(SettingsError, match=says):
        parse(PlatformArgs, config)


def test_grants_travel_in_the_served_entry_and_restart_nothing():
    def entries(declared):
        found = (one for one in declared.all("ConfigMap") if names.TENANT in one["metadata"]["labels"])
        return {one["data"]["namespace"]: one for one in found}

    before = of_config(tenants={"shop": {}})
    after = of_config(ingress={"annotations": ["a/*"]}, tenants={"shop": {"ingress": {"hosts": ["*.shop.test"]}}})
    assert {kind for kind, _ in before.differing(after)} == {"ConfigMap"}
    old, new = entries(before), entries(after)
    assert [old[name]["metadata"]["name"] for name in ("default", "shop")] == [
        "fissile-tenant-default-e3b0c442",
        "fissile-tenant-shop-e3b0c442",
    ]
    assert old["shop"]["metadata"]["name"] != new["shop"]["metadata"]["name"]
    assert Grants.decode(new["shop"]["data"]["grants"]) == Grants(hosts=frozenset(["*.shop.test"]))
    assert Grants.decode(new["default"]["data"]["grants"]) == Grants(annotations=frozenset(["a/*"]))
    assert [name for name, one in new.items() if NO_TENANT in one["metadata"]["labels"]] == ["default"]


@pytest.mark.parametrize(
    ("live", "service", "is_refused"),
    [
        ("LoadBalancer", BALANCER, True),
        ("NodePort", {"type": "NodePort"}, True),
        ("LoadBalancer", BALANCER | {"plainHttp": True}, False),
        ("LoadBalancer", BALANCER | {"plainHttp": False}, False),
        ("LoadBalancer", {"type": "ClusterIP"}, False),
        ("ClusterIP", BALANCER, False),
        (None, BALANCER, False),
    ],
)
def test_a_plain_address_is_not_closed_unasked(live, service, is_refused):
    found = live and {"metadata": {"labels": {"app.kubernetes.io/part-of": "fissile"}}, "spec": {"type": live}}
    error = plain_address_error(found, parse(PlatformArgs, {"router": {"service": service}}).exposure())
    assert ("router.service.plainHttp" in (error or "")) == is_refused


SHOP = {"hosts": ["*.shop.test"], "tlsSecrets": ["cert"]}


@pytest.mark.parametrize(
    ("namespace", "config", "says"),
    [
        ("default", {}, None),
        ("default", {"tenants": {"shop": {}}}, "add 'a.shop.test' to ingress.hosts, and 'cert' to ingress.tlsSecrets."),
        ("default", {"tenants": {"shop": {}}, "ingress": SHOP}, None),
        ("shop", {"tenants": {"shop": {}}, "ingress": SHOP}, "'a.shop.test' to tenants.shop.ingress.hosts"),
        ("shop", {"tenants": {"shop": {"ingress": SHOP}}}, None),
        ("shop", {"allNamespaces": True, "ingress": SHOP}, "'cert' to tenants.shop.ingress.tlsSecrets"),
        ("of-another-stack", {"allNamespaces": True}, None),
        ("not-served", {"tenants": {"shop": {}}}, None),
    ],
)
def test_an_ingress_from_before_grants_must_be_granted(namespace, config, says):
    asked = {"host": "a.shop.test", "createingress": True, "ingressconfig": {"tls": "cert"}}
    trigger = HTTP_TRIGGER.manifest(namespace, "web", spec=trigger_spec("/web", **asked))
    live = build_ingress(HTTP_TRIGGER.parse(trigger), "fission", Grants())
    del live["metadata"]["annotations"][GRANTED]
    entries = [CONFIG_MAP.manifest("fission", "entry", {"labels": {names.TENANT: "of-another-stack"}})]
    plan = parse(PlatformArgs, config).exposure()

    found = list(ingress_errors([live], [trigger], entries, plan))
    assert [says in error for error in found] == ([True] if says else [])
    assert list(ingress_errors([], [trigger], entries, plan)) == [], "a route that has none loses none"
    granted = build_ingress(HTTP_TRIGGER.parse(trigger), "fission", Grants(hosts=frozenset("*")))
    assert list(ingress_errors([granted], [trigger], entries, plan)) == [], "a grant can be taken back"


@pytest.mark.parametrize(("default", "is_stopped"), [(None, True), ("infra/public", False)])
def test_a_first_tenant_does_not_end_an_http_route_unannounced(default, is_stopped):
    config = {"provider": "gateway", "gateway": {"parentRefs": [{"namespace": "infra", "name": "public"}]}}
    trigger = HTTP_TRIGGER.manifest("a", "web", spec=trigger_spec("/a", routeConfig=config))
    live = build_http_route(HTTP_TRIGGER.parse(trigger), GatewayDefaults("fission", None), Grants())
    stack = {"servedNamespaces": ["a"], "tenants": {"b": {}}, "ingress": {"hosts": ["*"]}}
    stack["router"] = {"options": {"defaultGateway": default}}
    found = list(ingress_errors([live], [trigger], [], parse(PlatformArgs, stack).exposure()))
    assert ["add 'infra/public' to ingress.gateways" in error for error in found] == [True] * is_stopped


TWO = {"servedNamespaces": [], "tenants": {"a": {}, "b": {}}}
TEAM = {"servedNamespaces": ["a", "b"]}
ON_ONE_HOST = [("a", "/a", {"host": "x.test"}), ("b", "/b", {"host": "x.test"})]
BY_INGRESS = {"createingress": True, "ingressconfig": {"host": "x.test", "path": "/"}}


@pytest.mark.parametrize(
    ("config", "routes", "says"),
    [
        (TWO, [("a", "/a", {}), ("b", "/b", {})], []),
        (TWO, ON_ONE_HOST[:1], ["add 'x.test' to tenants.a.ingress.hosts."]),
        (TWO | {"tenants": {"a": {"ingress": {"hosts": ["*.test"]}}, "b": {}}}, ON_ONE_HOST[:1], []),
        (TWO | {"tenants": {"a": {}}}, ON_ONE_HOST[:1], []),
        (TWO, [("a", "/{path:.*}", {})], ["add '*' to tenants.a.ingress.hosts."]),
        (TEAM, [("a", "/api/users", {}), ("b", "/api", {"prefix": True})], ["Route b/web would be refused. Some"]),
        (TEAM, ON_ONE_HOST, ["x.test belongs to namespace a"]),
        (TEAM, [("a", "/a", BY_INGRESS), ("b", "/b", BY_INGRESS)], ["router.options.sharedHosts"]),
        (TEAM | {"router": {"options": {"sharedHosts": ["x.test"]}}}, ON_ONE_HOST, []),
        (TEAM, [(namespace, path, {"host": "fn.test"}) for namespace, path, _ in ON_ONE_HOST], []),
        ({"servedNamespaces": ["b"]}, ON_ONE_HOST, []),
    ],
)
def test_no_route_that_serves_is_ended_unannounced(config, routes, says):
    def found(**status):
        live = [
            HTTP_TRIGGER.manifest(ns, "web", spec=trigger_spec(path, **more), **status) for ns, path, more in routes
        ]
        return list(route_errors(live, [], parse(PlatformArgs, config).exposure(), "https://fn.test"))

    assert [words in error for words, error in zip(says, found(), strict=True)] == [True] * len(says)
    refused = {"conditions": [{"type": "RouteAdmitted", "status": "False"}]}
    refused |= {"claim": {"refused": True}, "hostClaim": {"refused": True}}
    assert found(status=refused) == [], "a tenant cannot hold up an update by asking"


def test_a_proxy_that_is_no_address_stops_the_preview():
    with pytest.raises(SettingsError, match=r"router\.options\.trustedProxies.*'traefik'"):
        parse(PlatformArgs, {"router": {"options": {"trustedProxies": ["10.0.0.0/8", "a/b", "traefik"]}}})

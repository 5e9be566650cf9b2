"""The ways into `prod` from outside: Traefik, with what a tenant was granted, and the router's own TLS."""

import base64
import ssl

import httpx
import pytest

from fissile.model import kinds
from tests.harness import engine
from tests.support.certificates import trusting, write_pair
from tests.support.waiting import wait_for

HOST = "shop.team.test"
SEEN = """
from flask import request
def main():
    return f"{request.scheme} {request.path} {request.headers.get('X-Fission-Params-Id')}"
"""


@pytest.fixture(scope="module")
def seen(prod):
    prod.deploy("seen", SEEN, prod.tenant)
    assert prod.answer("/seen") == "http / None"


@pytest.fixture
def certificate(prod, tmp_path):
    certificate = write_pair(tmp_path, HOST)
    pair = {name: base64.b64encode((tmp_path / name).read_bytes()).decode() for name in ("tls.crt", "tls.key")}
    prod.api.apply(kinds.SECRET.manifest(prod.namespace, "team-tls", type="kubernetes.io/tls", data=pair))
    yield certificate
    prod.api.delete(kinds.SECRET.path(prod.namespace, "team-tls"))


def answer(client, path):
    def served():
        try:
            reply = client.get(path)
        except httpx.ConnectError as error:  # Traefik has a certificate of its own until it has read the Secret
            raise AssertionError(error) from None
        assert reply.status_code == 200, reply.text
        return reply.text

    return wait_for(served, f"an answer from {path}")


def test_a_tenants_routes_answer_through_traefik_within_its_grants(prod, seen, certificate, tmp_path):
    prod.cluster.kubeconfig_for(prod.tenant, "fissile-deployer", kubeconfig := tmp_path / "kubeconfig")

    def route(name, *flags, check=True):
        common = ("--name", name, "-n", prod.tenant, "--function", "seen", "--createingress")
        return prod.fissile("route", "create", *common, *flags, kubeconfig=kubeconfig, check=check)

    route("item", "--url", "/items/{id}", "--host", HOST, "--ingresstls", "team-tls")
    route("files", "--prefix", "/files", "--host", HOST, "--ingresstls", "team-tls")
    with prod.cluster.ingress.client(HOST, certificate) as client:
        assert answer(client, "/items/7") == "https / 7"
        assert answer(client, "/files/a/b") == "https /a/b None"
        assert client.get("/seen").status_code == 404, "a route with no Ingress"

    more = ("--host", "other.test", "--ingresstls", "theirs", "--ingressannotation", "a=b")
    refused = route("more", "--url", "/more", *more, check=False)
    assert refused.returncode == 1
    for value, key in (("other.test", "hosts"), ("a", "annotations"), ("theirs", "tlsSecrets")):
        assert f"'{value}' to tenants.{prod.tenant}.ingress.{key}" in refused.stderr
    assert "takes every host" in route("hostless", "--url", "/hostless", check=False).stderr
    made = prod.api.items(kinds.INGRESS.path(prod.namespace), labelSelector=f"triggerNamespace={prod.tenant}")
    assert sorted(one["metadata"]["labels"]["triggerName"] for one in made) == ["files", "item"]


def test_the_routers_url_answers_over_tls_and_nothing_else_is_exposed(prod, seen):
    outputs = engine.outputs(prod.stack)
    url = f"{outputs['routerUrl']}/seen"
    assert (
        httpx.get(url, verify=trusting(outputs["routerCertificate"]), trust_env=False, timeout=90).text
        == "https / None"
    )
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        httpx.get(url, verify=ssl.create_default_context(), trust_env=False)
    services = prod.api.items(kinds.SERVICE.path(prod.namespace))
    exposed = [one["spec"]["ports"] for one in services if one["spec"]["type"] != "ClusterIP"]
    assert [[port["port"] for port in ports] for ports in exposed] == [[443]]

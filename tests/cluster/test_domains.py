"""Guarded and open routes on their own domains, from a tenant's Pulumi program, through Traefik's Gateways with TLS."""

import os
from pathlib import Path

import pytest

from fissile.model import kinds
from fissile.model.routes.gateway import HTTP_ROUTE
from tests.cluster.leftovers import denials
from tests.harness import engine
from tests.support.certificates import write_pair
from tests.support.domains import HOSTS, PROJECT, check_as_callers
from tests.support.issuer import AUDIENCE, OpenIdProvider
from tests.support.waiting import wait_for


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_a_key_a_token_and_an_open_route(dev, cluster, namespace, pulumi_stack, tmp_path):
    certificate = write_pair(tmp_path, "*.shop.test")
    pair = {name: (tmp_path / name).read_text() for name in ("tls.crt", "tls.key")}
    dev.api.create(kinds.SECRET.manifest(namespace, "shop-tls", type="kubernetes.io/tls", stringData=pair))
    for name in ("public", "granted"):
        dev.api.create(cluster.ingress.gateway(namespace, name, "shop-tls"))
    kubeconfig = cluster.kubeconfig_for(dev.tenant, "fissile-deployer", tmp_path / "config")
    (folder := tmp_path / "issuer").mkdir()

    def get(host, path, headers):
        with cluster.ingress.client(host, certificate) as client:
            return client.get(path, headers=headers)

    with OpenIdProvider(folder, host=cluster.host_address) as issuer:
        options = {"defaultGateway": f"{namespace}/public", "trustedIssuers": [issuer.url]}
        grants = {"hosts": ["*.shop.test"], "gateways": [f"{namespace}/granted"]}
        variables = {"ISSUER": issuer.url, "AUDIENCE": AUDIENCE, "GATEWAY": f"{namespace}/granted"}
        with dev.configured({"router": {"options": options}, "tenants": {dev.tenant: {"ingress": grants}}}):
            stack = pulumi_stack("team", project=PROJECT, env={"KUBECONFIG": os.fspath(kubeconfig), **variables})
            stack.up()
            outputs = engine.outputs(stack)
            assert outputs["urls"] == {name: f"https://{host}" for name, host in HOSTS.items()}
            wait_for(lambda: all(get(host, "/", {}).status_code != 404 for host in HOSTS.values()), "Traefik")
            check_as_callers(get, outputs["key"], issuer)
            assert engine.changes(stack) == engine.changes(dev.stack) == []

            route = ("route", "create", "--name", "more", "--function", "who", "--url", "/", "--host", "more.shop.test")
            refused = dev.fissile(
                *route, "-n", dev.tenant, "--gateway", "infra/other", check=False, kubeconfig=kubeconfig
            )
            assert refused.returncode and f"'infra/other' to tenants.{dev.tenant}.ingress.gateways" in refused.stderr
            dev.fissile("route", "update", "--name", "more", "-n", dev.tenant, "--gateway", "-", kubeconfig=kubeconfig)
            shown = dev.fissile("route", "get", "--name", "more", "-n", dev.tenant, "-o", "yaml").stdout
            assert "GatewayAccepted" in shown
            dev.fissile("route", "delete", "--name", "more", "-n", dev.tenant)

            stack.destroy()
            wait_for(lambda: not dev.api.items(HTTP_ROUTE.path(dev.namespace)), "the HTTPRoutes to go")
            assert denials(dev, "router") == []


@pytest.mark.long
def test_code_that_comes_with_a_guard_is_never_served_without_it(dev, pulumi_stack, tmp_path):
    kubeconfig = dev.cluster.kubeconfig_for(dev.tenant, "fissile-deployer", tmp_path / "config")
    stack = pulumi_stack("team", project=PROJECT.with_name("guarding"), env={"KUBECONFIG": os.fspath(kubeconfig)})

    def up(code):
        Path(stack.workspace.work_dir, "app.py").write_text(code)
        return stack.up()

    up("def main(): return 'public'")
    assert dev.answer("/secretive") == "public"
    engine.configure(stack, {"auth": "apikey"})
    with pytest.raises(Exception, match="does not load"):
        up("raise RuntimeError('the guard does not wait for this')")
    assert dev.call("/secretive").status_code == 401
    up("def main(): return 'private'")
    assert (engine.outputs(stack)["url"], engine.changes(stack)) == (f"{dev.url}/secretive", [])
    stack.destroy()

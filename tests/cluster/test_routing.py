"""What of the router depends on the install: its own rights, and the keys that the stack hands out."""

from pathlib import Path

import pytest
from pulumi import automation

from fissile.client import manifests
from fissile.model.kinds import CANARY, HTTP_TRIGGER, INGRESS
from tests.harness import engine
from tests.harness.api import condition
from tests.support.waiting import wait_for

ECHO = "from flask import request\ndef main(): return request.full_path + request.get_data(as_text=True)"


def test_a_tenant_calls_its_function_by_name_with_no_master_key(dev, tmp_path):
    dev.deploy("echo", ECHO, dev.tenant)
    dev.answer("/echo")
    dev.cluster.kubeconfig_for(dev.tenant, "fissile-deployer", kubeconfig := tmp_path / "kubeconfig")
    call = ("--subpath", "a%20b/c", "--query", "z=1 2", "--query", "a=3", "--method", "POST", "--body", "hi")
    done = dev.fissile("fn", "test", "--name", "echo", "-n", dev.tenant, *call, kubeconfig=kubeconfig)
    assert done.stdout.startswith("/a b/c?")
    assert done.stdout.strip().endswith("hi")
    assert dev.call(f"/fission-function/{dev.tenant}/echo").status_code == 404


def test_the_routers_account_may_keep_an_ingress_and_find_its_controller(dev):
    dev.deploy("site", "from flask import request\ndef main(): return str(request.headers.get('X-Forwarded-Port'))")
    spec = manifests.route("site", "/exposed", methods=["GET"]) | {"createingress": True}
    dev.api.apply(HTTP_TRIGGER.manifest("default", "exposed", spec=spec))
    trigger, ingress = HTTP_TRIGGER.path("default", "exposed"), INGRESS.path("fission", "exposed")
    wait_for(lambda: condition(dev.api.get(trigger), "IngressReady") == "True", "the Ingress")
    dev.api.patch(trigger, {"spec": {"host": "app.example"}})
    wait_for(lambda: dev.api.get(ingress)["spec"]["rules"][0].get("host") == "app.example", "its new host")
    forged = {"X-Forwarded-Port": "1"}
    with dev.cluster.ingress.client("app.example") as client:
        wait_for(lambda: client.get("/exposed", headers=forged).text == "80", "the port that Traefik tells of", 120)
    assert dev.answer("/site", headers=forged) == "None"
    dev.api.delete(trigger)
    wait_for(lambda: dev.api.find(ingress) is None, "the Ingress to go")


@pytest.mark.long
def test_pulumi_leaves_a_canarys_weights_until_the_programs_own_change(dev, pulumi_stack):
    def weights():
        return dev.api.get(HTTP_TRIGGER.path("default", "weighted"))["spec"]["functionref"]["functionweights"]

    app = pulumi_stack("team", project=Path(__file__).parent / "projects" / "weights")
    app.up()
    spec = {"trigger": "weighted", "oldfunction": "v1", "newfunction": "v2", "weightincrement": 30, "duration": "1h"}
    dev.api.apply(CANARY.manifest("default", "weighted", spec=spec))
    wait_for(lambda: weights() == {"v1": 70, "v2": 30}, "the first step")
    app.set_config("post", automation.ConfigValue("true"))
    app.up(refresh=True)
    assert weights() == {"v1": 70, "v2": 30}
    dev.api.delete(CANARY.path("default", "weighted"))
    assert engine.changes(app) == []

    app.set_config("next", automation.ConfigValue("true"))
    app.up()
    assert weights() == {"v1": 0, "v2": 100, "v3": 0}

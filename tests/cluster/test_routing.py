"""What of the router depends on the install: its own rights, and the keys that the stack hands out."""

from fissile.client import manifests
from fissile.model.kinds import HTTP_TRIGGER, INGRESS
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


def test_the_routers_account_may_keep_an_ingress(dev):
    dev.deploy("site", ECHO)
    spec = manifests.route("site", "/exposed", methods=["GET"]) | {"createingress": True}
    dev.api.apply(HTTP_TRIGGER.manifest("default", "exposed", spec=spec))
    trigger, ingress = HTTP_TRIGGER.path("default", "exposed"), INGRESS.path("fission", "exposed")
    wait_for(lambda: condition(dev.api.get(trigger), "IngressReady") == "True", "the Ingress")
    dev.api.patch(trigger, {"spec": {"host": "app.example"}})
    wait_for(lambda: dev.api.get(ingress)["spec"]["rules"][0].get("host") == "app.example", "its new host")
    dev.api.delete(trigger)
    wait_for(lambda: dev.api.find(ingress) is None, "the Ingress to go")

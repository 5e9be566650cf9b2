"""What Fn's API declares. tests/cluster/test_fn.py has it run."""

import base64

from fissile.auth import bearer
from fissile.auth.keys import Keyring
from fissile.model import names
from fissile.settings.fn import SERVICE, TOKEN_SECRET
from tests.pulumi.declared import of_config


def test_it_is_off_unless_asked_for(stacks):
    assert SERVICE not in stacks["dev"].names("Service")
    assert TOKEN_SECRET not in stacks["dev"].names("Secret")


def test_each_namespace_gets_its_own_token_and_the_service_reads_no_secret():
    stack = of_config(layout="split", fn={"enabled": True}, tenants={"team": {}})
    master = Keyring(base64.b64decode(stack.one("Secret", names.MASTER_SECRET)["data"]["secret"]))
    for namespace in ("default", "team"):
        token = base64.b64decode(stack.one("Secret", TOKEN_SECRET, namespace)["data"]["token"]).decode()
        assert bearer.namespace_of(master, token) == namespace
    assert names.is_platform_secret(TOKEN_SECRET)
    rules = stack.one("ClusterRole", f"fission-{SERVICE}")["rules"]
    assert {kind for rule in rules for kind in rule["resources"]} == {"functions", "httptriggers", "configmaps"}


def test_in_the_compact_layout_it_has_a_port_that_no_other_role_has():
    declared = of_config(layout="compact", fn={"enabled": True})
    labels = declared.one("Deployment", "router")["spec"]["template"]["metadata"]["labels"]
    in_pod = [one for one in declared.all("Service") if one["spec"]["selector"].items() <= labels.items()]
    assert {SERVICE, "executor"} <= {one["metadata"]["name"] for one in in_pod}
    listeners = [one for one in in_pod if one["metadata"]["name"] != "mcp"]  # which is the router's public port
    ports = [port["targetPort"] for one in listeners for port in one["spec"]["ports"]]
    assert len(ports) == len(set(ports))

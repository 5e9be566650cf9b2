"""What docs/operate/security.md says of rights and secrets, asked of a `prod` install."""

import base64
import json
import zipfile

import pytest

from fissile.model import kinds
from tests.support.secrecy import leaked, provoke

INSTALL, TEAM, SERVED, UNSERVED = "fission", "team", "functions", "kube-system"
READ, WRITE = ("get", "list", "watch"), ("create", "update", "patch", "delete")
KEDA, LOGS = "keda", "fission-logs"
STARTERS = {"fission-executor", "fission-buildermgr", "fission-mqtrigger"}

# Verbs, resources, where, and all the accounts that may use any of those verbs there.
RIGHTS = [
    (READ + WRITE, "secrets", TEAM, STARTERS | {"fissile-deployer", "keda-operator"}),
    (READ + WRITE, "secrets", SERVED, STARTERS | {"keda-operator"}),
    (READ + WRITE, "secrets", LOGS, set()),
    (READ + WRITE, "jobs", TEAM, {"fission-kubewatcher"}),  # which calls a function when one changes
    (WRITE, "jobs cronjobs", TEAM, set()),
    (READ + WRITE, "secrets", INSTALL, set()),
    (WRITE, "configmaps", INSTALL, set()),  # they say what is served, and as which accounts functions may run
    (WRITE, "deployments", TEAM, STARTERS),
    (WRITE, "deployments daemonsets pods services", INSTALL, set()),
    (("create",), "pods daemonsets jobs statefulsets replicasets", TEAM, set()),
    (("create", "get"), "pods/exec pods/attach pods/portforward pods/proxy serviceaccounts/token", TEAM, set()),
    (WRITE, "revisions", TEAM, {"fission-executor"}),
    (("create",), "functions packages environments httptriggers", TEAM, {"fissile-deployer"}),
    (("create",), "functions packages environments httptriggers", SERVED, set()),
    ((*WRITE, "bind", "escalate", "impersonate"), "roles rolebindings serviceaccounts", TEAM, set()),
    (WRITE, "resourcequotas limitranges networkpolicies namespaces", TEAM, set()),
]


@pytest.fixture(scope="module")
def accounts(prod):
    found = [each["metadata"] for space in (INSTALL, KEDA, LOGS, TEAM) for each in prod.api.items(accounts_in(space))]
    named = {each["name"]: f"system:serviceaccount:{each['namespace']}:{each['name']}" for each in found}
    assert {*STARTERS, "fission-router", "fission-logger", "keda-operator", "fissile-deployer", "app"} <= named.keys()
    return named


def accounts_in(namespace):
    return f"/api/v1/namespaces/{namespace}/serviceaccounts"


@pytest.fixture(scope="module")
def rules(prod):
    """All that the API server says that a user may do in a namespace, rights in the whole cluster included."""

    def ask(user, namespace):
        review = {"spec": {"namespace": namespace}}
        path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
        status = prod.api.http.post(path, json=review, headers={"Impersonate-User": user}).json()["status"]
        assert not status.get("evaluationError")
        return {
            (verb, resource, name)
            for rule in status["resourceRules"]
            for verb in rule["verbs"]
            for resource in rule["resources"]
            for name in rule.get("resourceNames") or [None]
        }

    return lambda user, namespace: ask(user, namespace) - ask("system:serviceaccount:nowhere:nobody", namespace)


@pytest.mark.parametrize(("verbs", "resources", "namespace", "allowed"), RIGHTS)
def test_who_may_do_what(accounts, rules, verbs, resources, namespace, allowed):
    def may(user):
        held = rules(user, namespace)
        return any(verb in (*verbs, "*") and resource in (*resources.split(), "*") for verb, resource, _ in held)

    assert {name for name, user in accounts.items() if may(user)} == allowed


def test_the_only_rights_outside_the_served_namespaces(accounts, rules):
    found = {name: held for name, user in accounts.items() if (held := rules(user, UNSERVED))}
    # KEDA's are on kinds that have no namespace, and on what any API server's extension must read.
    assert {name: {resource.partition("/")[0] for _, resource, _ in held} for name, held in found.items()} == {
        "keda-operator": {"apiservices", "clustertriggerauthentications", "clustercloudeventsources"},
        "keda-metrics-apiserver": {"configmaps", "subjectaccessreviews", "tokenreviews"},
        # To find the pods of ingress controllers and Gateways.
        "fission-router": {"ingressclasses", "gatewayclasses", "gateways", "endpointslices", "nodes"},
    }
    assert {verb for verb, _, _ in found["fission-router"]} == {"get", "list", "watch"}


def test_a_function_and_the_webhook_have_no_right_in_a_served_namespace(accounts, rules):
    assert [rules(accounts[name], TEAM) for name in ("app", "default", "fission-webhook")] == [set()] * 3
    assert rules(accounts["fissile-deployer"], INSTALL) == {
        (verb, resource, pod)
        for verb, resource in (("get", "pods"), ("get", "pods/portforward"), ("create", "pods/portforward"))
        for pod in ("fissile-relay-0", "fissile-relay-1")
    }
    assert rules(accounts["fissile-deployer"], SERVED) == set()


def test_no_log_error_status_preview_or_dump_holds_a_secret(prod, tmp_path):
    api, spaces = prod.api, (INSTALL, KEDA, LOGS, TEAM)
    with prod.site(TEAM) as site:
        planted, replies = provoke(site, site.environment())
        held = [secret for space in spaces for secret in api.items(kinds.SECRET.path(space))]
        stored = [kind.path(space) for kind in (*kinds.CUSTOM_KINDS, kinds.POD, kinds.DEPLOYMENT) for space in spaces]
        stored += [f"/api/v1/namespaces/{space}/{plural}" for space in spaces for plural in ("events", "configmaps")]
        dumped = prod.fissile("support", "dump", "--namespace", TEAM, cwd=tmp_path).stdout.strip()
        with zipfile.ZipFile(tmp_path / dumped) as dump:
            places = {"dump": "".join(dump.read(name).decode() for name in dump.namelist())}
        places |= {"replies": replies, "objects": json.dumps([api.items(path) for path in stored])}
    running = [pod["metadata"] for space in (INSTALL, KEDA, LOGS) for pod in api.items(kinds.POD.path(space))]
    places["logs"] = "".join(
        api.request("GET", kinds.POD.path(one["namespace"], one["name"]) + "/log").text for one in running
    )
    assert all("ConnectionError" in places[place] for place in ("dump", "objects", "logs"))

    with prod.editing({"internalAuth": {"generation": 7}, "webhook": {"generation": 7}}):
        places["preview"] = prod.stack.preview(diff=True).stdout
    assert "fission-internal-auth" in places["preview"]
    values = [base64.b64decode(value) for each in held for key, value in each["data"].items() if ".crt" not in key]
    ours = [value for value in values if len(value) >= 16]
    assert len(ours) > len(planted)
    assert leaked([*planted, *ours], places) == []

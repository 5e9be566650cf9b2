"""The `dev` stack, from an empty cluster and back."""

import base64
import json
import re
from pathlib import Path

import pytest
from pulumi.automation.errors import CommandError

from fissile.images import tags
from fissile.model import kinds, names
from fissile.model.resources.revision import SERVICE_ACCOUNT_ANNOTATION
from tests.cluster.installed import OTHER_TENANT
from tests.cluster.leftovers import denials, destroy_and_check, leftovers
from tests.harness import engine
from tests.harness.api import ApiError
from tests.harness.engine import refusal
from tests.support.waiting import wait_for

HELLO = "import socket\ndef main():\n    return socket.gethostname()\n"


def containers(pods):
    return sorted(status["containerID"] for pod in pods for status in pod["status"]["containerStatuses"])


def test_a_function_answers_from_a_pod(dev, repository):
    dev.deploy("hello", HELLO)
    worker = dev.api.get(kinds.POD.path("default", dev.answer("/hello")))
    images = {tags.reference(repository, name) for name in ("platform", "python")}
    assert {
        container["image"] for container in worker["spec"]["containers"] + worker["spec"].get("initContainers", [])
    } == images
    for role in ("router", "executor", "webhook"):
        (pod,) = dev.pods(role)
        assert pod["spec"]["serviceAccountName"] == "fission-router"
        assert pod["spec"]["containers"][0]["image"] == tags.reference(repository, "platform")
    assert denials(dev, "router") == []


def test_a_function_answers_where_the_restricted_level_is_enforced(dev):
    labels = dev.api.get(f"/api/v1/namespaces/{dev.tenant}")["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    dev.deploy("restricted", HELLO, dev.tenant)
    assert dev.api.find(kinds.POD.path(dev.tenant, dev.answer("/restricted")))


def test_a_second_preview_shows_nothing(dev):
    assert engine.changes(dev.stack) == []


@pytest.mark.long
def test_the_stack_does_not_follow_the_kube_context_to_another_cluster(dev, tmp_path, monkeypatch):
    config = json.loads(Path(dev.cluster.kubeconfig).read_text())
    config["current-context"] = config["contexts"][0]["name"] = "elsewhere"
    config["clusters"][0]["cluster"]["server"] = "https://127.0.0.1:1"
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setitem(dev.stack.workspace.env_vars, "KUBECONFIG", str(tmp_path / "config"))
    assert "the current one is elsewhere" in refusal(dev.stack.preview)


def test_the_outputs_report_the_install(dev):
    outputs = engine.outputs(dev.stack)
    assert (outputs["namespace"], outputs["routerUrl"]) == ("fission", dev.url)
    assert outputs["report"]["runsIn"]["executor"] == "router"
    assert outputs["report"]["serves"] == "default, other-team, team"
    assert dev.api.get(kinds.CONFIG_MAP.path(*names.INSTALL_CONFIG_MAP))["data"]["routerUrl"] == dev.url


def test_the_state_holds_no_secret_in_the_clear(dev):
    files = Path(dev.stack.workspace.work_dir).parent.glob("state/.pulumi/stacks/**/*.json")
    state = "".join(path.read_text() for path in files)
    secrets = [value for secret in dev.api.items(kinds.SECRET.path("fission")) for value in secret["data"].items()]
    private = [value for key, value in secrets if key != "tls.crt" and len(value) > 20]
    assert "fission-internal-auth" in state and len(private) >= 3
    for value in private:
        assert value not in state
        assert json.dumps(base64.b64decode(value).decode("latin-1"))[1:-1] not in state


@pytest.mark.parametrize(
    ("account", "verb", "resource", "namespace", "allowed"),
    [
        ("fission:fission-router", "list", "secrets", "team", True),
        ("fission:fission-router", "list", "secrets", "kube-system", False),
        ("fission:fission-router", "get", "secrets", "fission", False),
        ("fission:fission-router", "list", "pods", "", False),
        ("team:fissile-deployer", "create", "functions.fission.io", "team", True),
        ("team:fissile-deployer", "create", "functions.fission.io", "default", False),
        ("team:fissile-deployer", "create", "revisions.fissile.dev", "team", False),
        ("team:fissile-deployer", "create", "pods", "team", False),
        ("team:fissile-deployer", "get", "secrets", "fission", False),
        ("team:fissile-deployer", "create", "configmaps", "fission", False),
        ("team:app", "get", "secrets", "team", False),
    ],
)
def test_rights(dev, account, verb, resource, namespace, allowed):
    plural, _, group = resource.partition(".")
    asked = {"verb": verb, "resource": plural, "group": group, "namespace": namespace}
    spec = {"user": f"system:serviceaccount:{account}", "resourceAttributes": asked}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}
    assert dev.api.create(review)["status"]["allowed"] is allowed


def test_a_tenant_that_states_no_limit_has_the_defaults(dev):
    dev.deploy("limited", HELLO, OTHER_TENANT)
    worker = dev.api.get(kinds.POD.path(OTHER_TENANT, dev.answer("/limited")))
    assert {container["resources"]["limits"]["memory"] for container in worker["spec"]["containers"]} == {"2Gi"}
    greedy = worker["spec"] | {"nodeName": None}
    greedy["containers"][0]["resources"] = {"requests": {"memory": "17Gi"}, "limits": {"memory": "17Gi"}}
    with pytest.raises(ApiError, match="exceeded quota: fissile-tenant"):
        dev.api.create(kinds.POD.manifest(OTHER_TENANT, "greedy", spec=greedy), dryRun="All")


def test_the_preview_refuses_to_strand_or_delete_functions(dev):
    dev.deploy("hello", HELLO)
    dev.deploy("restricted", HELLO, dev.tenant)
    with dev.editing({"servedNamespaces": [], "tenants": {dev.tenant: None}}):
        said = refusal(dev.stack.preview)
    assert re.search("This would stop serving .*Function default/hello.*or to stopServing", said)
    assert re.search("Removing the tenant team deletes its namespace.*tenants.team.deleteUserData", said)


@pytest.mark.long
def test_a_namespace_that_is_no_longer_created_stays_with_all_in_it(dev):
    path = "/api/v1/namespaces/kept"
    with dev.configured({"tenants": {"kept": {}}, "stopServing": ["kept"]}):
        uid = dev.api.get(path)["metadata"]["uid"]
        dev.deploy("kept", HELLO, "kept")
        dev.up({"tenants": {"kept": {"createNamespace": False}}})
        dev.answer("/kept")
        dev.up({"tenants": {"kept": None}})
    assert dev.api.get(path)["metadata"]["uid"] == uid
    assert dev.api.get(path)["status"]["phase"] == "Active"
    assert dev.api.find(kinds.FUNCTION.path("kept", "kept"))
    with dev.editing({"tenants": {"kept": {}}}):
        assert "Namespace kept exists, and this stack did not make it" in refusal(dev.stack.preview)
    dev.api.delete(path)


@pytest.mark.long
def test_an_accounts_new_annotation_rolls_the_pods_that_run_as_it(dev):
    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::111122223333:role/new"}

    def uids(pods):
        return {pod["metadata"]["uid"] for pod in pods}

    with dev.site(dev.tenant) as site:
        name = site.deploy(site.environment({"annotations": {SERVICE_ACCOUNT_ANNOTATION: "app"}}), idletimeout=900)
        worker, storage = site.call(name)["worker"], uids(dev.pods("storagesvc"))
        accounts = {dev.tenant: {"serviceAccounts": {"app": {"annotations": role}}}}
        with dev.configured({"storagesvc": {"serviceAccountAnnotations": role}, "tenants": accounts}):
            assert uids(dev.pods("storagesvc")).isdisjoint(storage)
            wait_for(lambda: site.call(name)["worker"] != worker, "a new worker", 180)


@pytest.mark.long
def test_a_tenant_comes_and_goes_with_no_restart(dev):
    before = containers(dev.pods("router"))
    with dev.configured({"tenants": {"shop": {"deleteUserData": True}}}):
        dev.deploy("shop", HELLO, "shop")
        assert dev.api.find(kinds.POD.path("shop", dev.answer("/shop")))
        wait_for(
            lambda: dev.api.get(kinds.FUNCTION.path("shop", "shop"))["metadata"].get("finalizers"), "its finalizer"
        )
    assert dev.api.find("/api/v1/namespaces/shop") is None
    wait_for(lambda: dev.call("/shop").status_code == 404, "its route to go")
    assert containers(dev.pods("router")) == before


@pytest.mark.long
def test_a_second_install_is_refused(dev, tmp_path):
    second = engine.open_stack(tmp_path, "dev", config={"namespace": "other"})
    with pytest.raises(CommandError, match="belongs to another install of Fissile, the stack fissile/dev"):
        second.preview()


def leave_a_worker_stopping(dev, image):
    """Its function has gone, and it ignores SIGTERM."""
    safe = {
        "runAsNonRoot": True,
        "runAsUser": 1000,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": "main", "image": image, "command": ["sleep", "3600"], "securityContext": safe}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 600}
    pod = dev.api.create(kinds.POD.manifest(dev.tenant, "stopping", {"labels": {names.OWNER_UID: "gone"}}, spec=spec))
    wait_for(lambda: dev.api.get(dev.api.path_of(pod))["status"]["phase"] == "Running", "the pod", timeout=120)
    dev.api.delete(dev.api.path_of(pod))


def test_destroy_is_refused_over_functions(dev):
    dev.deploy("hello", HELLO)
    dev.answer("/hello")
    before = leftovers(dev.api)
    assert len(before) > 15
    assert re.search("what the stack did not make: .*Function default/hello", refusal(dev.stack.destroy))
    assert set(leftovers(dev.api)) >= {path for path in before if "/pods/" not in path and "/replicasets/" not in path}
    dev.answer("/hello")


@pytest.mark.long
def test_once_it_is_allowed_destroy_leaves_nothing(dev, images, takes_down):
    dev.deploy("hello", HELLO)
    dev.answer("/hello")
    dev.up({"deleteUserData": True})
    leave_a_worker_stopping(dev, images.busybox())
    destroy_and_check(dev)

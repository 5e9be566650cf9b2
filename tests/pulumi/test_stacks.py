"""What the three stack files amount to."""

import pytest

from fissile_pulumi.settings.stack import WITHHELD

every_stack = pytest.mark.parametrize("name", ["dev", "staging", "prod"])


def roles(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]["command"][2:]


def ours(stack):
    return [found for found in stack.all("Deployment") if found["metadata"]["namespace"] == "fission"]


def test_dev_shares_a_pod_and_needs_no_cloud(stacks):
    dev = stacks["dev"]
    assert {"router", "executor", "webhook"} <= set(roles(dev.one("Deployment", "router")))
    assert dev.names("PersistentVolumeClaim") == ["fissile-sqlite", "fission-storage-pvc"]
    assert not [entry for entry in dev.declared if "Bucket" in entry.type]
    assert dev.all("HorizontalPodAutoscaler", "PodDisruptionBudget") == []


def test_staging_has_the_shape_of_prod_without_its_logs(stacks):
    of_logs = {"influxdb", "logger", "logreader", "fission-logger", "fission-logreader"}
    assert stacks["prod"].names("DaemonSet") == ["logger"]
    for kind in ("Deployment", "Service", "ServiceAccount", "NetworkPolicy", "HorizontalPodAutoscaler"):
        assert stacks["staging"].names(kind) == [one for one in stacks["prod"].names(kind) if one not in of_logs]
    assert not any(entry.protect for entry in stacks["staging"].declared)


def test_prod_has_a_deployment_and_an_account_for_each_role(stacks):
    for deployment in ours(stacks["prod"]):
        name = deployment["metadata"]["name"]
        assert roles(deployment) == [name]
        assert deployment["spec"]["template"]["spec"]["serviceAccountName"] == f"fission-{name}"
        assert name in stacks["prod"].names("NetworkPolicy", "fission")


@pytest.mark.parametrize("name", ["router", "executor", "webhook"])
def test_prod_survives_the_loss_of_a_pod(stacks, name):
    prod = stacks["prod"]
    spec = prod.one("Deployment", name)["spec"]
    if name == "router":
        assert "replicas" not in spec
        assert prod.one("HorizontalPodAutoscaler", name)["spec"]["minReplicas"] >= 2
    else:
        assert spec["replicas"] >= 2
    assert prod.one("PodDisruptionBudget", name)["spec"]["selector"] == spec["selector"]
    pod = spec["template"]["spec"]
    assert [each["topologyKey"] for each in pod["topologySpreadConstraints"]] == ["kubernetes.io/hostname"]
    (apart,) = pod["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    assert apart["podAffinityTerm"]["topologyKey"] == "topology.kubernetes.io/zone"


@every_stack
def test_no_rule_has_a_wildcard_or_reaches_past_the_served_namespaces(stacks, name):
    def is_kedas(manifest):
        return manifest["metadata"]["name"].startswith("keda")

    found = [role for role in stacks[name].all("Role", "ClusterRole") if not is_kedas(role)]
    assert found
    assert not [role for role in found if "*" in str(role["rules"])]
    [everywhere] = [one["roleRef"]["name"] for one in stacks[name].all("ClusterRoleBinding") if not is_kedas(one)]
    permissions = {rule["resources"][0]: rule["verbs"] for rule in stacks[name].one("ClusterRole", everywhere)["rules"]}
    assert permissions == {
        "ingressclasses": ["list"],
        "endpointslices": ["list", "watch"],
        "nodes": ["get"],
        "gatewayclasses": ["list"],
        "gateways": ["get"],
    }


def test_only_the_executor_can_read_secrets(stacks):
    found = (role for role in stacks["prod"].all("Role", "ClusterRole") if "secrets" in str(role["rules"]))
    readers = {(role["kind"], role["metadata"]["name"]) for role in found}
    assert ("ClusterRole", "fission-executor") in readers
    assert not {name for _, name in readers} & {"fission-router", "fission-webhook"}
    assert ("Role", "fission-executor") not in readers


@every_stack
def test_pods_are_restricted_and_probed(stacks, name):
    assert (
        stacks[name].one("Namespace", "fission")["metadata"]["labels"]["pod-security.kubernetes.io/enforce"]
        == "restricted"
    )
    for deployment in ours(stacks[name]):
        pod = deployment["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"] and container["securityContext"]["readOnlyRootFilesystem"]
        assert {"cpu", "memory"} <= container["resources"]["requests"].keys()
        assert {"startupProbe", "livenessProbe", "readinessProbe"} <= container.keys()
        assert WITHHELD not in str(deployment)


@every_stack
def test_each_service_finds_pods_that_have_its_port(stacks, name):
    templates = [one["spec"]["template"] for one in (*ours(stacks[name]), *stacks[name].all("StatefulSet"))]
    for service in (found for found in stacks[name].all("Service") if found["metadata"]["namespace"] == "fission"):
        (template,) = (t for t in templates if service["spec"]["selector"].items() <= t["metadata"]["labels"].items())
        ports = [port["containerPort"] for port in template["spec"]["containers"][0]["ports"]]
        assert service["spec"]["ports"][-1]["targetPort"] in ports


@every_stack
def test_fissions_cli_finds_the_router(stacks, name):
    labelled = [
        s for s in stacks[name].all("Service") if s["metadata"]["labels"].get("application") == "fission-router"
    ]
    assert [(s["metadata"]["name"], s["spec"]["ports"]) for s in labelled] == [
        ("router", [{"name": "http", "port": 80, "targetPort": 8888}])
    ]
    assert stacks[name].pod("router")["metadata"]["labels"]["application"] == "fission-router"
    assert {"executor", "router-internal", "webhook-service"} <= set(stacks[name].names("Service"))


def test_a_pod_gets_only_the_settings_that_its_roles_read(stacks):
    def settings(name):
        variables = stacks["prod"].pod(name)["spec"]["containers"][0]["env"]
        return {variable["name"] for variable in variables if variable["name"].endswith("_SETTINGS")}

    assert settings("router") == {"FISSILE_COMMON_SETTINGS", "FISSILE_INVOCATION_SETTINGS", "FISSILE_ROUTER_SETTINGS"}
    assert "FISSILE_ROUTER_SETTINGS" not in settings("executor") | settings("webhook")


def test_destroy_lets_go_of_functions_after_the_executor_and_before_the_crds(stacks):
    prod = stacks["prod"]
    release = prod.entry("Release", "fissile")
    assert release in prod.before(prod.entry("Deployment", "executor"))
    assert prod.entry("CustomResourceDefinition", "functions.fission.io") in prod.before(release)
    hooks = prod.entry("ValidatingWebhookConfiguration", "fission-validating-webhooks")
    assert prod.entry("Deployment", "webhook") in prod.before(hooks)


@every_stack
def test_nothing_is_made_before_the_checks(stacks, name):
    stack = stacks[name]
    preflight, image_check = stack.entry("Preflight", "fissile"), stack.entry("ImageCheck", "fissile")
    for entry in (entry for entry in stack.declared if entry.is_kubernetes):
        assert preflight in stack.before(entry), entry.urn
        assert image_check in stack.before(entry) or entry is stack.entry("Namespace", "fission"), entry.urn


def test_in_prod_a_protected_resource_holds_up_the_deletion_of_every_other(stacks):
    prod = stacks["prod"]
    guard = prod.entry("Stash", "fissile/to-delete-set-protect-to-false-and-run-up")
    held = {entry.urn for entry in [guard, *prod.before(guard)]}
    assert guard.protect
    assert [entry.urn for entry in prod.declared if entry.inputs and entry.urn not in held] == []
    assert all(entry.protect for entry in prod.declared if entry.inputs.get("kind") == "CustomResourceDefinition")

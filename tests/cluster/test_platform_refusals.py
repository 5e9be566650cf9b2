"""What stops an install, through the real engine. None of these gets as far as a service."""

import copy
import time

import pytest

from fissile.client.api import Api
from fissile.client.target import cluster_target
from fissile.model.crds import crds
from fissile.model.kinds import ENVIRONMENT
from fissile_pulumi.providers import OWNER
from fissile_pulumi.steps.preflight import errors, plan_errors
from tests.harness import engine
from tests.harness.engine import refusal
from tests.harness.reset import CRDS
from tests.pulumi.declared import of_stack


@pytest.fixture
def stack(empty_cluster, pulumi_stack):
    return pulumi_stack("dev")


def test_a_misspelt_key_stops_the_preview(stack):
    engine.configure(stack, {"router": {"replcas": 2}, "logLevel": "verbose"})
    said = refusal(stack.preview)
    assert "router.replcas is not a setting; the nearest is router.replicas" in said
    assert "logLevel must be one of debug, error, info, warning" in said


@pytest.mark.long
def test_a_missing_image_fails_within_a_minute(stack, images, api):
    engine.configure(stack, {"images": {"repository": f"{images.repository}-never-pushed"}})
    started = time.monotonic()
    said = refusal(stack.up)
    assert time.monotonic() - started < 60
    assert f"Run `fissile images push {images.repository}-never-pushed`" in said
    assert api.items("/api/v1/namespaces/fission/pods") == []
    assert api.find(f"{CRDS}/functions.fission.io") is None
    stack.destroy()


def test_a_missing_storage_class_and_an_object_that_exists_stop_the_preview(stack, empty_cluster, api):
    taken = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "fission-router"},
    }
    api.create(taken)
    with empty_cluster.without_default_storage_class():
        said = refusal(stack.preview)
    api.delete(api.path_of(taken))
    assert "no default StorageClass, so the claim fission-storage-pvc would get no volume" in said
    assert "ClusterRole fission-router exists, and this stack did not make it" in said


def test_an_account_that_may_only_view_can_preview_but_not_update(empty_cluster, kubectl, namespace, tmp_path):
    kubectl("create", "clusterrolebinding", "previews", "--clusterrole=view", f"--serviceaccount={namespace}:default")
    config = empty_cluster.kubeconfig_for(namespace, "default", tmp_path / "config")
    plan = of_stack("prod").entry("Preflight", "fissile").inputs["plan"]
    with Api(cluster_target(str(config))) as client:
        assert list(plan_errors(client, plan | {"is_preview": True}, {})) == []
        problem, *_ = plan_errors(client, plan | {"is_preview": False}, {})
        assert "could not be checked" in problem and "cannot list resource" in problem


def test_crds_that_are_someone_elses_stop_the_preview(stack, empty_cluster):
    with empty_cluster.with_crds(crds()[:1]):
        assert "exists and is not Fissile's" in refusal(stack.preview)


def test_a_stored_object_that_the_new_schema_would_refuse_is_named(empty_cluster, api):
    """The CRD here is ours from a laxer release."""
    (crd,) = (copy.deepcopy(crd) for crd in crds() if crd["spec"]["names"]["kind"] == "Environment")
    crd["metadata"]["annotations"] = {OWNER: "fissile/dev"}
    lax = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    crd["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": lax}
    empty_cluster.reset()
    with empty_cluster.with_crds([crd]), Api(cluster_target(str(empty_cluster.kubeconfig))) as client:
        for name, version in (("good", 3), ("bad", 7)):
            api.create(ENVIRONMENT.manifest("default", name, spec={"version": version, "runtime": {"image": "x"}}))
        (problem,) = errors(client, {"fissile/dev"})
    assert problem.startswith("The new schema would refuse Environment default/bad: spec.version")

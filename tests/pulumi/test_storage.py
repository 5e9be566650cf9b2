"""What the storage part and large code declare. tests/cluster/test_storage.py has the service run."""

import json

import pytest

from fissile.client.packaging.packing import pack_project
from fissile.model.archives import ArchiveId
from fissile_pulumi import Function
from fissile_pulumi.bucket.spec import Spec
from fissile_pulumi.settings.parse import SettingsError
from tests.archives.projects import heavy_project
from tests.pulumi.declared import of_config
from tests.pulumi.test_apps import declared  # noqa: F401


def place(stack, deployment):
    variables = stack.pod(deployment)["spec"]["containers"][0]["env"]
    return json.loads(next(each["value"] for each in variables if each["name"] == "FISSILE_ARCHIVE_PLACE"))


def test_dev_has_one_pod_at_a_time_on_the_volume(stacks):
    pod = stacks["dev"].pod("storagesvc")["spec"]
    (volume,) = (
        one for one in pod["volumes"] if one.get("persistentVolumeClaim") == {"claimName": "fission-storage-pvc"}
    )
    mount = {"name": volume["name"], "mountPath": place(stacks["dev"], "storagesvc")["folder"]}
    assert mount in pod["containers"][0]["volumeMounts"]
    assert stacks["dev"].one("Deployment", "storagesvc")["spec"]["strategy"] == {"type": "Recreate"}


def test_prod_has_two_pods_on_the_bucket_whose_name_the_executor_knows(stacks):
    prod = stacks["prod"]
    assert prod.one("Deployment", "storagesvc")["spec"]["replicas"] == 2
    assert place(prod, "executor") == {"bucket": place(prod, "storagesvc")["bucket"]}


@pytest.mark.parametrize("name", ["dev", "staging", "prod"])
def test_fissions_cli_finds_one_service_and_its_pods(stacks, name):
    def labelled(manifest):
        return manifest["metadata"].get("labels", {}).get("application") == "fission-storage"

    (service,) = filter(labelled, stacks[name].all("Service"))
    assert [(port["port"], port["targetPort"]) for port in service["spec"]["ports"]] == [(80, 8000)]
    assert labelled(stacks[name].pod("storagesvc"))


def test_several_pods_cannot_share_a_volume_that_is_for_one():
    with pytest.raises(SettingsError, match=r"storagesvc\.replicas.*ReadWriteMany"):
        of_config(storagesvc={"replicas": 2})


def test_large_code_is_declared_by_its_checksum_with_no_cluster(declared, tmp_path):  # noqa: F811
    heavy_project(folder := tmp_path / "heavy", 1)
    (package,) = declared(lambda: Function("heavy", code=folder))["Package"].values()
    assert package["spec"]["deployment"] == ArchiveId("team", pack_project(folder).sha256).archive


def test_the_pruner_may_list_what_refers_to_archives_and_no_more(stacks):
    rules = stacks["dev"].one("ClusterRole", "fission-storagesvc")["rules"]
    assert [(*rule["resources"], *rule["verbs"]) for rule in rules] == [("packages", "list"), ("revisions", "list")]
    assert stacks["dev"].one("RoleBinding", "fission-storagesvc", "default")["roleRef"]["kind"] == "ClusterRole"


@pytest.mark.parametrize("name", ["dev", "prod"])
def test_a_pod_like_the_services_writes_before_those_change(stacks, name):
    stack = stacks[name]
    check = stack.entry("WriteCheck", "fissile-storagesvc")
    assert check in stack.before(stack.entry("Deployment", "storagesvc"))
    assert stack.entry("ServiceAccount", "fission-storagesvc") in stack.before(check)
    trial, real = check.inputs["pod"], stack.pod("storagesvc")
    for key in ("serviceAccountName", "volumes", "securityContext"):
        assert trial["spec"][key] == real["spec"][key]
    assert trial["spec"]["containers"][0]["env"] == real["spec"]["containers"][0]["env"]
    assert not stack.one("Service", "storagesvc")["spec"]["selector"].keys() & trial["metadata"]["labels"].keys()


def test_a_new_role_is_tried_and_a_refusal_names_it_with_the_policy():
    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::123456789012:role/archives"}
    s3 = {"bucket": "ours", "region": "eu-west-1"}
    before, after = (
        of_config(archives={"s3": s3}, storagesvc={"serviceAccountAnnotations": marks})
        .entry("WriteCheck", "fissile-storagesvc")
        .inputs["fix"]
        for marks in ({}, role)
    )
    assert "Name a role in storagesvc.serviceAccountAnnotations" in before
    assert "role/archives" in after
    assert before.endswith(policy := Spec("ours", "archives").policy("eu-west-1")) and after.endswith(policy)


def test_protect_covers_the_bucket_and_the_logs_volume(stacks):
    prod = stacks["prod"]
    (bucket,) = (entry for entry in prod.declared if entry.type.endswith("dynamic/fissile:Bucket"))
    assert bucket.protect and prod.entry("PersistentVolumeClaim", "influxdb").protect


@pytest.mark.parametrize("allowed", [False, True])
def test_only_the_words_let_a_destroy_empty_the_bucket(allowed):
    stack = of_config(archives={"s3": {"bucket": "ours", "keepOnDestroy": False}}, deleteUserData=allowed)
    (bucket,) = (entry for entry in stack.declared if entry.type.endswith("dynamic/fissile:Bucket"))
    assert bucket.inputs["force_destroy"] is allowed
    uploads = stack.entry("Uploads", "fissile-storagesvc")
    assert bucket in stack.before(uploads) and uploads in stack.before(stack.entry("Deployment", "storagesvc"))


@pytest.mark.parametrize("name", ["dev", "staging", "prod"])
def test_every_stack_checks_its_data_before_a_service_changes(stacks, name):
    checks = [stacks[name].entry("DataCheck", f"fissile/{holds}") for holds in ("archives", "logs")]
    assert all(check in stacks[name].before(stacks[name].entry("Deployment", "router")) for check in checks)

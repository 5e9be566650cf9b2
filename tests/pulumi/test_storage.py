"""What the storage part and large code declare. tests/cluster/test_storage.py has the service run."""

import json

import pytest

from fissile.client.packing import pack_project
from fissile.model.archives import ArchiveId
from fissile_pulumi import Function
from fissile_pulumi.settings.parse import SettingsError
from tests.pulumi.declared import of_config
from tests.pulumi.test_apps import declared  # noqa: F401
from tests.storage.projects import heavy_project


def place(stack, deployment):
    variables = stack.pod(deployment)["spec"]["containers"][0]["env"]
    return json.loads(next(each["value"] for each in variables if each["name"] == "FISSILE_ARCHIVE_PLACE"))


def test_dev_has_one_pod_at_a_time_on_the_volume(stacks):
    pod = stacks["dev"].pod("storagesvc")["spec"]
    (volume,) = (each for each in pod["volumes"] if "persistentVolumeClaim" in each)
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

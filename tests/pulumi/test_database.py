"""What the database part declares. tests/cluster/test_invocations_*.py have it run."""

import pytest

from fissile_pulumi.settings.parse import SettingsError
from tests.pulumi.declared import of_config

BUCKET = {"s3": {"bucket": "ours", "region": "eu-west-1"}}


def claims_of(pod):
    volumes = pod["spec"]["volumes"]
    return {one["persistentVolumeClaim"]["claimName"] for one in volumes if "persistentVolumeClaim" in one}


def secrets_of(pod):
    return {one["secret"]["secretName"] for one in pod["spec"]["volumes"] if "secret" in one}


def test_dev_keeps_sqlite_in_a_pod_that_it_has_anyway(stacks):
    assert "fissile-sqlite" in claims_of(stacks["dev"].pod("storagesvc"))
    assert not {"statestore", "postgres"} & {*stacks["dev"].names("Deployment"), *stacks["dev"].names("StatefulSet")}


def test_beside_a_bucket_sqlite_has_one_pod_at_a_time():
    declared = of_config(archives=BUCKET)
    assert claims_of(declared.pod("statestore")) == {"fissile-sqlite"}
    assert declared.one("Deployment", "statestore")["spec"]["strategy"] == {"type": "Recreate"}


@pytest.mark.parametrize("name", ["staging", "prod"])
def test_only_the_routers_learn_the_way_to_postgresql(stacks, name):
    stack = stacks[name]
    assert claims_of(stack.pod("postgres", "StatefulSet")) == {"fissile-postgres"}
    ours = [one["metadata"]["name"] for one in stack.all("Deployment") if one["metadata"]["namespace"] == "fission"]
    assert [one for one in ours if "fissile-database" in secrets_of(stack.pod(one))] == ["router"]


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
@pytest.mark.parametrize("protect", [False, True])
def test_protect_covers_the_volume(engine, protect):
    declared = of_config(protect=protect, database={"engine": engine})
    assert bool(declared.entry("PersistentVolumeClaim", f"fissile-{engine}").protect) == protect


def test_the_users_own_server_needs_only_a_secret():
    declared = of_config(database={"engine": "postgres", "existingSecret": "mine", "existingSecretKey": "uri"})
    assert "postgres" not in declared.names("StatefulSet")
    assert declared.names("PersistentVolumeClaim") == ["fission-storage-pvc"]
    assert "mine" in secrets_of(declared.pod("router"))
    assert "/etc/fissile/database/uri" in str(declared.pod("router")["spec"]["containers"][0]["env"])


@pytest.mark.parametrize(
    ("database", "message"),
    [
        ({"existingSecret": "mine"}, "existingSecret.*needs engine to be postgres"),
        ({"engine": "postgres", "existingSecret": "mine", "size": "1Gi"}, "size.*cannot be set beside existingSecret"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(database, message):
    with pytest.raises(SettingsError, match=message):
        of_config(database=database)

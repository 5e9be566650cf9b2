"""What the log parts declare. tests/cluster/test_logs.py has them run."""

import pytest

from fissile.model import names
from fissile_pulumi.settings.parse import SettingsError
from tests.pulumi.declared import of_config


@pytest.fixture(scope="module")
def logged():
    logs = {"enabled": True, "influxdb": {"retentionDays": 30, "size": "1Gi"}}
    return of_config(logs=logs, images={"mirror": "mirror.example.com/hub"}, tenants={"team": {}})


def variables(pod):
    return {one["name"]: one.get("value") for one in pod["spec"]["containers"][0]["env"]}


def test_the_server_has_a_volume_a_retention_and_a_mirrored_image(logged):
    pod = logged.pod("influxdb", "StatefulSet")["spec"]
    assert pod["containers"][0]["image"] == "mirror.example.com/hub/library/influxdb:1.8.10"
    assert pod["securityContext"]["runAsNonRoot"]
    assert logged.one("PersistentVolumeClaim", "influxdb")["spec"]["resources"] == {"requests": {"storage": "1Gi"}}
    assert variables(logged.pod("logreader"))["FISSILE_LOG_READER_SETTINGS"] == '{"retentionDays":30}'


def test_the_collector_is_apart_and_may_only_read(logged):
    pod = logged.one("DaemonSet", "logger", "fission-logs")["spec"]["template"]["spec"]
    assert names.MASTER_SECRET not in str(pod)
    mounts = pod["containers"][0]["volumeMounts"]
    assert [one["mountPath"] for one in mounts if not one.get("readOnly")] == ["/tmp", "/var/lib/fissile/logger"]
    (rule,) = logged.one("ClusterRole", "fission-logger")["rules"]
    assert (rule["resources"], rule["verbs"]) == (["pods"], ["list", "watch"])
    (subject,) = logged.one("RoleBinding", "fission-logger", "team")["subjects"]
    assert (subject["namespace"], subject["name"]) == ("fission-logs", "fission-logger")


def test_a_tenant_reaches_the_reader_and_not_the_database(logged):
    (relay,) = logged.pod("fissile-relay", "StatefulSet")["spec"]["containers"]
    assert "logreader.fission:80" in relay["command"]
    assert "influxdb" not in str(relay)


def test_an_existing_server_is_used_as_it_is():
    stack = of_config(logs={"enabled": True, "influxdb": {"existing": {"url": "https://influx.example.com"}}})
    assert stack.names("StatefulSet") == ["fissile-relay"]
    assert variables(stack.pod("logreader"))["FISSILE_LOG_READER_SETTINGS"] == "{}"
    for pod in (stack.pod("logreader"), stack.pod("logger", "DaemonSet")):
        assert variables(pod)["FISSILE_LOG_DATABASE"] == '{"url":"https://influx.example.com"}'


@pytest.mark.parametrize(
    ("logs", "key"),
    [
        ({"logger": {"namespace": "default"}}, "logs.logger.namespace"),
        ({"influxdb": {"existing": {"url": "http://a"}, "retentionDays": 3}}, "logs.influxdb.retentionDays"),
        ({"influxdb": {"existing": {"url": "http://a", "username": "me"}}}, "logs.influxdb.existing.username"),
    ],
)
def test_what_cannot_work_is_refused(logs, key):
    with pytest.raises(SettingsError, match=key):
        of_config(logs={"enabled": True, **logs})

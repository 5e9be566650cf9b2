"""What the log parts declare. tests/cluster/test_logs.py has them run."""

import pytest

from fissile.images import lock
from fissile.model import names
from fissile_pulumi import render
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
    assert pod["containers"][0]["image"] == "mirror.example.com/hub/library/influxdb:1.12.4"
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


def test_the_collector_mounts_only_the_pods_logs(logged):
    volumes = logged.pod("logger", "DaemonSet")["spec"]["volumes"]
    paths = [volume["hostPath"]["path"] for volume in volumes if "hostPath" in volume]
    assert paths == ["/var/lib/fissile/logger", "/var/log/containers", "/var/log/pods"]


@pytest.mark.parametrize(
    ("labels", "runs"),
    [
        ({}, True),
        ({"eks.amazonaws.com/compute-type": "auto"}, True),
        ({"kubernetes.io/os": "windows"}, False),
        ({"kubernetes.io/arch": "amd64"}, False),
        ({"eks.amazonaws.com/compute-type": "fargate"}, False),
        ({"type": "virtual-kubelet"}, False),
    ],
)
def test_the_collector_runs_where_it_can(labels, runs, on_arm):
    labels = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "arm64"} | labels
    affinity = on_arm["spec"]["template"]["spec"]["affinity"]["nodeAffinity"]
    (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    terms = term["matchExpressions"]
    assert all((labels.get(one["key"]) in one["values"]) == (one["operator"] == "In") for one in terms) is runs


@pytest.fixture(scope="module")
def on_arm(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(lock.VARIABLE, str(tmp_path_factory.mktemp("project") / lock.FILE))
        lock.record("registry.example.com/arm", {"platform": lock.Pin({"linux/arm64/v8": "sha256:" + "a" * 64})})
        stack = of_config(logs={"enabled": True}, images={"repository": "registry.example.com/arm"})
    return stack.one("DaemonSet", "logger")


def test_an_update_waits_for_one_collector_and_not_for_every_nodes(logged):
    daemons = logged.entry("DaemonSet", "logger")
    assert daemons.inputs["metadata"]["annotations"]["pulumi.com/skipAwait"] == "true"
    assert daemons in logged.before(logged.entry("DaemonCheck", "fissile-logs-logger"))


def test_each_namespace_that_the_stack_fills_gets_the_pull_secrets_first():
    tenants = {"team": {}, "theirs": {"createNamespace": False}}
    stack = of_config(
        logs={"enabled": True}, keda={"mode": "install"}, tenants=tenants, images={"pullSecrets": ["hub"]}
    )
    copies = {entry.inputs["target"]: entry for entry in stack.declared if entry.type.endswith(":PullSecrets")}
    assert copies.keys() == {"fission-logs", "keda", "team"}
    assert copies["fission-logs"] in stack.before(stack.entry("DaemonSet", "logger"))
    assert copies["keda"] in stack.before(stack.entry("Deployment", "keda-operator"))
    assert "team/hub: a copy of fission/hub\n" in render.files(stack.declared)[render.SECRETS_FILE]

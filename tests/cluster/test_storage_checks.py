"""The steps of storage and logs, against the API server and the kubelet. None needs an install."""

import base64
import json
import sys
import time

import pytest

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.api import Api
from fissile.client.target import cluster_target
from fissile.model import kinds
from fissile.model.archives import ArchiveId
from fissile.model.crds import crds
from fissile_pulumi.bucket import uploads
from fissile_pulumi.providers import plain_value
from fissile_pulumi.steps import daemon_check, data_check, pull_secrets, write_check
from tests.bucket.conftest import use
from tests.pulumi.declared import of_config
from tests.support.aws import moto_server
from tests.support.seaweedfs import seaweedfs_server
from tests.support.waiting import wait_for

ARCHIVE = "a" * 64


@pytest.fixture
def client(cluster, monkeypatch):
    monkeypatch.setattr(sys, "tracebacklimit", 1000, raising=False)
    with Api(cluster_target(str(cluster.kubeconfig))) as client:
        yield client


@pytest.fixture(scope="module")
def s3_server(cluster):
    with seaweedfs_server(cluster.host_address) as server:
        server.client("s3").create_bucket(Bucket="ours")
        yield server


@pytest.fixture
def declare(cluster, namespace):
    """Gives what a stack in the test's namespace declares, having applied the objects of some kinds as Pulumi does."""

    def declare(*applied, **config):
        stack = of_config(namespace=namespace, **config)
        ours = [one for one in stack.all(*applied) if one["metadata"]["namespace"] == namespace]
        for manifest in ours:
            if manifest["kind"] in ("Deployment", "StatefulSet"):
                manifest["spec"]["replicas"] = 0
        if ours:
            listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": ours})
            cluster.kubectl("apply", "--server-side", "--field-manager=pulumi-kubernetes-1", "-f-", input=listing)
        return stack

    return declare


def trial(stack):
    inputs = stack.entry("WriteCheck", "fissile-storagesvc").inputs
    return plain_value(inputs["pod"]), inputs["fix"]


@pytest.mark.long
def test_the_write_check_tries_the_services_own_keys(api, client, declare, images, namespace, s3_server):
    def prove(**keys):
        s3 = {"bucket": "ours", "endpoint": s3_server.endpoint, "region": "us-east-1", **keys}
        image = {"overrides": {"platform": images.reference("platform")}}
        write_check.check_write(client, *trial(declare("ServiceAccount", "Secret", archives={"s3": s3}, images=image)))

    def secret(name, keys):
        values = dict(zip(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), keys, strict=True))
        api.create(kinds.SECRET.manifest(namespace, name, stringData=values))
        return name

    prove(existingSecret=secret("writer", s3_server.keys))
    started = time.monotonic()
    with pytest.raises(UserError, match=r"(?s)AccessDenied.*the Secret reader.*s3:PutObject"):
        prove(existingSecret=secret("reader", s3_server.read_only_keys))
    with pytest.raises(UserError, match='secret "absent" not found'):
        prove(existingSecret="absent")
    assert time.monotonic() - started < write_check.START_SECONDS / 2
    assert api.items(kinds.POD.path(namespace)) == []
    assert "Contents" not in s3_server.client("s3").list_objects_v2(Bucket="ours")


def test_the_write_check_tries_a_volume_that_is_in_use(api, client, declare, images):
    image = {"overrides": {"platform": images.reference("platform")}}
    stack = declare("ServiceAccount", "Secret", "PersistentVolumeClaim", images=image)
    pod, fix = trial(stack)
    write_check.check_write(client, pod, fix)

    holder = trial(stack)[0]
    holder["spec"]["containers"][0]["command"] = ["sleep", "600"]
    path = api.path_of(api.create(holder))
    node = wait_for(lambda: (live := api.get(path))["status"]["phase"] == "Running" and live, "a pod", 120)["spec"]
    pod["spec"]["containers"][0]["volumeMounts"] = [
        mount | {"readOnly": True} for mount in pod["spec"]["containers"][0]["volumeMounts"]
    ]
    with pytest.raises(UserError, match=r"(?s)Read-only file system.*The claim fission-storage-pvc"):
        write_check.check_write(client, pod, fix)
    assert pod["spec"]["nodeName"] == node["nodeName"]
    with pytest.raises(UserError, match="There is no claim absent"):
        write_check.check_write(client, *trial(declare(archives={"volume": {"existingClaim": "absent"}})))


@pytest.fixture
def refusals(client, cluster, declare):
    def refusals(**config):
        stack = declare(**config)
        checks = (one.inputs for one in stack.declared if one.type.endswith(":DataCheck"))
        return " ".join(problem for props in checks for problem in data_check.errors(client, props))

    with cluster.with_crds(crds()):
        yield refusals


@pytest.mark.long
def test_a_new_place_must_hold_the_archives_in_use(api, declare, monkeypatch, namespace, refusals, s3_server):
    def at(**changes):
        return {"s3": {"bucket": "ours", "endpoint": s3_server.endpoint, "region": "us-east-1", **changes}}

    s3 = use(s3_server, monkeypatch).client("s3")
    declare("Deployment", archives=at())
    archive = ArchiveId(namespace, ARCHIVE)
    spec = {"environment": manifests.reference(namespace, "python"), "deployment": archive.archive}
    api.create(kinds.PACKAGE.manifest(namespace, "shop", spec=spec))
    user = f"Package {namespace}/shop"

    assert refusals(archives=at(prefix="archives/")) == ""
    for place in (at(prefix="new"), at(bucket="new"), {"volume": {}}):
        assert user in refusals(archives=place)
        assert refusals(archives=place, deleteUserData=True) == ""
    s3.create_bucket(Bucket="new")
    s3.put_object(Bucket="new", Key=f"archives/{archive}")
    assert user not in refusals(archives=at(bucket="new", adopt=True))
    with moto_server() as elsewhere:
        assert f"at {elsewhere.endpoint} would strand" in refusals(archives=at(endpoint=elsewhere.endpoint))

    # Fission's CLI puts the bucket's name in the URL.
    by_name = {"type": "url", "url": f"https://ours.s3.amazonaws.com/{archive}"}
    api.patch(kinds.PACKAGE.path(namespace, "shop"), {"spec": {"deployment": by_name}})
    assert user in refusals(archives=at(bucket="new", adopt=True))


def test_an_installs_archives_go_only_once_its_service_has_left(
    api, cluster, declare, monkeypatch, namespace, s3_server
):
    (s3 := use(s3_server, monkeypatch).client("s3")).create_bucket(Bucket=namespace)
    for suffix in ("", ".by-us"):
        s3.put_object(Bucket=namespace, Key=f"archives/a/{ARCHIVE}{suffix}")

    def left_by_deleting(*applied, keep):
        place = {"bucket": namespace, "endpoint": s3_server.endpoint, "region": "us-east-1", "keepOnDestroy": keep}
        props = declare(*applied, archives={"s3": place}).entry("Uploads", "fissile-storagesvc").inputs
        uploads._Provider().delete("", props | {"install": "us", "kubeconfig": str(cluster.kubeconfig)})
        return len(s3.list_objects_v2(Bucket=namespace).get("Contents", []))

    assert left_by_deleting(keep=True) == 2
    assert left_by_deleting("Deployment", keep=False) == 2
    api.delete(kinds.DEPLOYMENT.path(namespace, "storagesvc"))
    assert left_by_deleting(keep=False) == 0


@pytest.mark.long
def test_no_claim_is_deleted_or_replaced_unasked(declare, refusals):
    def logs(**influxdb):
        return {"enabled": True, "influxdb": {"storageClass": "slow", **influxdb}}

    declare("PersistentVolumeClaim", logs=logs())
    assert refusals(logs=logs(size="20Gi")) == ""
    for config, said in (
        ({}, "This would delete the claim influxdb"),
        ({"logs": logs(existingClaim="mine")}, "This would delete the claim influxdb"),
        ({"logs": {"enabled": True}}, "A new storageClass would replace the claim influxdb"),
        ({"logs": logs(), "archives": {"volume": {"storageClass": "fast"}}}, "A new storageClass"),
        ({"logs": logs(), "archives": {"volume": {"accessMode": "ReadWriteMany"}}}, "A new accessMode"),
        ({"logs": logs(), "archives": {"s3": {"bucket": "ours"}}}, "would delete the claim fission-storage-pvc"),
        ({"logs": logs(), "database": {"engine": "postgres"}}, "would delete the claim fissile-sqlite"),
    ):
        assert said in refusals(**config)
        assert refusals(**config, deleteUserData=True) == ""
    assert "Unset existingClaim" in refusals(logs=logs(existingClaim="influxdb"), deleteUserData=True)


def test_pull_secrets_are_copied_and_follow_their_originals(api, cluster, namespace):
    def login(where, name, text):
        data = {".dockerconfigjson": base64.b64encode(json.dumps({"auths": {}, "by": text}).encode()).decode()}
        return api.apply(kinds.SECRET.manifest(where, name, type="kubernetes.io/dockerconfigjson", data=data))["data"]

    with cluster.namespace() as target:

        def copies():
            return {one["metadata"]["name"]: one["data"] for one in api.items(kinds.SECRET.path(target))}

        provider, names = pull_secrets._Provider(), ["hub", "theirs", "master", "absent"]
        props = {"kubeconfig": str(cluster.kubeconfig), "source": namespace, "target": target, "names": names}
        first, _, theirs = login(namespace, "hub", "1"), login(namespace, "theirs", "1"), login(target, "theirs", "2")
        api.create(kinds.SECRET.manifest(namespace, "master", stringData={"secret": "no login"}))
        state = provider.create(provider.check({}, props).inputs).outs
        assert copies() == {"hub": first, "theirs": theirs}
        assert not provider.diff("", state, provider.check(state, props).inputs).changes

        second = login(namespace, "hub", "2")
        news = provider.check(state, props).inputs
        assert provider.diff("", state, news).changes
        state = provider.update("", state, news).outs
        assert copies() == {"hub": second, "theirs": theirs}
        provider.delete("", state)
        assert copies() == {"theirs": theirs}


def test_one_running_collector_is_enough_and_none_is_a_failure(api, client, images, namespace):
    def daemons(image):
        pod = {"metadata": {"labels": {"svc": "logger"}}, "spec": {"containers": [{"name": "one", "image": image}]}}
        rolling = {"rollingUpdate": {"maxUnavailable": "100%"}}
        spec = {"selector": {"matchLabels": {"svc": "logger"}}, "template": pod, "updateStrategy": rolling}
        api.apply(daemon_check.DAEMON_SET.manifest(namespace, "logger", spec=spec))
        daemon_check.wait_for_one(client, namespace, "logger")

    daemons(images.busybox())
    assert "Running" in [pod["status"]["phase"] for pod in api.items(kinds.POD.path(namespace))]
    with pytest.raises(UserError, match=r"No pod of the DaemonSet .* runs: .*never-pushed"):
        daemons(f"{images.repository}:never-pushed")

"""The storage service in `prod`: two replicas that share a bucket."""

import base64
import os
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from pulumi.automation.errors import CommandError

from fissile.client import manifests
from fissile.client.packaging.storage import Storage
from fissile.model import kinds, names
from fissile.settings.storage import StorageSettings
from tests.archives.fission import FissionCli
from tests.archives.projects import heavy_project, measured_cli, peak_megabytes
from tests.archives.scenarios import Scenarios, packed
from tests.harness import engine
from tests.support.settings import as_variable
from tests.support.waiting import wait_for

FISSIONS_LABEL = "application=fission-storage"


@pytest.fixture
def site(prod):
    with prod.site(prod.tenant) as site:
        yield site


@pytest.fixture
def env(site):
    return site.environment()


@pytest.fixture
def replicas(prod):
    """Found as Fission's CLI finds them."""
    (service,) = prod.api.items("/api/v1/services", labelSelector=FISSIONS_LABEL)
    port = service["spec"]["ports"][-1]
    assert (service["metadata"]["name"], port["port"]) == ("storagesvc", 80)
    secret = base64.b64decode(prod.api.get(kinds.SECRET.path(prod.namespace, names.MASTER_SECRET))["data"]["secret"])
    pods = prod.api.items(kinds.POD.path(prod.namespace), labelSelector=FISSIONS_LABEL)
    return [FissionCli(f"http://{pod['status']['podIP']}:{port['targetPort']}", secret) for pod in pods]


@pytest.fixture
def fission(replicas):
    return replicas[0]


class TestOnACluster(Scenarios):
    pass


def test_the_replicas_share_the_bucket(prod, replicas):
    one, other = replicas
    archive = one.upload(b"code")
    assert other.send("GET", params={"id": archive}).content == b"code"
    bucket = other.send("HEAD", params={"id": archive}).headers["X-FISSION-BUCKET"]
    assert prod.aws.client("s3").get_object(Bucket=bucket, Key=f"archives/{archive}")["Body"].read() == b"code"


def stored(site, name):
    """An archive that a Package of that name refers to."""
    archive = Storage(site.api, site.namespace).upload(packed(name))
    spec = {"environment": manifests.reference(site.namespace, "absent"), "deployment": archive.archive}
    site.api.create(kinds.PACKAGE, kinds.PACKAGE.manifest(site.namespace, name, spec=spec))
    return archive


@contextmanager
def edited(prod, config):
    """The stack's file with `config` laid over it. Nothing is applied."""
    path = Path(prod.stack.workspace.work_dir, "stacks", "Pulumi.prod.yaml")
    before = path.read_text()
    try:
        engine.configure(prod.stack, config)
        yield
    finally:
        path.write_text(before)


@pytest.mark.long
def test_the_pruner_spares_an_archive_from_its_last_use(prod, site):
    spared, deployment = 10, ("--namespace=fission", "deployment/storagesvc")
    kept, dropped = stored(site, "kept"), stored(site, "dropped")
    storage = Storage(site.api, site.namespace)
    never_used = storage.upload(packed("never used"))

    def roll(*command):
        prod.cluster.kubectl(*command, *deployment)
        prod.cluster.kubectl("rollout", "status", *deployment, "--timeout=180s")

    quick = "=".join(as_variable(StorageSettings(prune_interval_seconds=0.5, prune_after_seconds=spared)))
    path = kinds.DEPLOYMENT.path(prod.namespace, "storagesvc")
    owners = prod.api.get(path)["metadata"]["managedFields"]
    try:
        roll("set", "env", f"--env={quick}")
        wait_for(lambda: str(never_used) not in storage.list(), "the unused archive to go", timeout=120)
        last_used = time.monotonic()
        site.api.delete(kinds.PACKAGE, site.namespace, "dropped")
        wait_for(lambda: str(dropped) not in storage.list(), "the dropped archive to go", timeout=120)
        assert time.monotonic() - last_used > spared - 1  # S3 keeps whole seconds
        assert str(kept) in storage.list()
    finally:
        roll("set", "env", f"--env={'='.join(as_variable(StorageSettings()))}")
        # Or a refresh would find that the variable is no longer Pulumi's.
        prod.api.patch(path, {"metadata": {"managedFields": owners}})


@pytest.mark.long
def test_a_new_prefix_stops_the_preview(prod, site):
    stored(site, "stranded")
    with edited(prod, {"archives": {"s3": {"prefix": "elsewhere"}}}), pytest.raises(CommandError) as refusal:
        prod.stack.preview()
    assert f"Package {site.namespace}/stranded" in " ".join(str(refusal.value).split())


@pytest.mark.long
def test_keys_that_cannot_write_fail_the_update_and_leave_the_pods(prod, site):
    before = {pod["metadata"]["uid"] for pod in prod.pods("storagesvc")}
    with edited(prod, {"archives": {"s3": {"accessKeyId": prod.aws.read_only_keys[0]}}}):
        prod.set_secret("archives.s3.secretAccessKey", prod.aws.read_only_keys[1])
        with pytest.raises(CommandError, match=r"(?s)AccessDenied.*fissile-s3.*s3:PutObject"):
            prod.stack.up()
    try:
        assert {pod["metadata"]["uid"] for pod in prod.pods("storagesvc")} == before
        stored(site, "meanwhile")
    finally:
        prod.stack.up()


@pytest.mark.long
def test_a_tenants_400_mb_deploy_and_serve_in_flat_memory(prod, tmp_path):
    config = prod.cluster.kubeconfig_for(prod.tenant, "fissile-deployer", tmp_path / "config")
    variables = {key: value for key, value in os.environ.items() if not key.startswith("FISSILE_")}
    variables |= {"KUBECONFIG": str(config), "FISSILE_HOME": str(tmp_path / "no-node")}
    answer = heavy_project(tmp_path / "heavy", 400)
    peaks = {"cli": measured_cli(variables, "deploy", tmp_path / "heavy", "--namespace", prod.tenant)}
    assert prod.answer("/heavy") == answer
    workers = prod.workers(prod.tenant, functionName="heavy")
    assert workers
    for pod in (*workers, *prod.pods("storagesvc"), *prod.pods("executor"), *prod.pods("router")):
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        for container in (each["name"] for each in pod["spec"]["containers"]):
            place = f"--namespace={namespace}", name, f"--container={container}"
            status = prod.cluster.kubectl("exec", *place, "--", "cat", "/proc/1/status")
            peaks[f"{name}/{container}"] = peak_megabytes(status)
    print(peaks)
    assert max(peaks.values()) < 250, peaks

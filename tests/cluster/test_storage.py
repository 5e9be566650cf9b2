"""The storage service in `prod`: two replicas that share a bucket."""

import base64
import os

import pytest

from fissile.model import kinds, names
from tests.storage.fission import FissionCli
from tests.storage.projects import heavy_project, measured_cli, peak_megabytes
from tests.storage.scenarios import Scenarios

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

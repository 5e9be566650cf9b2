"""The `staging` stack, with KEDA, a load balancer and a bucket."""

import ssl

import pytest

from fissile.model import kinds
from tests.cluster.leftovers import destroy_and_check
from tests.harness import engine
from tests.harness.api import condition

pytestmark = pytest.mark.long


def test_a_function_answers_at_the_load_balancer(staging):
    outputs, service = engine.outputs(staging.stack), staging.api.get(kinds.SERVICE.path("fission", "router-tls"))
    assert outputs["routerUrl"] == f"https://{service['status']['loadBalancer']['ingress'][0]['ip']}"
    staging.deploy("hello", "def main():\n    return 'hello'\n")
    trusting = ssl.create_default_context(cadata=outputs["routerCertificate"])
    assert staging.answer("/hello", base=outputs["routerUrl"], verify=trusting) == "hello"


def test_keda_comes_with_it(staging):
    service = staging.api.get("/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.external.metrics.k8s.io")
    assert condition(service, "Available") == "True"


def test_a_second_preview_shows_nothing(staging):
    assert engine.changes(staging.stack) == []


def test_destroy_takes_the_bucket_too(staging, takes_down):
    s3 = staging.aws.client("s3")
    s3.put_object(Bucket=engine.outputs(staging.stack)["bucket"], Key="archives/code", Body=b"code")
    staging.up({"deleteUserData": True})
    destroy_and_check(staging)
    assert s3.list_buckets()["Buckets"] == []

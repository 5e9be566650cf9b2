"""The component through the real Pulumi engine."""

import json

import pytest
from pulumi import automation

from tests.bucket.conftest import on_both
from tests.harness import engine

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]

PROGRAM = """
import pulumi
from fissile_pulumi.bucket import Bucket, BucketArgs

bucket = Bucket("archives", BucketArgs(**pulumi.Config().require_object("bucket")))
for key in ("name", "region", "arn", "policy"):
    pulumi.export(key, getattr(bucket, key))
"""
TYPE = "pulumi-python:dynamic/fissile:Bucket"


@pytest.fixture
def open_stack(aws, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/Pulumi.yaml").write_text("name: bucket-test\nruntime: python\n")
    (tmp_path / "source/__main__.py").write_text(PROGRAM)
    return lambda **args: engine.open_stack(tmp_path, project=tmp_path / "source", config={"bucket": args})


def names(s3):
    return [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]


@pytest.mark.long
def test_it_is_made_repaired_and_destroyed(open_stack, s3, name):
    stack = open_stack(name=name)
    stack.up()
    outputs = engine.outputs(stack)
    assert json.loads(outputs.pop("policy"))["Statement"][1]["Resource"] == f"arn:aws:s3:::{name}/*"
    assert outputs == {"name": name, "region": "us-east-1", "arn": f"arn:aws:s3:::{name}"}
    assert engine.changes(stack) == []

    s3.delete_public_access_block(Bucket=name)
    assert engine.changes(stack) == [("update", TYPE, "archives")]
    stack.up(refresh=True)
    assert s3.get_public_access_block(Bucket=name)["PublicAccessBlockConfiguration"]["BlockPublicPolicy"]

    s3.delete_bucket(Bucket=name)
    stack.up(refresh=True)
    assert name in names(s3)
    stack.destroy()
    assert name not in names(s3)


@on_both
@pytest.mark.long
def test_a_retained_bucket_outlives_its_stack_and_is_adopted_by_the_next(open_stack, aws, s3, name):
    stack = open_stack(name=name, endpoint=aws.endpoint, retain=True)
    stack.up()
    stack.destroy()
    assert name in names(s3)

    with pytest.raises(automation.CommandError, match="exists already; set adopt"):
        stack.up()
    stack = open_stack(name=name, endpoint=aws.endpoint, adopt=True)
    stack.up()
    stack.destroy()
    assert name in names(s3)


def test_a_first_preview_shows_the_policy_that_the_role_needs(open_stack, name):
    assert "s3:PutObject" in open_stack(name=name, region="eu-west-1").preview().stdout


def test_a_bad_setting_stops_the_preview(open_stack):
    with pytest.raises(automation.CommandError, match="the bucket's name must be 3 to 63"):
        open_stack(name="No").preview()

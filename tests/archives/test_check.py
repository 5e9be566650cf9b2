"""The program that `pulumi up` runs in a pod. tests/cluster/test_storage_checks.py has it run there."""

import json
import os
import subprocess
import sys

import pytest
from moto.core import enable_iam_authentication

from fissile.services.archives.blobs.base import BlobsError
from fissile.services.archives.blobs.factory import blobs_at
from fissile.services.archives.check import check
from fissile.settings.storage import ArchivePlace
from fissile_pulumi.bucket.spec import Spec
from fissile_pulumi.steps.write_check import COMMAND
from tests.bucket.conftest import on_seaweedfs
from tests.support.settings import as_variable


def run(place, **variables):
    env = os.environ | dict([as_variable(place)]) | variables
    return subprocess.run([sys.executable, *COMMAND[1:]], env=env, capture_output=True, text=True, timeout=100)


def test_it_leaves_nothing_behind(blobs):
    check(blobs)
    assert blobs.list() == []


def test_a_folder_that_cannot_be_written_is_named_in_one_line(tmp_path):
    assert run(ArchivePlace(folder=str(tmp_path))).returncode == 0
    (tmp_path / "file").touch()
    done = run(ArchivePlace(folder=str(tmp_path / "file")))
    assert done.returncode == 1
    assert done.stderr == "The storage service cannot use its disk: Not a directory. Check its volume.\n"


@on_seaweedfs
def test_keys_that_cannot_write_fail_with_the_servers_reason(aws, bucket):
    place = ArchivePlace(bucket=bucket, prefix="archives", endpoint=aws.endpoint)
    assert run(place).returncode == 0
    for keys, reason in (
        (aws.read_only_keys, "AccessDenied"),
        ((aws.keys[0], "wrong"), "SignatureDoesNotMatch"),
        (("", ""), "Unable to locate credentials"),
    ):
        done = run(place, AWS_ACCESS_KEY_ID=keys[0], AWS_SECRET_ACCESS_KEY=keys[1])
        assert done.returncode == 1
        assert reason in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("without", [None, "s3:PutObject", "s3:GetObject", "s3:DeleteObject"])
def test_the_buckets_policy_passes_it_and_a_lesser_one_does_not(aws, bucket, monkeypatch, without):
    policy = json.loads(Spec(bucket, prefix="archives").policy("us-east-1"))
    listing, on_objects = policy["Statement"]
    # moto takes a listing for a right of this name, and gives no prefix to a condition.
    listing["Action"].append("s3:ListBucketV2")
    del listing["Condition"]
    on_objects["Action"] = [action for action in on_objects["Action"] if action != without]
    iam = aws.client("iam")
    iam.create_user(UserName=bucket)
    iam.put_user_policy(UserName=bucket, PolicyName="archives", PolicyDocument=json.dumps(policy))
    key = iam.create_access_key(UserName=bucket)["AccessKey"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key["SecretAccessKey"])
    blobs = blobs_at(ArchivePlace(bucket=bucket, prefix="archives", endpoint=aws.endpoint))
    with enable_iam_authentication():
        if without:
            with pytest.raises(BlobsError, match=r"AccessDenied|403"):
                check(blobs)
        else:
            check(blobs)

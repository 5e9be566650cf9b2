import json
import sys

import pytest

from fissile.base.errors import UserError
from fissile_pulumi.bucket import Bucket, BucketArgs
from fissile_pulumi.bucket.provider import BucketProvider
from fissile_pulumi.bucket.spec import Spec
from fissile_pulumi.settings.parse import SettingsError

KEY = "arn:aws:kms:eu-west-1:123456789012:key/1234abcd-12ab"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        *(({"name": name}, "name must be") for name in ("ab", "Upper", "a..b", "-ab", "10.0.0.1", "a" * 64, "a/b*")),
        *(({"prefix": prefix}, "prefix must be") for prefix in ("/a", "a//b", "a*", "${aws:userid}", "a" * 513)),
        ({"region": "eu west"}, "region must be"),
        ({"endpoint": "minio:9000"}, "endpoint must be"),
        ({"endpoint": "https://me:hunter2@s3.test"}, "not 'https://...@s3.test'"),
        ({"role_arn": "deployer"}, "role_arn must be"),
        ({"kms_key": "alias/archives"}, "kms_key must be a key's ARN"),
        ({"abort_uploads_after_days": -1}, "1 to 365"),
        ({"kms_key": KEY, "encrypt": False}, "encrypt is off"),
    ],
)
def test_bad_settings_are_named(given, said):
    with pytest.raises(UserError) as raised:
        Spec(**{"name": "archives", **given}).check()
    assert said in str(raised.value)


def test_neither_the_program_nor_the_provider_refuses_with_a_traceback(monkeypatch):
    with pytest.raises(SettingsError, match="name must be"):
        Bucket("archives", BucketArgs("Upper"))
    monkeypatch.setattr(sys, "tracebacklimit", 1000, raising=False)
    with pytest.raises(UserError, match="name must be"):
        BucketProvider().create({"name": "Upper"})
    assert sys.tracebacklimit == 0


def test_the_policy_opens_one_folder_and_one_key():
    statements = json.loads(Spec("archives", prefix="team/a", kms_key=KEY).policy("eu-west-1"))["Statement"]
    assert [(statement["Action"], statement["Resource"], statement.get("Condition")) for statement in statements] == [
        (["s3:ListBucket"], "arn:aws:s3:::archives", {"StringLike": {"s3:prefix": "team/a/*"}}),
        (
            ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"],
            "arn:aws:s3:::archives/team/a/*",
            None,
        ),
        (["kms:GenerateDataKey", "kms:Decrypt"], KEY, None),
    ]


@pytest.mark.parametrize(
    ("region", "partition"), [("cn-north-1", "aws-cn"), ("us-gov-west-1", "aws-us-gov"), ("auto", "aws")]
)
def test_the_arn_follows_the_partition(region, partition):
    assert Spec("archives").arn(region) == f"arn:{partition}:s3:::archives"

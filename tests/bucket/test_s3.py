"""The bucket's life on moto, and on SeaweedFS."""

import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ClientError
from moto.core import enable_iam_authentication

from fissile.base.errors import UserError
from fissile_pulumi.bucket.s3 import RULE_ID, S3Bucket
from fissile_pulumi.bucket.spec import Spec
from tests.bucket.conftest import on_both, on_seaweedfs

KEY = "arn:aws:kms:us-east-1:123456789012:key/1234abcd-12ab"
THEIR_RULE = {"ID": "theirs", "Status": "Enabled", "Filter": {"Prefix": "logs/"}, "Expiration": {"Days": 7}}


def bucket(name, **settings):
    return S3Bucket(Spec(name, **settings))


def cipher(s3, name):
    (rule,) = s3.get_bucket_encryption(Bucket=name)["ServerSideEncryptionConfiguration"]["Rules"]
    return rule["ApplyServerSideEncryptionByDefault"]


def rules(s3, name):
    return {rule["ID"]: rule for rule in s3.get_bucket_lifecycle_configuration(Bucket=name)["Rules"]}


def exists(s3, name):
    return name in [found["Name"] for found in s3.list_buckets()["Buckets"]]


def lacking(made, *operations):
    """As on a server that has only part of S3."""
    said = {"Error": {"Code": "NotImplemented"}, "ResponseMetadata": {"HTTPStatusCode": 501}}
    reply = AWSResponse("", 501, {}, None), said
    for operation in operations:
        made._client.meta.events.register(f"before-call.s3.{operation}", lambda **_: reply)
    return made


@pytest.mark.parametrize("region", ["us-east-1", "eu-west-1"])
def test_a_new_bucket_is_private_encrypted_and_drops_stale_uploads(s3, name, region):
    made = bucket(name, region=region)
    assert made.create() == region
    block = s3.get_public_access_block(Bucket=name)["PublicAccessBlockConfiguration"]
    assert list(block.values()) == [True] * 4
    assert cipher(s3, name) == {"SSEAlgorithm": "AES256"}
    assert rules(s3, name)[RULE_ID]["AbortIncompleteMultipartUpload"] == {"DaysAfterInitiation": 1}
    assert made.drift() == []


@on_seaweedfs
def test_another_server_takes_the_default_settings(aws, s3, name):
    made = bucket(name, endpoint=aws.endpoint)
    assert (made.create(), made.drift()) == ("us-east-1", [])
    assert cipher(s3, name) == {"SSEAlgorithm": "AES256"}
    assert rules(s3, name)[RULE_ID]["AbortIncompleteMultipartUpload"] == {"DaysAfterInitiation": 1}
    (changed := bucket(name, endpoint=aws.endpoint, abort_uploads_after_days=0)).update()
    assert (changed.drift(), made.drift()) == ([], ["lifecycle"])
    with pytest.raises(UserError, match="exists already; set adopt"):
        made.create()


def test_an_update_changes_our_settings_and_keeps_other_rules(s3, name):
    bucket(name).create()
    s3.put_bucket_lifecycle_configuration(Bucket=name, LifecycleConfiguration={"Rules": [THEIR_RULE]})
    s3.delete_public_access_block(Bucket=name)
    changed = bucket(name, kms_key=KEY, abort_uploads_after_days=3)
    assert changed.drift() == ["privacy", "encryption", "lifecycle"]

    changed.update()
    assert changed.drift() == []
    assert cipher(s3, name) == {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": KEY}
    assert rules(s3, name).keys() == {"theirs", RULE_ID}
    bucket(name, abort_uploads_after_days=0).update()
    assert rules(s3, name).keys() == {"theirs"}


@on_both
def test_an_adopted_bucket_is_only_looked_at(s3, name):
    s3.create_bucket(Bucket=name)
    adopted, calls = bucket(name, adopt=True, kms_key=KEY, force_destroy=True), []
    adopted._client.meta.events.register("before-call.s3", lambda model, **_: calls.append(model.name))
    assert (adopted.create(), adopted.update(), adopted.drift()) == ("us-east-1", "us-east-1", [])
    adopted.delete()
    assert calls and all(call.startswith(("Head", "Get", "List")) for call in calls)
    assert exists(s3, name)


def test_a_bucket_is_never_taken_over_or_made_unasked(s3, name):
    with pytest.raises(UserError, match=f"no bucket {name} to adopt"):
        bucket(name, adopt=True).create()
    s3.create_bucket(Bucket=name)
    with pytest.raises(UserError, match="exists already; set adopt"):
        bucket(name).create()
    with pytest.raises(UserError, match="is in us-east-1, and cannot move"):
        bucket(name, region="eu-west-1").update()


@on_both
def test_objects_go_only_by_force(aws, s3, name):
    bucket(name, endpoint=aws.endpoint).create()
    s3.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    for body in (b"1", b"2"):
        s3.put_object(Bucket=name, Key="archive", Body=body)
    s3.delete_object(Bucket=name, Key="archive")
    s3.create_multipart_upload(Bucket=name, Key="half")
    with pytest.raises(UserError, match="still holds objects; set force_destroy"):
        bucket(name, endpoint=aws.endpoint).delete()

    bucket(name, endpoint=aws.endpoint, force_destroy=True).delete()
    assert not exists(s3, name)
    bucket(name).delete()


@on_seaweedfs
def test_a_server_that_cannot_encrypt_is_refused_until_that_is_allowed(aws, s3, name):
    missing = ("PutBucketEncryption",)
    with pytest.raises(UserError, match="turn encrypt off"):
        lacking(bucket(name, endpoint=aws.endpoint), *missing).create()
    assert not exists(s3, name)
    lacking(bucket(name, endpoint=aws.endpoint, encrypt=False), *missing).create()
    assert exists(s3, name)


def test_a_role_puts_the_bucket_in_its_account(aws, s3, name):
    made = bucket(name, role_arn="arn:aws:iam::111111111111:role/deployer")
    made.create()
    assert made.locate() == "us-east-1"
    assert not exists(s3, name)


def test_a_profile_gives_the_region(aws, name, tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[profile ops]\nregion=eu-north-1\naws_access_key_id=a\naws_secret_access_key=b\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    assert bucket(name, profile="ops").create() == "eu-north-1"
    with pytest.raises(UserError, match=r"profile \(typo\) could not be found"):
        bucket(name, profile="typo")
    with pytest.raises(UserError, match="has no region"):
        bucket(name)


def test_missing_credentials_say_to_log_in(aws, name, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(UserError, match="log in to AWS"):
        bucket(name).create()


def test_the_policy_allows_archives_and_nothing_else(aws, s3, name):
    spec = Spec(name, prefix="fissile")
    region = S3Bucket(spec).create()
    iam = aws.client("iam")
    iam.create_user(UserName=name)
    iam.put_user_policy(UserName=name, PolicyName="archives", PolicyDocument=spec.policy(region))
    key = iam.create_access_key(UserName=name)["AccessKey"]
    pod = aws.client("s3", keys=(key["AccessKeyId"], key["SecretAccessKey"]))

    with enable_iam_authentication():
        pod.put_object(Bucket=name, Key="fissile/a", Body=b"code")
        assert pod.get_object(Bucket=name, Key="fissile/a")["Body"].read() == b"code"
        pod.delete_object(Bucket=name, Key="fissile/a")
        for refused in (lambda: pod.put_object(Bucket=name, Key="other/a"), lambda: pod.delete_bucket(Bucket=name)):
            with pytest.raises(ClientError, match=r"AccessDenied|403"):
                refused()

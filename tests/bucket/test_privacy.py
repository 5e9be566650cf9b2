"""A public bucket is refused. moto has AWS's settings, and SeaweedFS really lets anyone in."""

import json

import pytest

from fissile.base.errors import UserError
from fissile_pulumi.bucket.privacy import allows_everyone
from tests.bucket.conftest import on_both, on_seaweedfs
from tests.bucket.test_s3 import bucket, lacking

SETTINGS = ("GetBucketPolicy", "GetBucketPolicyStatus", "GetBucketAcl", "GetPublicAccessBlock")


def policy(**statement):
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **statement}]})


def open_by_policy(s3, name):
    reading = policy(Principal="*", Action="s3:GetObject", Resource=f"arn:aws:s3:::{name}/archives/*")
    s3.put_bucket_policy(Bucket=name, Policy=reading)


def open_by_acl(s3, name):
    s3.put_bucket_acl(Bucket=name, ACL="public-read")


@on_both
@pytest.mark.parametrize("open_it", [open_by_policy, open_by_acl])
def test_an_adopted_bucket_is_refused_once_it_is_public(aws, s3, name, open_it):
    s3.create_bucket(Bucket=name)
    adopted = bucket(name, prefix="archives", endpoint=aws.endpoint, adopt=True)
    adopted.create()
    assert adopted.drift() == []
    open_it(s3, name)
    assert adopted.drift() == ["privacy"]
    with pytest.raises(UserError, match=f"the bucket {name} is public"):
        adopted.create()


@on_seaweedfs
@pytest.mark.parametrize(("open_it", "said"), [(open_by_policy, "be read"), (open_by_acl, "be listed")])
def test_a_server_that_tells_no_settings_is_asked_with_no_credentials(aws, s3, name, open_it, said):
    made = lacking(bucket(name, prefix="archives", endpoint=aws.endpoint), *SETTINGS)
    made.create()
    open_it(s3, name)
    with pytest.raises(UserError, match=f"it can {said} with no credentials"):
        made.update()


def test_an_archive_that_anyone_can_read_is_found(s3, name):
    s3.create_bucket(Bucket=name)
    s3.put_object(Bucket=name, Key="archives/code", Body=b"code", ACL="public-read")
    with pytest.raises(UserError, match="archives/code can be read with no credentials"):
        bucket(name, prefix="archives", adopt=True).create()


def test_the_block_of_a_bucket_that_we_made_outweighs_its_grants(s3, name):
    (made := bucket(name)).create()
    s3.delete_public_access_block(Bucket=name)
    open_by_acl(s3, name)
    open_by_policy(s3, name)
    made.update()
    assert made.drift() == []


@pytest.mark.parametrize(
    ("statement", "public"),
    [
        ({"Principal": "*"}, True),
        ({"Principal": {"AWS": "*"}}, True),
        ({"Principal": {"AWS": ["arn:aws:iam::123456789012:root", "*"]}}, True),
        ({"NotPrincipal": {"AWS": "arn:aws:iam::123456789012:root"}}, True),
        ({"Principal": {"AWS": "arn:aws:iam::123456789012:root"}}, False),
        ({"Principal": {"Service": "logging.s3.amazonaws.com"}}, False),
        ({"Principal": "*", "Effect": "Deny"}, False),
        ({"Principal": "*", "Condition": {"StringEquals": {"aws:PrincipalOrgID": "o-1"}}}, False),
    ],
)
def test_which_policies_allow_everyone(statement, public):
    assert allows_everyone(policy(**statement)) is public

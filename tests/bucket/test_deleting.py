"""A stack deletes only the bucket that it made, and the objects that its install wrote."""

import sys

import pytest

from fissile.base.errors import UserError
from fissile.services.archives.blobs.factory import blobs_at
from fissile.services.archives.store import ArchiveStore
from fissile.settings.storage import ArchivePlace
from fissile_pulumi.bucket.provider import BucketProvider
from fissile_pulumi.bucket.uploads import written_by
from tests.archives.helpers import upload
from tests.bucket.conftest import on_both
from tests.bucket.test_s3 import bucket, exists


@pytest.fixture(autouse=True)
def tracebacks(monkeypatch):
    monkeypatch.setattr(sys, "tracebacklimit", 1000, raising=False)


@on_both
def test_an_install_takes_its_own_objects_with_it_and_no_others(aws, s3, name, tmp_path):
    def archives(install, prefix="archives"):
        return ArchiveStore(
            blobs_at(ArchivePlace(bucket=name, prefix=prefix, endpoint=aws.endpoint, folder=str(tmp_path))), install
        )

    def keys():
        return {entry["Key"] for entry in s3.list_objects_v2(Bucket=name).get("Contents", [])}

    provider, ours = BucketProvider(), archives("us")
    state = provider.create({"name": name, "endpoint": aws.endpoint}).outs
    for content in (b"theirs", b"shared"):
        upload(archives("them"), "a", content)
    for key in ("notes.txt", "archives/by-hand"):
        s3.put_object(Bucket=name, Key=key, Body=b"mine")
    others = keys()
    ours.mark_unused(upload(ours, "a", b"shared"))
    ours.mark_unused(upload(ours, "a", b"ours"))
    ours.claim(upload(ours, None, b"by Fission's CLI"), "a")
    upload(archives("us", "an.earlier/prefix"), "a", b"ours")

    bucket(name, endpoint=aws.endpoint).remove(lambda found: written_by("us", found))
    assert keys() == others
    with pytest.raises(UserError, match=r"still holds objects; .*deleteUserData"):
        provider.delete(name, state)
    provider.delete(name, state | {"force_destroy": True})
    assert not exists(s3, name)


def test_a_bucket_that_was_adopted_stays_when_adopt_is_turned_off(s3, name):
    s3.create_bucket(Bucket=name)
    provider = BucketProvider()
    state = provider.create({"name": name, "adopt": True}).outs
    provider.delete(name, provider.update(name, state, {"name": name, "force_destroy": True}).outs)
    assert exists(s3, name)


def test_an_earlier_state_forces_nothing_and_is_checked_by_the_next_update(s3, name):
    provider, props = BucketProvider(), {"name": name, "force_destroy": True}
    earlier = {key: value for key, value in provider.create(props).outs.items() if key != "made"}
    s3.put_object(Bucket=name, Key="notes.txt")
    with pytest.raises(UserError, match="still holds objects"):
        provider.delete(name, earlier)

    assert provider.diff(name, earlier, props).changes
    state = provider.update(name, earlier, props).outs
    assert not provider.diff(name, state, props).changes
    provider.delete(name, state)
    assert not exists(s3, name)

"""The contract of Blobs, and what can go wrong with S3 alone."""

import os
from contextlib import closing
from types import SimpleNamespace

import pytest
from botocore.exceptions import ConnectionClosedError
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends

from fissile.services.archives.blobs.base import BlobsError
from fissile.services.archives.blobs.s3 import PART_BYTES
from tests.archives.helpers import content_of, put
from tests.bucket.conftest import on_both


def keys(blobs, prefix=""):
    return [blob.key for blob in blobs.list(prefix)]


def test_a_blob_comes_back_as_it_went_in_until_it_is_deleted(blobs):
    assert (blobs.open("a/one"), blobs.stat("a/one"), blobs.list()) == (None, None, [])
    put(blobs, "a/one", content := os.urandom(100_000))
    assert (content_of(blobs, "a/one"), blobs.stat("a/one").size) == (content, len(content))
    assert (blobs.open("a/on"), blobs.stat("a/on")) == (None, None)
    for _ in range(2):
        blobs.delete("a/one")
    assert (blobs.open("a/one"), blobs.stat("a/one"), blobs.list()) == (None, None, [])


def test_a_listing_is_by_prefix_and_shows_no_draft(blobs):
    for key in ("b/2", "a/1.x", "ab/1", "a/1"):
        blobs.write(key, b"")
    put(blobs, "b/3", b"")
    (blobs.staging / "draft").write_bytes(b"half")
    assert keys(blobs) == ["a/1", "a/1.x", "ab/1", "b/2", "b/3"]
    assert (keys(blobs, "a/"), keys(blobs, "a/1."), keys(blobs, "c/")) == (["a/1", "a/1.x"], ["a/1.x"], [])


def test_the_first_writer_wins_unless_the_next_replaces(blobs):
    for content in (b"first", b"second"):
        blobs.write("a/note", content, replace=False)
    assert content_of(blobs, "a/note") == b"first"
    blobs.write("a/note", b"third")
    assert content_of(blobs, "a/note") == b"third"


def test_a_folder_that_cannot_be_read_is_an_error_and_not_empty(folder_blobs, tmp_path):
    (tmp_path / "archives").symlink_to(tmp_path / "archives")
    with pytest.raises(BlobsError, match="cannot use its disk"):
        folder_blobs.list()


def fail(blobs, operation, when=lambda request: True):
    """Those requests never reach S3, however often they are tried."""

    def sabotage(request, **_):
        if when(request):
            raise ConnectionClosedError(endpoint_url="s3")

    blobs.client.meta.events.register(f"request-created.s3.{operation}", sabotage)


def test_a_conditional_write_that_meets_another_request_is_made_again(s3_blobs):
    conflicts = [(SimpleNamespace(status_code=409), {"ResponseMetadata": {"HTTPStatusCode": 409}})]
    s3_blobs.client.meta.events.register("before-call.s3.PutObject", lambda **_: conflicts.pop() if conflicts else None)
    s3_blobs.write("a/note", b"mine", replace=False)
    assert (conflicts, content_of(s3_blobs, "a/note")) == ([], b"mine")


def test_a_listing_goes_past_a_page_and_fails_whole(s3_blobs, bucket):
    backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
    names = [f"a/{number:04}" for number in range(1010)]
    for key in ("other/a/1", "oursevers/a/1", *(f"ours/{name}" for name in names)):
        backend.put_object(bucket, key, b"")
    assert keys(s3_blobs) == names
    fail(s3_blobs, "ListObjectsV2", lambda request: "continuation-token" in request.url)
    with pytest.raises(BlobsError, match=f"cannot list the bucket {bucket}"):
        s3_blobs.list()


@on_both
def test_a_large_file_goes_in_parts(s3_blobs, s3, bucket):
    put(s3_blobs, "a/large", content := os.urandom(PART_BYTES + 1000))
    assert s3.head_object(Bucket=bucket, Key="ours/a/large")["ETag"].endswith('-2"')
    assert content_of(s3_blobs, "a/large") == content


@pytest.mark.parametrize("operation", ["UploadPart", "CompleteMultipartUpload"])
@on_both
def test_an_upload_that_fails_midway_leaves_nothing(s3_blobs, s3, bucket, operation):
    fail(s3_blobs, operation, lambda request: "partNumber=1" not in request.url)
    with pytest.raises(BlobsError, match="cannot write to the bucket"):
        put(s3_blobs, "a/large", bytes(PART_BYTES + 1000))
    assert s3_blobs.list() == []
    assert "Uploads" not in s3.list_multipart_uploads(Bucket=bucket)


@on_both
def test_a_download_that_breaks_off_is_an_error_and_not_an_end(s3_blobs):
    put(s3_blobs, "a/one", bytes(300_000))
    bodies = []
    s3_blobs.client.meta.events.register("after-call.s3.GetObject", lambda parsed, **_: bodies.append(parsed["Body"]))
    with closing(s3_blobs.open("a/one")[1]) as reader:
        assert reader.read(1000)
        bodies[0].close()
        with pytest.raises(BlobsError, match="cannot read from"):
            while reader.read(1000):
                pass


@on_both
def test_a_missing_bucket_is_not_a_missing_blob(s3_blobs, s3, bucket):
    s3.delete_bucket(Bucket=bucket)
    for verb in (s3_blobs.open, s3_blobs.stat, s3_blobs.list):
        with pytest.raises(BlobsError, match="NoSuchBucket"):
            verb("a/one")

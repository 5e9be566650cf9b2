import secrets

import pytest

from fissile.services.archives.blobs.folder import FolderBlobs
from fissile.services.archives.blobs.s3 import S3Blobs
from fissile.settings.storage import ArchivePlace
from tests.bucket.conftest import SEAWEEDFS, aws, moto, s3, seaweedfs, use  # noqa: F401


@pytest.fixture
def bucket(s3):  # noqa: F811
    s3.create_bucket(Bucket=(name := f"archives-{secrets.token_hex(4)}"))
    return name


@pytest.fixture
def s3_blobs(aws, bucket, tmp_path):  # noqa: F811
    return S3Blobs(ArchivePlace(bucket=bucket, prefix="ours", endpoint=aws.endpoint), tmp_path / "staging")


@pytest.fixture
def seaweedfs_blobs(seaweedfs, monkeypatch, tmp_path):  # noqa: F811
    use(seaweedfs, monkeypatch).client("s3").create_bucket(Bucket=(name := f"archives-{secrets.token_hex(4)}"))
    return S3Blobs(ArchivePlace(bucket=name, prefix="ours", endpoint=seaweedfs.endpoint), tmp_path / "staging")


@pytest.fixture
def folder_blobs(tmp_path):
    return FolderBlobs(tmp_path / "archives")


@pytest.fixture(params=["folder", "s3", SEAWEEDFS])
def blobs(request):
    return request.getfixturevalue(f"{request.param}_blobs")

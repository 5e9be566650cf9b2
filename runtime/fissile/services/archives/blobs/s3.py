"""Blobs as objects in a bucket, with no more permissions than `fissile_pulumi.bucket`'s policy gives."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.response import StreamingBody

from fissile.base.errors import with_full_stop
from fissile.base.retries import backoff, retry
from fissile.http import proxies
from fissile.services.archives.blobs.base import Blob, BlobsError, Reader
from fissile.settings.storage import ArchivePlace

CONFLICT_TRIES = 5
PART_BYTES = 16 * 1024**2
# Parts are read from the file as they are sent, and an upload that fails is aborted.
_TRANSFER = TransferConfig(
    multipart_threshold=PART_BYTES,
    multipart_chunksize=PART_BYTES,
    max_concurrency=4,
    preferred_transfer_client="classic",
)


class S3Blobs:
    def __init__(self, place: ArchivePlace, staging: Path) -> None:
        self.staging = staging
        self._bucket = place.bucket
        self._folder = f"{place.prefix.rstrip('/')}/" if place.prefix else ""
        config = Config(
            connect_timeout=5,
            read_timeout=60,
            retries={"mode": "standard", "total_max_attempts": 3},
            max_pool_connections=64,
            proxies=proxies.for_boto3(place.endpoint),
            s3={"addressing_style": "path" if place.endpoint else "auto"},
            # Many servers other than AWS refuse its newer checksums.
            request_checksum_calculation="when_required" if place.endpoint else "when_supported",
            response_checksum_validation="when_required" if place.endpoint else "when_supported",
        )
        with _errors(self._bucket, "reach"):
            self.client = boto3.Session().client(
                "s3", region_name=place.region, endpoint_url=place.endpoint, config=config
            )

    def put(self, key: str, file: Path) -> None:
        with _errors(self._bucket, "write to"):
            self.client.upload_file(str(file), self._bucket, self._folder + key, Config=_TRANSFER)

    def write(self, key: str, content: bytes, *, replace: bool = True) -> None:
        put = partial(self.client.put_object, Bucket=self._bucket, Key=self._folder + key, Body=content)
        with _errors(self._bucket, "write to"):
            try:
                retry(put if replace else partial(put, IfNoneMatch="*"), _conflict_delay)
            except ClientError as error:
                if replace or _status(error) != 412:
                    raise

    def open(self, key: str) -> tuple[int, Reader] | None:
        with _errors(self._bucket, "read from"):
            try:
                found = self.client.get_object(Bucket=self._bucket, Key=self._folder + key)
            except ClientError as error:
                # To a caller who may list only a prefix, S3 can say that a missing key is forbidden.
                if _status(error) in (403, 404) and self.stat(key) is None:
                    return None
                raise
        return found["ContentLength"], _Download(self._bucket, found["Body"])

    def stat(self, key: str) -> Blob | None:
        """By a listing, which unlike HEAD tells a missing key from a missing bucket or permission."""
        return next((blob for blob in self.list(key) if blob.key == key), None)

    def list(self, prefix: str = "") -> list[Blob]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=self._folder + prefix)
        with _errors(self._bucket, "list"):
            return [
                Blob(entry["Key"].removeprefix(self._folder), entry["Size"], entry["LastModified"].timestamp())
                for page in pages
                for entry in page.get("Contents", [])
            ]

    def delete(self, key: str) -> None:
        with _errors(self._bucket, "delete from"):
            self.client.delete_object(Bucket=self._bucket, Key=self._folder + key)


class _Download:
    def __init__(self, bucket: str, body: StreamingBody) -> None:
        self._bucket, self._body = bucket, body

    def read(self, size: int, /) -> bytes:
        with _errors(self._bucket, "read from"):
            return self._body.read(size)

    def close(self) -> None:
        self._body.close()


@contextmanager
def _errors(bucket: str, doing: str) -> Iterator[None]:
    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise BlobsError(
            f"The storage service cannot {doing} the bucket {bucket}: {with_full_stop(str(error))} "
            "Try again, or check the bucket and the service's credentials."
        ) from error


def _conflict_delay(error: Exception, failures: int) -> float | None:
    """409 tells of another request in progress, which may yet fail or be a delete."""
    is_conflict = isinstance(error, ClientError) and _status(error) == 409
    return backoff(failures, first=0.05) if is_conflict and failures < CONFLICT_TRIES else None


def _status(error: ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)

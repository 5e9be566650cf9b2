"""Makes a bucket match its spec, through boto3.

- An adopted bucket is only looked at.
- A bucket that exists is never taken over unasked, and one that cannot be made safe is not left behind.
- A public bucket is refused.
- Lifecycle rules other than ours stay as they are.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from fissile.base.errors import UserError
from fissile.http import proxies
from fissile_pulumi.bucket import privacy
from fissile_pulumi.bucket.spec import Spec

RULE_ID = "fissile-abort-stale-uploads"
FIRST_REGION = "us-east-1"
_PRIVATE = dict.fromkeys(("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets"), True)
_UNSUPPORTED = ("NotImplemented", "MalformedXML", "MethodNotAllowed")
_TIMEOUTS = Config(connect_timeout=10, read_timeout=30, retries={"mode": "standard", "total_max_attempts": 3})


class S3Bucket:
    def __init__(self, spec: Spec) -> None:
        spec.check()
        self.spec = spec
        with self._doing("reach"):
            self._client = _connect(spec)

    def create(self) -> str:
        """Returns the bucket's region, as `update` does."""
        if not self.spec.adopt and self.locate():
            raise UserError(
                f"the bucket {self.spec.name} exists already; set adopt to use it as it is, or choose another name"
            )
        return self.update()

    def update(self) -> str:
        region = self.locate()
        if region is None:
            return self._make()
        if self.spec.region not in (None, region) and not self.spec.endpoint:
            raise UserError(f"the bucket {self.spec.name} is in {region}, and cannot move; set its region to that")
        if not self.spec.adopt:
            self._configure()
        self._refuse_if_public()
        return region

    def locate(self) -> str | None:
        """The bucket's region, or None if there is no such bucket."""
        with self._doing("look up"):
            found = self._read(self._client.head_bucket, "404", "NoSuchBucket")
        return str(found.get("BucketRegion") or self._client.meta.region_name) if found else None

    def drift(self) -> list[str]:
        """The settings that differ from the spec."""
        is_closed = not self._openings()
        if self.spec.adopt:
            return [] if is_closed else ["privacy"]
        with self._doing("read the settings of"):
            is_private = is_closed and self._is_blocked()
            matching = {"privacy": is_private, "encryption": self._is_encrypted(), "lifecycle": self._expires()}
        return [name for name, holds in matching.items() if not holds]

    def keys(self) -> set[str]:
        """Those under its prefix, without that."""
        if not self.locate():
            return set()
        pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self.spec.name, Prefix=self.spec.folder)
        with self._doing("list"):
            return {entry["Key"].removeprefix(self.spec.folder) for page in pages for entry in page.get("Contents", [])}

    def remove(self, choose: Callable[[set[str]], Collection[str]]) -> None:
        """Deletes every version of the keys that `choose` picks from all."""
        name = self.spec.name
        if not self.locate():
            return
        with self._doing("delete objects from"):
            versions = list(self._versions())
            chosen = choose({version["Key"] for version in versions})
            to_delete = [{"Key": one["Key"], "VersionId": one["VersionId"]} for one in versions if one["Key"] in chosen]
            to_delete.sort(key=lambda one: len(one["Key"]))  # an archive before the note that tells whose it is
            for start in range(0, len(to_delete), 1000):
                done = self._client.delete_objects(Bucket=name, Delete={"Objects": to_delete[start : start + 1000]})
                for failure in done.get("Errors", []):
                    raise UserError(f"cannot delete {failure['Key']} from the bucket {name}: {failure.get('Message')}")

    def delete(self) -> None:
        if self.spec.adopt or not self.locate():
            return
        with self._doing("delete"):
            if self.spec.force_destroy:
                self._empty()
            if self.spec.endpoint:
                # SeaweedFS either deletes a bucket with all that it holds, or counts its empty folders.
                if next(self._versions(), None):
                    raise self._not_empty()
                self._remove_folders("")
            try:
                self._client.delete_bucket(Bucket=self.spec.name)
            except ClientError as error:
                if _code(error) != "BucketNotEmpty":
                    raise
                raise self._not_empty() from None

    def _not_empty(self) -> UserError:
        return UserError(
            f"the bucket {self.spec.name} still holds objects; set force_destroy (in a stack's file, deleteUserData) "
            "to delete them, or retain (keepOnDestroy) to keep them, and run `pulumi up` before you destroy again. "
            "Or move them away yourself"
        )

    def _versions(self) -> Iterator[dict[str, Any]]:
        for page in self._client.get_paginator("list_object_versions").paginate(Bucket=self.spec.name):
            yield from (*page.get("Versions", []), *page.get("DeleteMarkers", []))

    def _remove_folders(self, within: str) -> None:
        listing = self._client.get_paginator("list_objects_v2")
        for page in listing.paginate(Bucket=self.spec.name, Prefix=within, Delimiter="/"):
            for folder in page.get("CommonPrefixes", []):
                self._remove_folders(folder["Prefix"])
                self._client.delete_object(Bucket=self.spec.name, Key=folder["Prefix"])

    def _make(self) -> str:
        if self.spec.adopt:
            raise UserError(f"there is no bucket {self.spec.name} to adopt; check its name, or turn adopt off")
        region = str(self._client.meta.region_name)
        place = {} if region == FIRST_REGION else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        with self._doing("create"):
            self._client.create_bucket(Bucket=self.spec.name, **place)
            self._client.get_waiter("bucket_exists").wait(Bucket=self.spec.name)
        try:
            self._configure()
            self._refuse_if_public()
        except UserError:
            with suppress(ClientError, BotoCoreError):
                self._client.delete_bucket(Bucket=self.spec.name)
            raise
        return region

    def _refuse_if_public(self) -> None:
        if openings := self._openings():
            raise UserError(
                f"the bucket {self.spec.name} is public, and would give away functions' code: {'; '.join(openings)}. "
                "Block its public access or remove that grant, or choose another bucket"
            )

    def _openings(self) -> list[str]:
        with self._doing("check the privacy of"):
            meta = self._client.meta
            config = meta.config.merge(Config(signature_version=UNSIGNED))
            anonymous = boto3.Session().client("s3", meta.region_name, endpoint_url=meta.endpoint_url, config=config)
            return list(privacy.openings(self._client, anonymous, self.spec.name, self.spec.folder))

    def _configure(self) -> None:
        name = self.spec.name
        with self._doing("block public access to"):
            if not self._is_blocked():
                self._client.put_public_access_block(Bucket=name, PublicAccessBlockConfiguration=_PRIVATE)
        with self._doing("encrypt", "for a server that cannot, turn encrypt off"):
            if not self._is_encrypted():
                rule = {"ApplyServerSideEncryptionByDefault": self._cipher, "BucketKeyEnabled": bool(self.spec.kms_key)}
                self._client.put_bucket_encryption(Bucket=name, ServerSideEncryptionConfiguration={"Rules": [rule]})
        with self._doing("expire stale uploads in", "for a server that cannot, set abort_uploads_after_days to 0"):
            if self._expires():
                return
            rules = [rule for rule in self._lifecycle() if rule.get("ID") != RULE_ID]
            if days := self.spec.abort_uploads_after_days:
                abort = {"AbortIncompleteMultipartUpload": {"DaysAfterInitiation": days}}
                rules.append({"ID": RULE_ID, "Status": "Enabled", "Filter": {"Prefix": ""}, **abort})
            if rules:
                self._client.put_bucket_lifecycle_configuration(Bucket=name, LifecycleConfiguration={"Rules": rules})
            else:
                self._client.delete_bucket_lifecycle(Bucket=name)

    @property
    def _cipher(self) -> dict[str, str]:
        key = self.spec.kms_key
        return {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": key} if key else {"SSEAlgorithm": "AES256"}

    def _is_blocked(self) -> bool:
        try:
            found = self._read(self._client.get_public_access_block, "NoSuchPublicAccessBlockConfiguration")
        except ClientError as error:
            # Most other S3 servers lack this switch.
            if self.spec.endpoint and _code(error) in _UNSUPPORTED:
                return True
            raise
        return bool(found.get("PublicAccessBlockConfiguration") == _PRIVATE)

    def _is_encrypted(self) -> bool:
        if not self.spec.encrypt:
            return True
        found = self._read(self._client.get_bucket_encryption, "ServerSideEncryptionConfigurationNotFoundError")
        rules = found.get("ServerSideEncryptionConfiguration", {}).get("Rules", [])
        return any(rule.get("ApplyServerSideEncryptionByDefault") == self._cipher for rule in rules)

    def _expires(self) -> bool:
        ours = [rule for rule in self._lifecycle() if rule.get("ID") == RULE_ID and rule["Status"] == "Enabled"]
        days = ours[0].get("AbortIncompleteMultipartUpload", {}).get("DaysAfterInitiation") if ours else 0
        return bool(days == self.spec.abort_uploads_after_days)

    def _lifecycle(self) -> list[dict[str, Any]]:
        found = self._read(
            self._client.get_bucket_lifecycle_configuration, "NoSuchLifecycleConfiguration", *_UNSUPPORTED
        )
        return list(found.get("Rules", []))

    def _empty(self) -> None:
        name = self.spec.name
        for page in self._client.get_paginator("list_multipart_uploads").paginate(Bucket=name):
            for upload in page.get("Uploads", []):
                self._client.abort_multipart_upload(Bucket=name, Key=upload["Key"], UploadId=upload["UploadId"])
        self.remove(lambda keys: keys)

    def _read(self, operation: Callable[..., dict[str, Any]], *absent: str) -> dict[str, Any]:
        """Empty for the error codes in `absent`."""
        try:
            return operation(Bucket=self.spec.name)
        except ClientError as error:
            if _code(error) in absent:
                return {}
            raise

    @contextmanager
    def _doing(self, verb: str, if_unsupported: str = "") -> Iterator[None]:
        try:
            yield
        except (ClientError, BotoCoreError) as error:
            fix = "check its endpoint, region, profile and role"
            if isinstance(error, NoCredentialsError):
                fix = "log in to AWS, or set the bucket's profile"
            elif _code(error) in ("403", "AccessDenied", "BucketAlreadyExists"):
                fix = "these credentials lack the permission, or another account has the name"
            elif _code(error) in (*_UNSUPPORTED, "InvalidArgument"):
                fix = if_unsupported or fix
            raise UserError(f"cannot {verb} the bucket {self.spec.name} ({error}); {fix}") from None


def _connect(spec: Spec) -> Any:
    session = boto3.Session(profile_name=spec.profile, region_name=spec.region)
    # Other servers mostly ignore the region, but a request is signed for one.
    region = session.region_name or (FIRST_REGION if spec.endpoint else None)
    if region is None:
        raise UserError(f"the bucket {spec.name} has no region; set its region, or AWS_DEFAULT_REGION")
    config = _TIMEOUTS.merge(Config(proxies=proxies.for_boto3(spec.endpoint)))
    if spec.role_arn:
        tokens = session.client("sts", region_name=region, endpoint_url=spec.endpoint, config=config)
        keys = tokens.assume_role(RoleArn=spec.role_arn, RoleSessionName="fissile-pulumi")["Credentials"]
        session = boto3.Session(keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"])
    style = Config(s3={"addressing_style": "path" if spec.endpoint else "auto"})
    return session.client("s3", region_name=region, endpoint_url=spec.endpoint, config=config.merge(style))


def _code(error: Exception) -> str:
    return error.response.get("Error", {}).get("Code", "") if isinstance(error, ClientError) else ""

"""Where code archives are kept: a volume, or an S3 bucket."""

from typing import Annotated, Literal

import pulumi
from msgspec import Meta
from pulumi import Input

from fissile.base.errors import UserError
from fissile.model.schema.fields import Json
from fissile.settings.storage import ArchivePlace
from fissile_pulumi.bucket import Bucket, BucketArgs
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests import secrets, workloads
from fissile_pulumi.objects import Component
from fissile_pulumi.settings.parse import SettingsError, checked
from fissile_pulumi.settings.values import Conflicts, ObjectName, Quantity, Secret, Section, Text, deferred

CLAIM = "fission-storage-pvc"
CREDENTIALS = "fissile-s3"
CREDENTIAL_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


class Volume(Section, frozen=True, kw_only=True):
    size: Quantity = "8Gi"  # the claim's size
    storage_class: str | None = None  # its StorageClass. If unset, the cluster's default
    access_mode: Literal["ReadWriteOnce", "ReadWriteMany"] = "ReadWriteOnce"  # several pods need ReadWriteMany
    existing_claim: ObjectName | None = None  # use this claim, and create none


class S3(Section, frozen=True, kw_only=True):
    bucket: Text  # the bucket's name
    prefix: Text = "archives"  # the folder in the bucket
    region: Text | None = None  # its region. If unset, that of the AWS settings where Pulumi runs
    endpoint: Text | None = None  # the URL of an S3 server other than AWS
    adopt: bool = False  # use a private bucket that exists, which is never changed or deleted
    keep_on_destroy: bool = True  # false deletes this install's archives with the stack, and then the bucket
    encrypt: bool = True  # encrypt the bucket. Set false only for a server that cannot
    kms_key: Text | None = None  # the ARN of a KMS key, in place of S3's own keys
    # When an unfinished upload is dropped; 0 for never.
    abort_uploads_after_days: Annotated[int, Meta(ge=0, le=365)] = 1
    profile: Text | None = None  # the AWS profile with which Pulumi manages the bucket
    role_arn: Text | None = None  # a role that Pulumi assumes to manage it
    # The pods' own key. With no key and no `existingSecret`, they use their service account's workload identity.
    access_key_id: Text | None = None
    secret_access_key: Secret | None = None  # the secret of that access key
    existing_secret: ObjectName | None = None  # a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY

    def conflicts(self) -> Conflicts:
        if (self.access_key_id is None) != (self.secret_access_key is None):
            yield "accessKeyId", "and secretAccessKey go together; set both or neither"
        if self.existing_secret and self.access_key_id is not None:
            yield "existingSecret", "cannot be set beside accessKeyId; remove one"
        if self.kms_key is not None and not self.encrypt:
            yield "kmsKey", "needs encrypt to be true"


class ArchivesArgs(Section, frozen=True, kw_only=True):
    volume: Volume = Volume()
    s3: S3 | None = None  # a bucket in place of the volume

    def conflicts(self) -> Conflicts:
        if self.s3 and self.volume != Volume():
            yield "volume", "cannot be set beside s3; remove one"


class Archives(Component):
    """The volume or the bucket that holds code archives. Exactly one of `claim` and `bucket` is set."""

    args: ArchivesArgs  # its arguments, once checked
    claim: str | None = None  # the name of the PersistentVolumeClaim
    bucket: Bucket | None = None  # the bucket
    bucket_args: BucketArgs | None = None  # what the bucket was declared with
    place: ArchivePlace  # for `Executor` and `BuilderManager`, which resolve Packages' URLs
    variables: list[Json]  # EnvVars with the bucket's credentials, if they are not the service account's
    restart_on: dict[str, Input[str]]  # changes with those credentials, so that the pods restart

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: ArchivesArgs | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        self.args = args = checked(args or ArchivesArgs())
        super().__init__("Archives", name, opts, after=[foundation])
        self.variables, self.restart_on = [], {}
        self.place = ArchivePlace(bucket=deferred(args.s3.bucket) if args.s3 else "")
        install, volume, made = foundation.args, args.volume, None
        if args.s3:
            self.bucket_args = _bucket(args.s3, install.delete_user_data)
            try:
                self.bucket = Bucket(name, self.bucket_args, self.child(protect=install.protect))
            except UserError as error:
                raise SettingsError(f"archives.s3 is not valid: {error}") from None
            self._credentials(foundation, args.s3)
        else:
            self.claim = volume.existing_claim or CLAIM
            if not volume.existing_claim:
                made = workloads.claim(install.namespace, CLAIM, volume.size, volume.access_mode, volume.storage_class)
                self.add(made, protect=install.protect)
        place = {"bucket": self.bucket_args.spec} if self.bucket_args else {"claim": self.claim}
        foundation.check_data("archives", CLAIM, made=made, existing=volume.existing_claim, place=place)
        self.register_outputs({})

    def _credentials(self, foundation: Foundation, s3: S3) -> None:
        holder = s3.existing_secret
        if s3.access_key_id is not None and s3.secret_access_key is not None:
            values = dict(zip(CREDENTIAL_KEYS, (s3.access_key_id, s3.secret_access_key), strict=True))
            self.add(secrets.secret(foundation.args.namespace, holder := CREDENTIALS, values))
            self.restart_on = {"s3": foundation.fingerprint(values)}
        if holder:
            self.variables = [secrets.variable(key, holder, key) for key in CREDENTIAL_KEYS]


def _bucket(s3: S3, delete_user_data: bool) -> BucketArgs:
    return BucketArgs(
        name=s3.bucket,
        prefix=s3.prefix,
        region=s3.region,
        endpoint=s3.endpoint,
        profile=s3.profile,
        role_arn=s3.role_arn,
        encrypt=s3.encrypt,
        kms_key=s3.kms_key,
        abort_uploads_after_days=s3.abort_uploads_after_days,
        adopt=s3.adopt,
        retain=s3.keep_on_destroy,
        force_destroy=delete_user_data and not s3.keep_on_destroy,
    )

"""The `Bucket` component."""

from dataclasses import dataclass, fields
from typing import Any

import pulumi
from pulumi import Input, Output

from fissile.base.errors import UserError
from fissile_pulumi.bucket.provider import BucketResource
from fissile_pulumi.bucket.spec import Spec
from fissile_pulumi.settings.parse import SettingsError


@dataclass(frozen=True)
class BucketArgs:
    name: Input[str]  # the bucket's name. A new name replaces the bucket
    prefix: Input[str] = ""  # the folder that the policy opens
    region: Input[str] | None = None  # by default the profile's, or AWS_DEFAULT_REGION
    endpoint: Input[str] | None = None  # the URL of an S3 server other than AWS
    profile: Input[str] | None = None  # the AWS profile with which Pulumi manages the bucket
    role_arn: Input[str] | None = None  # a role that Pulumi assumes to manage it
    encrypt: bool = True  # off only for a server that cannot encrypt
    kms_key: Input[str] | None = None  # the ARN of a KMS key, in place of S3's own keys
    abort_uploads_after_days: int = 1  # when an unfinished multipart upload is dropped; 0 for never
    adopt: bool = False  # use a bucket that exists. It is never changed or deleted, and must not be public
    retain: bool = False  # keep the bucket when the stack is destroyed
    force_destroy: bool = False  # delete the bucket even though it holds objects. `adopt` and `retain` win over this

    @property
    def spec(self) -> dict[str, Any]:
        """The properties of a resource that reaches the bucket."""
        return {field.name: getattr(self, field.name) for field in fields(Spec)}


class Bucket(pulumi.ComponentResource):
    """A private, encrypted S3 bucket. Only `up`, `refresh` and `destroy` call S3; a plain preview does not."""

    name: Output[str]  # the bucket's name
    region: Output[str]  # the region that it is in
    endpoint: Output[str | None]  # the S3 server's URL, unless that is AWS
    arn: Output[str]  # the bucket's ARN
    policy: Output[str]  # the least IAM policy that the storage service needs, as JSON

    def __init__(self, name: str, args: BucketArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        given = args.spec
        # What is known now is checked now, even while some other argument is an unknown output.
        _checked({"name": "unknown", **{key: value for key, value in given.items() if isinstance(value, str | int)}})
        super().__init__("fissile:index:Bucket", name, None, opts)

        options = pulumi.ResourceOptions(parent=self, retain_on_delete=args.retain or args.adopt)
        resource = BucketResource(name, given, options)

        # Through the URN, users of the name wait for the bucket, yet a preview knows the name.
        self.name = Output.all(args.name, resource.urn).apply(lambda pair: str(pair[0]))
        self.region = resource.location if args.region is None else Output.from_input(args.region)
        self.endpoint = Output.from_input(args.endpoint)
        placed = Output.all(Output.all(**given).apply(_checked), self.region)
        self.arn = placed.apply(lambda pair: str(pair[0].arn(pair[1] or "")))
        self.policy = placed.apply(lambda pair: str(pair[0].policy(pair[1] or "")))
        self.register_outputs({key: getattr(self, key) for key in ("name", "region", "endpoint", "arn", "policy")})


def _checked(values: dict[str, Any]) -> Spec:
    spec = Spec.of(values)
    try:
        spec.check()
    except UserError as error:
        raise SettingsError(str(error)) from None
    return spec

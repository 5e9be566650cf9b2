"""A bucket's settings as plain values, with their rules and the IAM policy that follows from them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import msgspec

from fissile.base.errors import UserError
from fissile.model.schema.fields import Json
from fissile.settings.storage import ArchivePlace

_NAME = re.compile(r"(?!\d+\.\d+\.\d+\.\d+$)(?!.*\.\.)[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]")
# IAM would read *, ? and $ in a prefix as patterns.
_PREFIX = re.compile(r"([^/*?$\s]+(/[^/*?$\s]+)*/?)?")
_LONGEST_PREFIX = 512
_RULES = {
    "region": (re.compile(r"[a-zA-Z0-9_-]{1,64}"), "a region's name, such as eu-west-1"),
    "endpoint": (re.compile(r"https?://[^\s/@]+(/\S*)?"), "a URL with no credentials, such as https://s3.example.com"),
    "role_arn": (re.compile(r"arn:[\w-]+:iam::\d+:role/\S+"), "a role's ARN"),
    "kms_key": (re.compile(r"arn:[\w-]+:kms:[\w-]+:\d+:key/[\w-]+"), "a key's ARN, as a policy cannot name an alias"),
}
_PARTITIONS = {"cn-": "aws-cn", "us-gov-": "aws-us-gov", "eusc-": "aws-eusc"}


@dataclass(frozen=True)
class Spec:
    """`BucketArgs` documents the fields."""

    name: str
    prefix: str = ""
    region: str | None = None
    endpoint: str | None = None
    profile: str | None = None
    role_arn: str | None = None
    encrypt: bool = True
    kms_key: str | None = None
    abort_uploads_after_days: int = 1
    adopt: bool = False
    force_destroy: bool = False

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From a resource's properties, where a number is a float and None may be missing."""
        given = {field.name: values[field.name] for field in fields(cls) if values.get(field.name) is not None}
        given.update((key, int(value)) for key, value in list(given.items()) if isinstance(value, float))
        return cls(**given)

    def check(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise _invalid("name", self.name, "3 to 63 lower-case letters, digits, hyphens and single dots")
        if len(self.prefix) > _LONGEST_PREFIX or not _PREFIX.fullmatch(self.prefix):
            raise _invalid("prefix", self.prefix, f"a relative folder of up to {_LONGEST_PREFIX} plain characters")
        for field, (pattern, wanted) in _RULES.items():
            if (value := getattr(self, field)) is not None and not pattern.fullmatch(value):
                raise _invalid(field, re.sub(r"//.*@", "//...@", value), wanted)
        if not 0 <= self.abort_uploads_after_days <= 365:
            raise _invalid("abort_uploads_after_days", self.abort_uploads_after_days, "1 to 365, or 0 for never")
        if self.kms_key and not self.encrypt:
            raise UserError("the bucket has a kms_key but encrypt is off; drop one of the two")

    @property
    def folder(self) -> str:
        """What every key starts with."""
        return f"{self.prefix.rstrip('/')}/" if self.prefix else ""

    def arn(self, region: str) -> str:
        partition = next((name for start, name in _PARTITIONS.items() if region.startswith(start)), "aws")
        return f"arn:{partition}:s3:::{self.name}"

    def policy(self, region: str) -> str:
        """The least that lets a client store, list, read and delete archives."""
        arn = self.arn(region)
        within = {"Condition": {"StringLike": {"s3:prefix": f"{self.folder}*"}}} if self.folder else {}
        on_objects = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
        statements = [
            {"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": arn, **within},
            {"Effect": "Allow", "Action": on_objects, "Resource": f"{arn}/{self.folder}*"},
        ]
        if self.kms_key:
            statements.append(
                {"Effect": "Allow", "Action": ["kms:GenerateDataKey", "kms:Decrypt"], "Resource": self.kms_key}
            )
        return json.dumps({"Version": "2012-10-17", "Statement": statements}, indent=2)


@dataclass(frozen=True)
class Place:
    """Where a storage service keeps its archives: a claim, or a folder in a bucket."""

    claim: str = ""  # with its namespace
    bucket: str = ""
    folder: str = ""
    endpoint: str = ""

    @classmethod
    def of_bucket(cls, spec: Spec) -> "Place":
        return cls(bucket=spec.name, folder=spec.folder, endpoint=(spec.endpoint or "").rstrip("/"))

    def __str__(self) -> str:
        at = f" at {self.endpoint}" if self.endpoint else ""
        return f"the claim {self.claim}" if self.claim else f"s3://{self.bucket}/{self.folder}{at}"


def place_of(deployment: Json) -> Place | None:
    """None for a service that is not Fissile's."""
    pod = deployment["spec"]["template"]["spec"]
    variables = {entry["name"]: entry.get("value") for entry in pod["containers"][0].get("env", [])}
    if not (text := variables.get(ArchivePlace.variable)):
        return None
    if (place := msgspec.json.decode(text, type=ArchivePlace)).bucket:
        return Place.of_bucket(Spec(place.bucket, place.prefix, endpoint=place.endpoint))
    claims = (volume["persistentVolumeClaim"] for volume in pod["volumes"] if "persistentVolumeClaim" in volume)
    return next((Place(claim=f"{deployment['metadata']['namespace']}/{one['claimName']}") for one in claims), None)


def _invalid(field: str, value: object, wanted: str) -> UserError:
    return UserError(f"the bucket's {field} must be {wanted}, not {str(value)[:100]!r}")

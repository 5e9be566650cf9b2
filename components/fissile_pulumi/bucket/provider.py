"""The bucket as a dynamic Pulumi resource.

A stack's state names this module and its provider class, so neither can be renamed.
"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pulumi
from pulumi import dynamic

from fissile_pulumi.bucket.spec import Spec

if TYPE_CHECKING:
    from fissile_pulumi.bucket.s3 import S3Bucket

Properties = dict[str, Any]


class BucketProvider(dynamic.ResourceProvider):
    serialize_as_secret_always = False

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult(props["name"], _state(props, _open(props).create(), []))

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        old, new = asdict(Spec.of(_olds)), asdict(Spec.of(_news))
        # Under its old name, at another endpoint or region, it may well be the same bucket. A replacement
        # would then delete what it had just adopted.
        replaces = ["name"] if old["name"] != new["name"] else []
        return dynamic.DiffResult(changes=old != new or bool(_olds.get("drift")), replaces=replaces)

    def update(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_state(_news, _open(_news).update(), []))

    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        bucket = _open(props)
        region = bucket.locate()
        return dynamic.ReadResult(id_, _state(props, region, bucket.drift())) if region else dynamic.ReadResult("", {})

    def delete(self, _id: str, _props: Properties) -> None:
        _open(_props).delete()


class BucketResource(dynamic.Resource, module="fissile", name="Bucket"):
    location: pulumi.Output[str]

    def __init__(self, name: str, props: Properties, opts: pulumi.ResourceOptions) -> None:
        super().__init__(BucketProvider(), name, {**props, "location": None}, opts)


def _open(props: Properties) -> "S3Bucket":
    # A program that only declares a bucket need not load boto3.
    from fissile_pulumi.bucket.s3 import S3Bucket

    return S3Bucket(Spec.of(props))


def _state(props: Properties, region: str, drift: list[str]) -> Properties:
    return {**props, "location": region, "drift": drift}

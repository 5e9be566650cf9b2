"""The bucket as a dynamic Pulumi resource.

A stack's state names this module and its provider class, so neither can be renamed. The state's `made` tells
whether this stack created the bucket. Only then does it delete it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pulumi
from pulumi import dynamic

from fissile_pulumi.bucket.spec import Spec
from fissile_pulumi.providers import without_traceback

if TYPE_CHECKING:
    from fissile_pulumi.bucket.s3 import S3Bucket

Properties = dict[str, Any]


class BucketProvider(dynamic.ResourceProvider):
    serialize_as_secret_always = False

    def create(self, props: Properties) -> dynamic.CreateResult:
        with opened(props) as bucket:
            return dynamic.CreateResult(
                props["name"], _state(props, bucket.create(), []) | {"made": not bucket.spec.adopt}
            )

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        old, new = asdict(Spec.of(_olds)), asdict(Spec.of(_news))
        # Under its old name, at another endpoint or region, it may well be the same bucket. A replacement
        # would then delete what it had just adopted.
        replaces = ["name"] if old["name"] != new["name"] else []
        changes = old != new or bool(_olds.get("drift")) or "made" not in _olds
        return dynamic.DiffResult(changes=changes, replaces=replaces)

    def update(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.UpdateResult:
        with opened(_news) as bucket:
            still_ours = _olds.get("made", not _olds.get("adopt")) and _olds.get("endpoint") == _news.get("endpoint")
            made = still_ours or not bucket.locate()
            return dynamic.UpdateResult(_state(_news, bucket.update(), []) | {"made": made})

    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        with opened(props) as bucket:
            if region := bucket.locate():
                return dynamic.ReadResult(id_, _state(props, region, bucket.drift()))
        return dynamic.ReadResult("", {})

    def delete(self, _id: str, _props: Properties) -> None:
        # A state without `made` has `force_destroy` even where nobody asked to delete others' objects.
        props = _props if "made" in _props else _props | {"force_destroy": False}
        if props.get("made", True):
            with opened(props) as bucket:
                bucket.delete()


class BucketResource(dynamic.Resource, module="fissile", name="Bucket"):
    location: pulumi.Output[str]

    def __init__(self, name: str, props: Properties, opts: pulumi.ResourceOptions) -> None:
        super().__init__(BucketProvider(), name, {**props, "location": None}, opts)


@contextmanager
def opened(props: Properties) -> Iterator["S3Bucket"]:
    # A program that only declares a bucket need not load boto3.
    from fissile_pulumi.bucket.s3 import S3Bucket

    with without_traceback():
        yield S3Bucket(Spec.of(props))


def _state(props: Properties, region: str, drift: list[str]) -> Properties:
    return {**props, "location": region, "drift": drift}

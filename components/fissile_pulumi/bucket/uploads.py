"""What one install wrote to a bucket, as a dynamic resource. Deleting it deletes those objects and no others.

A stack's state names this module and its provider class, so neither can be renamed.
"""

import re
from collections.abc import Collection
from dataclasses import replace

import pulumi
from pulumi import dynamic

from fissile.model.archives import SERVICE, UPLOADED_BY
from fissile.model.kinds import DEPLOYMENT
from fissile_pulumi.bucket.component import BucketArgs
from fissile_pulumi.bucket.provider import opened
from fissile_pulumi.bucket.spec import place_of
from fissile_pulumi.providers import Props, Step, connect

_LEFT_BY_A_CHECK = re.compile(r"(.*/)?_check/[0-9a-f]{32}")


class Uploads(dynamic.Resource, module="fissile", name="Uploads"):
    """`install` is the id in the notes beside its archives. They stay in a bucket that is adopted or retained."""

    def __init__(
        self,
        name: str,
        cluster: Props,
        namespace: str,
        bucket: BucketArgs,
        install: pulumi.Input[str],
        opts: pulumi.ResourceOptions,
    ) -> None:
        ours = {"namespace": namespace, "install": install, "keep": bucket.retain or bucket.adopt}
        props = {**cluster, **replace(bucket, force_destroy=False).spec, **ours}
        super().__init__(_Provider(), name, props, opts)


class _Provider(Step):
    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        """It is replaced when the bucket is."""
        replaces = ["name"] if olds["name"] != news["name"] else []
        return dynamic.DiffResult(changes=super().diff(_id, olds, news).changes, replaces=replaces)

    def delete(self, _id: str, props: Props) -> None:
        if not props["install"] or props["keep"]:
            return
        with connect(props) as api:
            service = api.find(DEPLOYMENT, props["namespace"], SERVICE)
        # A change of bucket that failed leaves this deletion pending, even once the change is undone.
        if service and (place := place_of(service)) and place.bucket == props["name"]:
            return
        with opened(props) as bucket:
            bucket.remove(lambda keys: written_by(props["install"], keys))


def written_by(install: str, keys: Collection[str]) -> set[str]:
    """Under any prefix. An archive that another install uploaded too is not among them."""
    notes = [key.rpartition(UPLOADED_BY) for key in keys if UPLOADED_BY in key]
    ours = {archive for archive, _, by in notes if by == install}
    alone = ours - {archive for archive, _, by in notes if by != install}

    def is_ours(key: str) -> bool:
        archive, _, note = key.rpartition(".")
        if key in alone or (archive in alone and note in ("owner", "doomed")):
            return True
        return (archive in ours and note.endswith(f"-{install}")) or bool(_LEFT_BY_A_CHECK.fullmatch(key))

    return set(filter(is_ours, keys))

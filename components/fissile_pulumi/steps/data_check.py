"""Refuses a change that would strand archives or delete a volume, on every preview and update.

The old side is read from the cluster and not from the state, so it also holds after an update that failed midway.
"""

from collections.abc import Iterator
from typing import Any

import pulumi
from pulumi import dynamic
from pulumi.runtime.rpc import UNKNOWN

from fissile.client.api import Api
from fissile.model import archives, kinds, names
from fissile.model.schema.fields import Json
from fissile_pulumi.bucket.provider import opened
from fissile_pulumi.bucket.spec import Place, Spec, place_of
from fissile_pulumi.providers import Props, Step, connect, is_known, is_ours, refuse
from fissile_pulumi.steps.user_data import list_objects, some_of

_HOW_TO_ALLOW = "set deleteUserData to true for one `pulumi up`"


class DataCheck(dynamic.Resource, module="fissile", name="DataCheck"):
    def __init__(self, name: str, props: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(_Provider(), name, props, opts)


class _Provider(Step):
    def verify(self, olds: Props, news: Props) -> None:
        if is_known(news):
            with connect(news) as api:
                refuse(list(errors(api, news)))


def errors(api: Api, props: Props) -> Iterator[str]:
    directory = api.find(kinds.CONFIG_MAP, *names.INSTALL_CONFIG_MAP)
    namespace = directory["data"]["namespace"] if directory else props["namespace"]
    if (place := props.get("place")) and not props["delete_user_data"]:
        yield from _stranded(api, namespace, props["namespace"], place)
    claim = api.find(kinds.CLAIM, namespace, props["claim"])
    if claim and (message := claim_error(claim, props)):
        yield message


def claim_error(claim: Json, props: Props) -> str | None:
    metadata, made = claim["metadata"], props.get("made")
    if not is_ours(claim) or "deletionTimestamp" in metadata:
        return None
    name, moves = metadata["name"], metadata["namespace"] != props["namespace"]
    if props.get("existing") == name and not moves:
        return (
            f"This stack made the claim {name}, and would delete it if existingClaim named it. Unset existingClaim. "
            "If the claim is left from a lost state, remove its label app.kubernetes.io/part-of."
        )
    if props["delete_user_data"]:
        return None
    if made and not moves:
        was = {"accessMode": claim["spec"]["accessModes"][0], "storageClass": _class_asked_for(claim)}
        now = {"accessMode": made["accessModes"][0], "storageClass": made.get("storageClassName")}
        if not (changed := [key for key in was if was[key] != now[key]]):
            return None
        cause = f"A new {changed[0]} would replace"
    else:
        cause = "This would delete"
    hint = f"Undo the change, or if they may go, {_HOW_TO_ALLOW}."
    return f"{cause} the claim {name}, which holds the {props['holds']}. {hint}"


def _class_asked_for(claim: Json) -> str | None:
    """None where the cluster filled its default in."""
    entries = claim["metadata"].get("managedFields", [])
    ours = (entry["fieldsV1"].get("f:spec", {}) for entry in entries if entry["manager"].startswith("pulumi"))
    return claim["spec"].get("storageClassName") if any("f:storageClassName" in spec for spec in ours) else None


def _stranded(api: Api, old_namespace: str, namespace: str, place: Props) -> Iterator[str]:
    bucket = place.get("bucket")
    if bucket and UNKNOWN in bucket.values():
        return  # it is checked again once it is known, before the service moves
    new = Place.of_bucket(Spec.of(bucket)) if bucket else Place(claim=f"{namespace}/{place['claim']}")
    deployment = api.find(kinds.DEPLOYMENT, old_namespace, archives.SERVICE)
    if not deployment or (old := place_of(deployment)) in (None, new):
        return
    if not (uses := list(_uses(api, old_namespace, old.bucket if old else ""))):
        return
    there: set[str] = set()  # only a pod could look into a claim
    if bucket:
        with opened(bucket) as s3:
            there = s3.keys()
    # A URL with the old bucket's name in it no longer names the archive, wherever that is.
    lacking = sorted({user for user, url in uses if str(archives.named_by(url, namespace, new.bucket)) not in there})
    if lacking:
        copy = "Copy them first, as with `aws s3 sync`, and adopt the bucket if it is new. Or run" if bucket else "Run"
        yield (
            f"Moving from {old} to {new} would strand the archives of {some_of(lacking)}. "
            f"{copy} `fissile archive export -A`, {_HOW_TO_ALLOW}, and run `fissile archive import -A`. "
            "See docs/operate/storage/move.md."
        )


def _uses(api: Api, install_namespace: str, bucket: str) -> Iterator[tuple[str, str]]:
    """Each object that names an archive, with the URL."""
    users: tuple[kinds.Kind[Any], ...] = (kinds.PACKAGE, kinds.REVISION)
    for kind in users:
        for raw in list_objects(api, kind, None):
            for url in archives.urls_in(raw):
                if archives.named_by(url, install_namespace, bucket):
                    yield f"{kind.name} {raw['metadata']['namespace']}/{raw['metadata']['name']}", url

"""Lets go of users' resources once no executor looks after them.

It does nothing until it is deleted. Whatever gives the executor its hold (its pods, or a namespace's
bindings) depends on it, and so has gone by then and cannot put a finalizer back.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import pulumi
from pulumi import dynamic

from fissile.client.api import Api, NotFound
from fissile.model import kinds, names
from fissile.model.errors import UserError
from fissile.model.resources.core import Generic
from fissile.model.resources.fields import Json
from fissile_pulumi.steps.cluster import Props, Step, connect

MADE_BY_EXECUTOR = "fissile.dev/owner-uid"  # a label of all that it makes for an Environment or a Function
GRACE_SECONDS = 5
WORKERS_SECONDS = 30
_REPLICA_SET = kinds.Kind("apps/v1", "ReplicaSet", "replicasets", Generic)


class Release(dynamic.Resource, module="fissile", name="Release"):
    """For one namespace, or for all if that is None. With `purge` the resources are deleted, and their workers.

    `witness` is the path and uid of an object that shows the cluster to be the right one.
    """

    def __init__(
        self,
        name: str,
        cluster: Props,
        *,
        namespace: str | None,
        purge: bool,
        witness: tuple[str, pulumi.Input[str]] | None,
        opts: pulumi.ResourceOptions,
    ) -> None:
        props = {**cluster, "namespace": namespace, "purge": purge, "witness": witness and list(witness)}
        super().__init__(_Provider(), name, props, opts)


class _Provider(Step):
    def delete(self, _id: str, props: Props) -> None:
        with connect(props) as api:
            if not props.get("witness") or _is_there(api, *props["witness"]):
                release(api, props.get("namespace"), purge=props["purge"])


def release(api: Api, namespace: str | None, *, purge: bool) -> None:
    emptied = set()
    # First, as nobody can add a finalizer to what is being deleted.
    for kind in kinds.CUSTOM_KINDS if purge else ():
        for holder in {raw["metadata"]["namespace"] for raw in _all(api, kind, namespace)}:
            api.request("DELETE", kind.path(holder))
            emptied.add(holder)
    for raw in _all(api, kinds.FUNCTION, namespace):
        if names.FINALIZER in raw["metadata"].get("finalizers", ()):
            with suppress(NotFound):
                api.update(kinds.FUNCTION, raw["metadata"]["namespace"], raw["metadata"]["name"], _drop_finalizer)
    _remove_workers(api, emptied)


def _remove_workers(api: Api, namespaces: Collection[str]) -> None:
    """Kubernetes would collect them only with owner references on, and only while it knows their owners' kinds."""
    made = {"labelSelector": MADE_BY_EXECUTOR}
    for namespace in namespaces:
        for kind in (kinds.AUTOSCALER, kinds.DEPLOYMENT, _REPLICA_SET, kinds.SERVICE, kinds.POD, kinds.SECRET):
            # No call can reach them now, and their own grace may be minutes.
            api.request("DELETE", kind.path(namespace), query=made | {"gracePeriodSeconds": str(GRACE_SECONDS)})
    deadline = time.monotonic() + WORKERS_SECONDS
    for namespace in namespaces:
        while api.request("GET", kinds.POD.path(namespace), query=made)["items"] and time.monotonic() < deadline:
            time.sleep(0.5)


def _is_there(api: Api, path: str, uid: str) -> bool:
    try:
        found = api.request("GET", path)["metadata"]
    except NotFound:
        return False
    if found["uid"] != uid:
        raise UserError(
            f"{found['name']} on {api.target.description} is not the one that this stack made, so its functions "
            "were left alone. Switch to the stack's cluster, or run `pulumi refresh` if that cluster is gone."
        )
    return True


def _all(api: Api, kind: kinds.Kind[Any], namespace: str | None) -> list[Json]:
    try:
        return api.list(kind, namespace)
    except NotFound:
        return []


def _drop_finalizer(raw: Json) -> None:
    raw["metadata"]["finalizers"] = [kept for kept in raw["metadata"].get("finalizers", ()) if kept != names.FINALIZER]

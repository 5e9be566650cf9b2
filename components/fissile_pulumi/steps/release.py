"""Cleans up users' resources, finalizers and workers once no executor looks after them.

It does nothing until it is deleted. Whatever gives the executor its hold (its pods, or a namespace's
bindings) depends on it, and so has gone by then and cannot put a finalizer back.
"""

from collections.abc import Collection
from contextlib import suppress
from functools import partial
from itertools import product

import pulumi
from pulumi import dynamic

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.kube.errors import NotFound
from fissile.model import kinds, names
from fissile.model.resources.core import Generic
from fissile.model.routes.gateway import HTTP_ROUTE
from fissile_pulumi.providers import CRDS, OWNER, Props, Step, connect, drop_finalizer, find, poll
from fissile_pulumi.steps.user_data import data_loss_error, functions, list_objects

GRACE_SECONDS = 5
WORKERS_SECONDS = 15
_REPLICA_SET = kinds.Kind("apps/v1", "ReplicaSet", "replicasets", Generic)
# Each comes before what it would make again.
WORKER_KINDS = (kinds.AUTOSCALER, kinds.DEPLOYMENT, _REPLICA_SET, kinds.SERVICE, kinds.POD, kinds.SECRET)
KEDA_KINDS = (kinds.SCALED_OBJECT, kinds.TRIGGER_AUTHENTICATION)


class Release(dynamic.Resource, module="fissile", name="Release"):
    """For one namespace, or for all if that is None. With `purge` the resources are deleted, and their workers.

    With `hand_back` they stay, and all else that the services made of them goes, so that Fission can start again.
    Unless `delete_user_data`, it refuses to purge any.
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
        hand_back: bool = False,
        delete_user_data: bool = False,
    ) -> None:
        props = {**cluster, "namespace": namespace, "purge": purge, "witness": witness and list(witness)}
        props |= {"hand_back": hand_back, "delete_user_data": delete_user_data}
        super().__init__(_Provider(), name, props, opts)


class _Provider(Step):
    def delete(self, _id: str, props: Props) -> None:
        with connect(props) as api:
            if props.get("witness") and not _is_there(api, *props["witness"]):
                return
            # A stack whose `up` never ended has no UserDataGuard.
            namespace, guards_data = props.get("namespace"), props["purge"] and not props.get("delete_user_data")
            if guards_data and (message := data_loss_error(functions(api, namespace), "deleteUserData")):
                raise UserError(message)
            release(api, namespace, purge=props["purge"])
            if props.get("hand_back"):
                hand_back(api)


def release(api: Api, namespace: str | None, *, purge: bool) -> None:
    # A worker can outlast its function, and its grace period would hold up the deletion of its namespace.
    emptied = _with_workers(api, namespace) if purge else set()
    # First, as nobody can add a finalizer to what is being deleted.
    for kind in kinds.CUSTOM_KINDS if purge else ():
        for holder in {raw["metadata"]["namespace"] for raw in list_objects(api, kind, namespace)}:
            api.request("DELETE", kind.path(holder))
            emptied.add(holder)
    drop = partial(drop_finalizer, names.FINALIZER)
    for kind in (kinds.FUNCTION, kinds.FUNCTION_VERSION):
        for raw in list_objects(api, kind, namespace):
            if names.FINALIZER in raw["metadata"].get("finalizers", ()):
                with suppress(NotFound):
                    api.update(kind, raw["metadata"]["namespace"], raw["metadata"]["name"], drop)
    _remove_workers(api, emptied)
    if namespace is None:
        for policy in list_objects(api, kinds.NETWORK_POLICY, None, names.OWNER_UID):  # made with allNamespaces
            api.delete(kinds.NETWORK_POLICY, policy["metadata"]["namespace"], policy["metadata"]["name"])


def hand_back(api: Api) -> None:
    namespaces = set()
    for kind in kinds.FISSION_KINDS:
        for raw in list_objects(api, kind, None):
            namespaces.add(namespace := raw["metadata"]["namespace"])
            # Fission would never correct a condition that it does not know.
            with suppress(NotFound):
                api.patch(kind, namespace, raw["metadata"]["name"], {"status": {"conditions": None}}, status=True)
        with suppress(NotFound):
            api.request("PATCH", f"{CRDS}/{kind.plural}.{kind.group}", {"metadata": {"annotations": {OWNER: None}}})
    for namespace, kind in product(namespaces, KEDA_KINDS):
        with suppress(NotFound):  # there is no KEDA
            api.request("DELETE", kind.path(namespace), query={"labelSelector": names.OWNER_UID})
    for exposing in (kinds.INGRESS, HTTP_ROUTE):
        for metadata in (raw["metadata"] for raw in list_objects(api, exposing, None)):
            # Fission goes on with one that has its trigger's name, and would make another beside the rest.
            if metadata.get("annotations", {}).get(names.ROUTED_FOR, metadata["name"]) != metadata["name"]:
                api.delete(exposing, metadata["namespace"], metadata["name"])
    _remove_workers(api, namespaces)


def _with_workers(api: Api, namespace: str | None) -> set[str]:
    return {pod["metadata"]["namespace"] for pod in list_objects(api, kinds.POD, namespace, names.OWNER_UID)}


def _remove_workers(api: Api, namespaces: Collection[str]) -> None:
    """Kubernetes would collect them only with owner references on, and only while it knows their owners' kinds."""
    made = {"labelSelector": names.OWNER_UID}
    for namespace in namespaces:
        for kind in WORKER_KINDS:
            # No call can reach them now, and their own grace may be minutes.
            api.request("DELETE", kind.path(namespace), query=made | {"gracePeriodSeconds": str(GRACE_SECONDS)})
    for _ in poll(WORKERS_SECONDS):
        namespaces = [one for one in namespaces if _with_workers(api, one)]
        if not namespaces:
            return
    for namespace in namespaces:
        # The kubelet keeps to the grace that a pod had when it began to stop, so only force is quicker.
        api.request("DELETE", kinds.POD.path(namespace), query=made | {"gracePeriodSeconds": "0"})


def _is_there(api: Api, path: str, uid: str) -> bool:
    if (live := find(api, path)) is None:
        return False
    if (found := live["metadata"])["uid"] != uid:
        raise UserError(
            f"{found['name']} on {api.target.description} is not the one that this stack made, so its functions were "
            "left alone.",
            "Switch to the stack's cluster, or run `pulumi refresh` if that cluster is gone.",
        )
    return True

"""Keeps `up` and `destroy` from deleting what the stack did not make, unless `deleteUserData` says that they may."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Any

import pulumi
from pulumi import dynamic

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.kube.errors import ApiError, NotFound
from fissile.model import kinds, names
from fissile.model.resources.core import Generic
from fissile.model.schema.fields import Json
from fissile_pulumi.manifests.meta import PART_OF
from fissile_pulumi.providers import Props, Step, connect

MOST_SHOWN = 5
# What Kubernetes and its usual add-ons make by themselves.
_RECORDS = ("Event", "Lease", "Endpoints", "EndpointSlice")
_IN_EVERY_NAMESPACE = {
    "ServiceAccount": ("default",),
    "ConfigMap": ("kube-root-ca.crt", "istio-ca-root-cert", "istio-ca-crl", "openshift-service-ca.crt"),
}
_MADE_AGAIN = (names.ROUTED_FOR, "cert-manager.io/certificate-name")  # annotations


class UserDataGuard(dynamic.Resource, module="fissile", name="UserDataGuard"):
    """Refuses its own deletion while users' objects would go too. It depends on all that it guards, and so goes first.

    `namespaces` would be deleted. With `crds` so would every function, but for those in `expendable` namespaces.
    `setting` is the key that allows it.
    """

    def __init__(
        self,
        name: str,
        cluster: Props,
        *,
        namespaces: Collection[str],
        crds: bool = False,
        expendable: Collection[str] = (),
        setting: str,
        opts: pulumi.ResourceOptions,
    ) -> None:
        props = {"namespaces": sorted(namespaces), "crds": crds, "expendable": sorted(expendable), "setting": setting}
        super().__init__(_Provider(), name, {**cluster, **props}, opts)


class _Provider(Step):
    def delete(self, _id: str, props: Props) -> None:
        if props["crds"] or props["namespaces"]:
            with connect(props) as api:
                found = [functions(api, None, but=props["expendable"])] if props["crds"] else []
                found += [others_objects(api, namespace) for namespace in props["namespaces"]]
                if message := data_loss_error(chain(*found), props["setting"]):
                    raise UserError(message)


def data_loss_error(objects: Iterable[str], setting: str) -> str | None:
    if held := some_of(objects):
        return (
            f"This would delete what the stack did not make: {held}. Move or delete those. Or, to lose them, "
            f"set {setting} to true, run `pulumi up` with no other change, and then try this again."
        )
    return None


def some_of(objects: Iterable[str]) -> str:
    first = list(dict.fromkeys(islice(objects, 2 * MOST_SHOWN + 1)))
    return ", ".join(first[:MOST_SHOWN]) + (" and more" if len(first) > MOST_SHOWN else "")


def functions(api: Api, namespace: str | None, but: Collection[str] = ()) -> Iterator[str]:
    """Names the users' resources of every kind, the Functions first."""
    for kind in dict.fromkeys([kinds.FUNCTION, *kinds.USER_KINDS]):
        for raw in list_objects(api, kind, namespace):
            if "deletionTimestamp" not in raw["metadata"] and raw["metadata"]["namespace"] not in but:
                yield _title(raw)


def others_objects(api: Api, namespace: str) -> Iterator[str]:
    """Names all that someone would miss if the namespace went."""
    for kind in _namespaced_kinds(api):
        if kind.name not in _RECORDS:
            yield from (_title(raw) for raw in list_objects(api, kind, namespace) if is_someones(raw))


def is_someones(raw: Json) -> bool:
    metadata = raw["metadata"]
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    return not (
        "deletionTimestamp" in metadata
        or metadata.get("ownerReferences")
        or labels.items() >= PART_OF.items()
        or names.OWNER_UID in labels
        or annotations.keys() & _MADE_AGAIN
        or metadata["name"] in _IN_EVERY_NAMESPACE.get(raw["kind"], ())
    )


def list_objects(api: Api, kind: kinds.Kind[Any], namespace: str | None, selector: str = "") -> list[Json]:
    """Empty if the cluster lacks the kind. `selector` is a label selector in Kubernetes' full syntax."""
    try:
        if selector:
            return api.request("GET", kind.path(namespace), query={"labelSelector": selector}).get("items") or []
        return api.list(kind, namespace)
    except NotFound:
        return []


def _namespaced_kinds(api: Api) -> Iterator[kinds.Kind[Generic]]:
    groups = (group["preferredVersion"]["groupVersion"] for group in api.request("GET", "/apis")["groups"])
    for version in ("v1", *groups):
        try:
            served = api.request("GET", f"/apis/{version}" if "/" in version else "/api/v1")["resources"]
        except ApiError as error:
            if error.status not in (404, 503):  # an add-on's API, such as that of metrics, may be down
                raise
            continue
        for entry in served:
            if entry["namespaced"] and {"list", "delete"} <= set(entry["verbs"]):
                yield kinds.Kind(version, entry["kind"], entry["name"], Generic)


def _title(raw: Json) -> str:
    return f"{raw['kind']} {raw['metadata']['namespace']}/{raw['metadata']['name']}"

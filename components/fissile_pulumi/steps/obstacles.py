"""Preflight checks for what would make `up` fail midway: an object that exists, or a claim that cannot bind."""

from collections.abc import Iterator, Sequence
from functools import cache

from fissile.base.units import parse_quantity
from fissile.client.api import Api
from fissile.model import kinds
from fissile.model.resources.core import Generic
from fissile.model.schema.fields import Json
from fissile_pulumi.providers import NAMESPACES, find, is_ours

_DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")


def existing_objects(api: Api, objects: Sequence[Json], *, first_run: bool) -> Iterator[str]:
    """The provider refuses to create an object that exists, and its own preview does not show that."""

    @cache
    def plurals(version: str) -> dict[str, str]:
        served = find(api, f"/apis/{version}" if "/" in version else "/api/v1") or {}
        return {entry["kind"]: entry["name"] for entry in served.get("resources", ()) if "/" not in entry["name"]}

    @cache
    def has_namespace(name: str) -> bool:
        return not name or find(api, f"{NAMESPACES}/{name}") is not None

    for one in objects:
        if has_namespace(one["namespace"]) and (plural := plurals(one["apiVersion"]).get(one["kind"])):
            kind = kinds.Kind(one["apiVersion"], one["kind"], plural, Generic)
            live = find(api, f"{kind.path(one['namespace'] or None)}/{one['name']}")
            if live and (first_run or not is_ours(live)):
                yield existence_error(one)


def existence_error(one: Json) -> str:
    title = "/".join(filter(None, [one["namespace"], one["name"]]))
    fix = "Delete it, or remove the setting that declares it."
    if one["kind"] == "Namespace":
        fix = "To use it, set the createNamespace of the install, tenant or part that names it to false."
    elif one["name"].endswith((".keda.sh", ".external.metrics.k8s.io")):
        fix = "If the cluster has KEDA, set keda.mode to existing."
    elif one["kind"] == "PersistentVolumeClaim":
        fix = "To use it, name it in existingClaim."
    return f"{one['kind']} {title} exists, and this stack did not make it. {fix}"


def unbindable_claims(api: Api, claims: Sequence[Json]) -> Iterator[str]:
    new = [one for one in claims if not api.find(kinds.CLAIM, one["metadata"]["namespace"], one["metadata"]["name"])]
    if new:
        classes = api.request("GET", "/apis/storage.k8s.io/v1/storageclasses")["items"]
        volumes = api.request("GET", "/api/v1/persistentvolumes")["items"]
        yield from filter(None, (claim_error(claim, classes, volumes) for claim in new))


def claim_error(claim: Json, classes: Sequence[Json], volumes: Sequence[Json]) -> str | None:
    spec, known = claim["spec"], sorted(one["metadata"]["name"] for one in classes)
    wanted = spec.get("storageClassName")
    marks = [one["metadata"].get("annotations", {}) for one in classes]
    has_default = any(each.get(key) == "true" for each in marks for key in _DEFAULT_CLASS)
    if (has_default if wanted is None else wanted in known) or any(_fits(volume, spec) for volume in volumes):
        return None
    name = claim["metadata"]["name"]
    setting = "logs.influxdb" if name == "influxdb" else "archives.volume"
    lack = "no default StorageClass" if wanted is None else f"no StorageClass {wanted!r}"
    fix = f"Set {setting}.storageClass to one of {', '.join(known)}" if known else "Install a storage driver"
    return f"The cluster has {lack}, so the claim {name} would get no volume. {fix}, or make a volume."


def _fits(volume: Json, claim: Json) -> bool:
    spec = volume["spec"]
    return (
        volume.get("status", {}).get("phase") == "Available"
        and spec.get("storageClassName", "") == claim.get("storageClassName", "")
        and set(claim["accessModes"]) <= set(spec["accessModes"])
        and parse_quantity(spec["capacity"]["storage"]) >= parse_quantity(claim["resources"]["requests"]["storage"])
    )

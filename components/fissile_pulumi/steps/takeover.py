"""Takes a cluster over from Fission: finds what is in the way, and removes its leftover workers.

Fission's workers belong to its resources and not to its chart, so they outlive `helm uninstall`. Its queue
connectors would go on taking messages, and they have the names that ours need.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import pulumi
from pulumi import dynamic

from fissile.client.api import Api
from fissile.kube.errors import NotFound
from fissile.model import kinds, names, unsupported
from fissile.model.schema.fields import Json
from fissile.model.validation import admission_violations, unsupported_fields
from fissile_pulumi.providers import Props, Step, connect
from fissile_pulumi.steps.release import GRACE_SECONDS, KEDA_KINDS, WORKER_KINDS
from fissile_pulumi.steps.user_data import list_objects

EVERY_NAMESPACE = "*"

_SERVICES = "chart,svc in (executor,router,buildermgr,storagesvc)"
_WORKERS = (
    "executorType in (poolmgr,newdeploy,container),functionUid",
    "executorType=poolmgr,environmentUid",
    "owner=buildermgr,envName",
)


class Takeover(dynamic.Resource, module="fissile", name="Takeover"):
    def __init__(self, name: str, cluster: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(_Provider(), name, dict(cluster), opts)


class _Provider(Step):
    def run(self, props: Props) -> None:
        with connect(props) as api:
            remove_leftovers(api)


def still_installed(api: Api) -> Iterator[str]:
    found = (raw["metadata"] for raw in list_objects(api, kinds.DEPLOYMENT, None, _SERVICES))
    for namespace in sorted({one["namespace"] for one in found if one["labels"]["chart"].startswith("fission-")}):
        yield (
            f"Fission is still installed in namespace {namespace}. Once nothing else is listed here, save its "
            "archives with `fissile archive export -A`, and run `helm uninstall`. See docs/migrate/fission.md."
        )


def would_stop(kind: kinds.Kind[Any], raw: Json, served: Collection[str]) -> str | None:
    """Why an object that Fission ran would lie idle here."""
    namespace, name = raw["metadata"]["namespace"], raw["metadata"]["name"]
    if namespace not in served and EVERY_NAMESPACE not in served:
        return f"Namespace {namespace} holds Fission's resources. Add it to servedNamespaces, or delete them."
    for violation in (*admission_violations(kind, raw), *unsupported_fields(kind, raw)):
        return f"Fissile would not act on {kind.name} {namespace}/{name}: {violation}. Correct or delete it."
    return None


def idle_workflows(api: Api) -> Iterator[str]:
    with suppress(NotFound):
        for raw in api.request("GET", "/apis/fission.io/v1/workflows").get("items") or ():
            where = f"{raw['metadata']['namespace']}/{raw['metadata']['name']}"
            yield f"Workflow {where} would not run. {unsupported.WORKFLOWS}. Then delete it."


def remove_leftovers(api: Api) -> None:
    """In every namespace, as Fission can be told to keep its pods apart from their functions."""
    for kind in WORKER_KINDS:
        for selector in _WORKERS if kind is not kinds.SECRET else ():
            for raw in list_objects(api, kind, None, f"{selector},!{names.OWNER_UID}"):
                _delete(api, kind, raw)
    for kind in (*KEDA_KINDS, kinds.DEPLOYMENT):
        for raw in list_objects(api, kind, None, f"!{names.OWNER_UID}"):
            if any(owner["kind"] == kinds.QUEUE_TRIGGER.name for owner in raw["metadata"].get("ownerReferences", ())):
                _delete(api, kind, raw)


def _delete(api: Api, kind: kinds.Kind[Any], raw: Json) -> None:
    path = kind.path(raw["metadata"]["namespace"], raw["metadata"]["name"])
    with suppress(NotFound):
        api.request("DELETE", path, query={"gracePeriodSeconds": str(GRACE_SECONDS)})

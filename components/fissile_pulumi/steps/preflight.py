"""The checks before changes. Pulumi calls `check` on every preview and update, so they run each time."""

import re
from collections.abc import Collection, Iterator
from itertools import islice

import pulumi
from pulumi import dynamic

from fissile.client.api import Api, NotFound
from fissile.model import kinds
from fissile.model.errors import UserError
from fissile.model.resources.fields import Json
from fissile.model.validation import schema_violations
from fissile_pulumi.steps.cluster import Props, Step, connect, is_known

OLDEST_KUBERNETES = (1, 32)
OWNER = "fissile.dev/install"  # annotation of each CRD: `project/stack`
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
MOST_PROBLEMS_SHOWN = 10


class Preflight(dynamic.Resource, module="fissile", name="Preflight"):
    def __init__(self, name: str, cluster: Props, owner: str, opts: pulumi.ResourceOptions) -> None:
        super().__init__(_Provider(), name, {**cluster, "owner": owner}, opts)


class _Provider(Step):
    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        try:
            if is_known(news):
                with connect(news) as api:
                    # A renamed stack still owns what it made. On a first run, nothing there is ours.
                    ours = {news["owner"], olds["owner"]} if olds.get("owner") else set()
                    found = list(islice(problems(api, ours), MOST_PROBLEMS_SHOWN))
                if found:
                    raise UserError("\n  ".join(["Nothing was changed, because:", *found]))
        except UserError as error:
            return dynamic.CheckResult(news, [dynamic.CheckFailure("", str(error))])
        return dynamic.CheckResult(news, [])


def problems(api: Api, ours: Collection[str]) -> Iterator[str]:
    if problem := version_problem(api.request("GET", "/version")):
        yield problem
    for kind in kinds.CUSTOM_KINDS:
        try:
            crd = api.request("GET", f"{CRDS}/{kind.plural}.{kind.group}")
        except NotFound:
            continue
        if problem := owner_problem(crd, ours):
            yield problem
            return
        for raw in api.list(kind, None):
            for violation in schema_violations(kind, raw)[:1]:
                where = f"{raw['metadata']['namespace']}/{raw['metadata']['name']}"
                yield f"The new schema would refuse {kind.name} {where}: {violation}. Correct or delete it."


def version_problem(version: Json) -> str | None:
    """Managed clusters report such things as `33+`."""
    found = tuple(int(re.sub(r"\D.*", "", str(version.get(part))) or 0) for part in ("major", "minor"))
    if found >= OLDEST_KUBERNETES:
        return None
    oldest = ".".join(map(str, OLDEST_KUBERNETES))
    return f"The cluster runs Kubernetes {version.get('gitVersion')}. Upgrade it to {oldest} or later."


def owner_problem(crd: Json, ours: Collection[str]) -> str | None:
    name, owner = crd["metadata"]["name"], crd["metadata"].get("annotations", {}).get(OWNER)
    if owner in ours:
        return None
    if owner:
        return (
            f"The CRD {name} belongs to another install of Fissile, the stack {owner}, and a cluster holds only one. "
            "Use that stack and its state, or destroy it first."
        )
    return (
        f"The CRD {name} exists and is not Fissile's, so Fission is or was installed here. "
        "Export its resources and remove it with its CRDs, or use another cluster."
    )

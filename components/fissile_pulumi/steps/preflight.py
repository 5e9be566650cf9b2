"""The preflight checks, which run on every preview and update.

Here are those for what would make `up` fail midway. `disruptions`, `exposure` and `takeover` have the others.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache

import pulumi
from pulumi import dynamic

from fissile.base.errors import UserError
from fissile.base.units import parse_quantity
from fissile.client.api import Api
from fissile.client.inspect.checks import OLDEST_KUBERNETES
from fissile.client.target import Target
from fissile.kube.errors import Forbidden
from fissile.model import kinds
from fissile.model.resources.core import Generic
from fissile.model.schema.fields import Json
from fissile.model.validation import schema_violations
from fissile_pulumi.objects import inventory_of
from fissile_pulumi.providers import CRDS, NAMESPACES, OWNER, Props, Step, connect, find, is_known, is_ours, refuse
from fissile_pulumi.settings.foundation import FoundationArgs
from fissile_pulumi.steps import disruptions, exposure, takeover

_DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
MOST_ERRORS_SHOWN = 10


class Preflight(dynamic.Resource, module="fissile", name="Preflight"):
    def __init__(
        self, name: str, cluster: Props, owner: str, install: FoundationArgs, opts: pulumi.ResourceOptions
    ) -> None:
        async def declared() -> Json:
            return await inventory_of(self).complete()

        # `verify` takes this out again, so that it is neither stored nor shown as a change.
        plan = {
            "declared": declared(),
            "namespace": install.namespace,
            "stop_serving": install.stop_serving,
            "may_widen_egress": install.network_policy.egress is not None or not install.network_policy.enabled,
            "exposure": install.exposure(),
            "is_preview": pulumi.runtime.is_dry_run(),
            "may_exist": pulumi.Config("kubernetes").get_bool("upsertExistingObjects"),
        }
        # Where Fission's CRDs are to be taken over, the namespaces that may hold its resources.
        served = [*install.served()] if install.from_fission else None
        super().__init__(_Provider(), name, {**cluster, "owner": owner, "served": served, "plan": plan}, opts)


class _Provider(Step):
    def verify(self, olds: Props, news: Props) -> None:
        plan = news.pop("plan")
        news["fates"] = plan["declared"]["served"]
        if is_known(news):
            with connect(news) as api:
                if not (news.get("kubeconfig") or news.get("context")):
                    news["followed"] = same_cluster(olds.get("followed"), api.target)
                # A renamed stack still owns what it made. On a first run, nothing there is ours.
                ours = {news["owner"], olds["owner"]} if olds.get("owner") else set()
                # Another install's objects would all be in the way, and are not the cause.
                found = list(errors(api, ours, news.get("served"))) or list(plan_errors(api, plan, olds))
            refuse(list(dict.fromkeys(found))[:MOST_ERRORS_SHOWN])


def same_cluster(before: Json | None, target: Target) -> Json:
    """For a stack that follows the current kube context. Gives what to remember of it.

    Colleagues have their own names for one cluster, and a kind cluster that is made again has a new port.
    """
    now = {"context": target.context, "server": target.transport.host_header + target.transport.prefix}
    if not before:
        return now
    if before["server"] == now["server"]:
        return before
    if before["context"] == now["context"]:
        return now
    raise UserError(
        f"Nothing was changed, as this stack is on kube context {before['context']} ({before['server']}), and the "
        f"current one is {target.context} ({now['server']}).",
        "Run `kubectl config use-context`, or name the one that you mean with `pulumi config set kubernetes:context "
        "NAME`.",
    )


def plan_errors(api: Api, plan: Json, olds: Props) -> Iterator[str]:
    """A preview with a read-only account leaves out what it may not read. The update then checks that."""
    declared = plan["declared"]
    checks = [
        disruptions.outgrown_defaults(api, declared["default_limits"]),
        unbindable_claims(api, declared["claims"]),
    ]
    if olds:
        before = disruptions.served_before(api, plan["namespace"], olds.get("fates"))
        checks.append(disruptions.dropped_namespaces(api, before, declared["served"], plan["stop_serving"]))
    if not plan["may_widen_egress"]:
        checks.append(disruptions.widened_egress(api, declared["served"]))
    if plan.get("exposure"):
        checks.append(exposure.errors(api, plan["exposure"]))
    if not plan.get("may_exist"):
        checks.append(existing_objects(api, declared["objects"], first_run=not olds))
    for check in checks:
        try:
            yield from check
        except Forbidden as error:
            if not plan["is_preview"]:
                yield f"The update could not be checked, as this account lacks a permission: {error}"


def errors(api: Api, ours: Collection[str], served: Collection[str] | None = None) -> Iterator[str]:
    if message := version_error(api.request("GET", "/version")):
        yield message
    for kind in kinds.CUSTOM_KINDS:
        may_take = served is not None and kind in kinds.FISSION_KINDS
        if not (crd := find(api, f"{CRDS}/{kind.plural}.{kind.group}")):
            if may_take and kind not in kinds.LATER_FISSION_KINDS:
                yield f"There is no CRD {kind.plural}.{kind.group} to take over. Install it, or unset fromFission."
            continue
        taking = may_take and OWNER not in crd["metadata"].get("annotations", {})
        if not taking and (message := owner_error(crd, ours)):
            yield message
            return
        for raw in api.list(kind, None):
            if violations := schema_violations(kind, raw):
                where = f"{raw['metadata']['namespace']}/{raw['metadata']['name']}"
                yield f"The new schema would refuse {kind.name} {where}: {violations[0]}. Correct or delete it."
            elif taking and (message := takeover.would_stop(kind, raw, served or ())):
                yield message
    if served is not None:
        yield from takeover.still_installed(api)
        yield from takeover.idle_workflows(api)


def version_error(version: Json) -> str | None:
    """Managed clusters report such things as `33+`."""
    found = tuple(int(re.sub(r"\D.*", "", str(version.get(part))) or 0) for part in ("major", "minor"))
    if found >= OLDEST_KUBERNETES:
        return None
    oldest = ".".join(map(str, OLDEST_KUBERNETES))
    return f"The cluster runs Kubernetes {version.get('gitVersion')}. Upgrade it to {oldest} or later."


def owner_error(crd: Json, ours: Collection[str]) -> str | None:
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
        "To take its resources over, set fromFission as docs/migrate/fission.md describes. Or use another cluster."
    )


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
    settings = {"influxdb": "logs.influxdb", "fissile-sqlite": "database", "fissile-postgres": "database"}
    setting = settings.get(name, "archives.volume")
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

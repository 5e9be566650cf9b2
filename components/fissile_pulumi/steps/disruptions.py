"""Preflight checks for changes that would succeed, and harm what runs on the cluster."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal

from fissile.base.units import parse_quantity
from fissile.client.api import Api
from fissile.model import kinds, names
from fissile.model.schema.fields import Json
from fissile_pulumi.manifests.meta import PART_OF
from fissile_pulumi.manifests.network import EGRESS_POLICY
from fissile_pulumi.steps.user_data import data_loss_error, functions, list_objects, others_objects, some_of


def served_before(api: Api, install_namespace: str, recorded: Mapping[str, str] | None) -> Mapping[str, str]:
    """A state that has no record of them is from when every stack served `default` unless it said otherwise."""
    if recorded is not None:
        return recorded
    return {"default": "kept"} if api.list(kinds.CONFIG_MAP, install_namespace, {names.TENANT: "default"}) else {}


def dropped_namespaces(
    api: Api, before: Mapping[str, str], now: Collection[str], stop_serving: Collection[str]
) -> Iterator[str]:
    """`*` stands for every namespace, and the values of `before` are those of `Inventory.served`."""
    for namespace, fate in before.items():
        if namespace in now or fate == "expendable":
            continue
        if fate == "deleted":
            if message := data_loss_error(others_objects(api, namespace), f"tenants.{namespace}.deleteUserData"):
                yield f"Removing the tenant {namespace} deletes its namespace. {message}"
        elif "*" not in now:
            spared = {*now, *stop_serving}
            if held := some_of(functions(api, None if namespace == "*" else namespace, but=spared)):
                yield (
                    f"This would stop serving {held}. Add the namespace to servedNamespaces, or to stopServing if "
                    "its functions are no longer wanted."
                )


def widened_egress(api: Api, served: Collection[str]) -> Iterator[str]:
    policies = [raw for one in served for raw in list_objects(api, kinds.NETWORK_POLICY, None if one == "*" else one)]
    if held := some_of(egress_limits(policies)):
        yield (
            f"Outgoing traffic is limited by {held}, and policies add up: ours would let functions reach all but "
            "metadata addresses. Set networkPolicy.egress to false to rely on yours, or to true to add ours."
        )


def egress_limits(policies: Sequence[Json]) -> Iterator[str]:
    """Names others' egress policies, in the namespaces that do not have ours yet."""
    have_ours = {raw["metadata"]["namespace"] for raw in policies if raw["metadata"]["name"].startswith(EGRESS_POLICY)}
    for raw in policies:
        metadata = raw["metadata"]
        is_others = not metadata.get("labels", {}).items() >= PART_OF.items()
        if is_others and metadata["namespace"] not in have_ours and "Egress" in raw["spec"].get("policyTypes", ()):
            yield f"NetworkPolicy {metadata['namespace']}/{metadata['name']}"


def outgrown_defaults(api: Api, defaults: Mapping[str, Json]) -> Iterator[str]:
    """Only a default that is new to a tenant: once it is in force, reaching it is no fault of `up`."""
    for namespace, limits in defaults.items():
        quota = api.find(kinds.QUOTA, namespace, "fissile-tenant") or {"spec": {}}
        ranges = api.find(kinds.LIMIT_RANGE, namespace, "fissile-tenant") or {"spec": {"limits": []}}
        hard = {key: value for key, value in limits["quota"].items() if key not in quota["spec"].get("hard", {})}
        has_limit = any("memory" in entry.get("default", {}) for entry in ranges["spec"]["limits"])
        memory = None if has_limit else limits.get("memory")
        if hard or memory:
            pods = [pod for pod in api.list(kinds.POD, namespace) if pod["status"]["phase"] in ("Pending", "Running")]
            yield from default_errors(namespace, pods, hard, memory)


def default_errors(namespace: str, pods: Sequence[Json], hard: Mapping[str, str], memory: str | None) -> Iterator[str]:
    for key, most in hard.items():
        used = len(pods) if key == "pods" else sum(_requested(one, key.partition(".")[2]) for one in _containers(pods))
        if 2 * used > parse_quantity(most):  # an upgrade replaces workers, and starts the new ones first
            yield (
                f"Tenant {namespace} uses over half of the default quota of {most} for {key}. "
                f"State its own in tenants.{namespace}.quota."
            )
    for pod in pods if memory else ():
        unlimited = [one for one in _containers([pod]) if "memory" not in one.get("resources", {}).get("limits", {})]
        is_worker = names.OWNER_UID in pod["metadata"].get("labels", {})
        if any(not is_worker or _requested(one, "memory") > parse_quantity(str(memory)) for one in unlimited):
            yield (
                f"Pod {namespace}/{pod['metadata']['name']} has no memory limit, and its next start would get the "
                f"default of {memory}. State the tenant's own in tenants.{namespace}.defaultLimits.memory."
            )
            return


def _containers(pods: Iterable[Json]) -> list[Json]:
    return [container for pod in pods for container in pod["spec"]["containers"]]


def _requested(container: Json, resource: str) -> Decimal:
    return parse_quantity(container.get("resources", {}).get("requests", {}).get(resource, "0"))

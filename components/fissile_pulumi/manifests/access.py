"""Service accounts, roles and bindings. No rule has a wildcard."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fissile.model import kinds
from fissile.model.schema.fields import Json
from fissile.settings.role import Role, allow
from fissile_pulumi.manifests.meta import manifest

_RBAC = "rbac.authorization.k8s.io"


def account_name(workload: str) -> str:
    """The name of a workload's ServiceAccount, and of its roles and bindings."""
    return f"fission-{workload}"


def service_account(namespace: str, name: str, annotations: Mapping[str, Any] | None = None) -> Json:
    return manifest("v1", "ServiceAccount", namespace, name, annotations=annotations)


def role(namespace: str | None, name: str, rules: Iterable[Json]) -> Json:
    """A ClusterRole if `namespace` is None."""
    distinct: list[Json] = []
    for rule in rules:
        if rule not in distinct:
            distinct.append(rule)
    return manifest(f"{_RBAC}/v1", "Role" if namespace else "ClusterRole", namespace, name, rules=distinct)


def binding(namespace: str | None, name: str, role_kind: str, role_name: str, subjects: Sequence[Json]) -> Json:
    """A ClusterRoleBinding if `namespace` is None."""
    kind = "RoleBinding" if namespace else "ClusterRoleBinding"
    reference = {"apiGroup": _RBAC, "kind": role_kind, "name": role_name}
    return manifest(f"{_RBAC}/v1", kind, namespace, name, roleRef=reference, subjects=list(subjects))


def account_subject(namespace: str, name: str) -> Json:
    return {"kind": "ServiceAccount", "namespace": namespace, "name": name}


def subject(kind: str, name: Any) -> Json:
    return {"apiGroup": _RBAC, "kind": kind, "name": name}


def serving_binding(served: str | None, install_namespace: str, account: str) -> Json:
    """Gives one of the platform's accounts its permissions in a served namespace, or in all if that is None.

    An account that is not in the install namespace is written `namespace/name`.
    """
    home, _, name = account.rpartition("/")
    return binding(served, name, "ClusterRole", name, [account_subject(home or install_namespace, name)])


def install_rules(roles: Sequence[Role]) -> list[Json]:
    rules = allow("list watch", kinds.CONFIG_MAP)  # every process follows the list of served namespaces
    if leases := [f"fissile-{entry.name}" for entry in roles if entry.singleton]:
        # RBAC cannot limit a create by name.
        rules += allow("create", kinds.LEASE) + allow("get update", kinds.LEASE, names=leases)
    return rules + [rule for entry in roles for rule in entry.install_rules]

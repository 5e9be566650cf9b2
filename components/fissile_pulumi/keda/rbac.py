"""KEDA's accounts and rights. It may scale Deployments and StatefulSets and run Jobs, in the watched namespaces."""

from pulumi import Input

from fissile_pulumi.keda.args import KedaArgs
from fissile_pulumi.keda.crds import EVENTS_GROUP, GROUP, Manifest
from fissile_pulumi.keda.workloads import ADAPTER, API_SERVICE, CERTIFICATES, LEASE, OPERATOR

_API = "rbac.authorization.k8s.io"
_READ = ["get", "list", "watch"]
_EDIT = [*_READ, "patch", "update"]
_MANAGE = [*_EDIT, "create", "delete"]

WATCHER = f"{OPERATOR}-watched"


def accounts_and_roles(args: KedaArgs) -> list[Manifest]:
    annotations = {"annotations": dict(args.service_account_annotations)} if args.service_account_annotations else {}
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {**_at(OPERATOR, args.namespace), **annotations}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": _at(ADAPTER, args.namespace)},
        _role(_at(OPERATOR, args.namespace), _at_home()),
        _role(_at(OPERATOR), _cluster_wide()),
        _role(_at(WATCHER), _where_watched()),
    ]


def bindings(args: KedaArgs) -> list[Manifest]:
    """All but those of `watch_binding`."""
    operator, adapter = _at(OPERATOR, args.namespace), _at(ADAPTER, args.namespace)
    return [
        _binding(operator, "Role", OPERATOR, operator),
        _binding(_at(OPERATOR), "ClusterRole", OPERATOR, operator),
        _binding(_at("keda-system-auth-delegator"), "ClusterRole", "system:auth-delegator", adapter),
        _binding(_at("keda-auth-reader", "kube-system"), "Role", "extension-apiserver-authentication-reader", adapter),
    ]


def watch_binding(args: KedaArgs, namespace: Input[str] | None) -> Manifest:
    """Lets the operator work in one namespace, or in all."""
    return _binding(_at(WATCHER, namespace), "ClusterRole", WATCHER, _at(OPERATOR, args.namespace))


def _at_home() -> list[Manifest]:
    return [
        _rule("", ["secrets"], _READ),
        _rule("", ["secrets"], ["patch", "update"], CERTIFICATES),
        _rule("coordination.k8s.io", ["leases"], ["get", "update"], LEASE),
        *_events(),
    ]


def _cluster_wide() -> list[Manifest]:
    return [
        _rule("apiregistration.k8s.io", ["apiservices"], _READ),
        _rule("apiregistration.k8s.io", ["apiservices"], ["patch", "update"], API_SERVICE),
        _rule(GROUP, _with_parts(["clustertriggerauthentications"], "status"), _EDIT),
        _rule(EVENTS_GROUP, _with_parts(["clustercloudeventsources"], "status"), _EDIT),
    ]


def _where_watched() -> list[Manifest]:
    return [
        _rule("", ["configmaps", "limitranges", "pods", "secrets", "serviceaccounts", "services"], _READ),
        _rule("discovery.k8s.io", ["endpointslices"], _READ),
        _rule("apps", ["deployments", "replicasets", "statefulsets"], _READ),
        _rule("apps", ["deployments/scale", "statefulsets/scale"], ["get", "patch", "update"]),
        _rule("autoscaling", ["horizontalpodautoscalers"], _MANAGE),
        _rule("batch", ["jobs"], _MANAGE),
        _rule(GROUP, _with_parts(["scaledjobs", "scaledobjects"], "status", "finalizers"), _EDIT),
        _rule(GROUP, _with_parts(["triggerauthentications"], "status"), _EDIT),
        _rule(EVENTS_GROUP, _with_parts(["cloudeventsources"], "status"), _EDIT),
        *_events(),
    ]


def _events() -> list[Manifest]:
    return [_rule(group, ["events"], ["create", "patch"]) for group in ("", "events.k8s.io")]


def _with_parts(resources: list[str], *parts: str) -> list[str]:
    return [*resources, *(f"{resource}/{part}" for resource in resources for part in parts)]


def _rule(group: str, resources: list[str], verbs: list[str], name: str | None = None) -> Manifest:
    return {"apiGroups": [group], "resources": resources, "verbs": verbs, **({"resourceNames": [name]} if name else {})}


def _at(name: str, namespace: Input[str] | None = None) -> Manifest:
    return {"name": name} if namespace is None else {"name": name, "namespace": namespace}


def _role(metadata: Manifest, rules: list[Manifest]) -> Manifest:
    kind = "Role" if "namespace" in metadata else "ClusterRole"
    return {"apiVersion": f"{_API}/v1", "kind": kind, "metadata": metadata, "rules": rules}


def _binding(metadata: Manifest, role_kind: str, role: str, account: Manifest) -> Manifest:
    return {
        "apiVersion": f"{_API}/v1",
        "kind": "RoleBinding" if "namespace" in metadata else "ClusterRoleBinding",
        "metadata": metadata,
        "roleRef": {"apiGroup": _API, "kind": role_kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", **account}],
    }

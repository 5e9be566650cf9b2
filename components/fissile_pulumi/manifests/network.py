"""Services, and the policies that say who may reach which pods. Nothing limits what a pod may call."""

from collections.abc import Mapping, Sequence

from fissile.model.resources.fields import Json
from fissile.model.settings.workers import AGENT_PORT_NAME, WORKER_LABEL
from fissile_pulumi.manifests.meta import PART_OF, SKIP_AWAIT, manifest, present
from fissile_pulumi.manifests.role import Role, Service
from fissile_pulumi.manifests.workloads import selector
from fissile_pulumi.settings.foundation import FoundationArgs


def service(install: FoundationArgs, role: Role, entry: Service) -> Json:
    """One numeric port, as Fission's CLI forwards to the target of a Service's last."""
    # Only the public load balancer has anything to wait for that its pods' own wait does not cover.
    waiting = {} if entry.type == "LoadBalancer" else SKIP_AWAIT
    port = {"name": entry.port_name, "port": entry.port, "targetPort": entry.target}
    return manifest(
        "v1",
        "Service",
        install.namespace,
        entry.name,
        labels={"svc": entry.name, **entry.labels},
        annotations={**waiting, **entry.annotations},
        spec={
            "type": entry.type or install.internal_service_type,
            "selector": role.selector,
            "ports": [port | present(nodePort=entry.node_port)],
        },
    )


def workload_policy(install: FoundationArgs, roles: Sequence[Role]) -> Json:
    rules = [
        _rule(entry.target, [] if entry.open_to == "anyone" else [_platform(install.namespace)])
        for role in roles
        for entry in role.services
    ]
    scrapers = [_namespace(name) for name in install.network_policy.metrics_from]
    rules.append(_rule(install.common().metrics_port, scrapers))
    return _policy(install.namespace, roles[0].name, {"matchLabels": selector(roles)}, rules)


def workers_policy(namespace: str, install_namespace: str) -> Json:
    """Leaves only the agent's port open. A foreign image's own port would take anyone's code."""
    return _policy(
        namespace, "fissile-workers", _workers("Exists"), [_rule(AGENT_PORT_NAME, [_platform(install_namespace)])]
    )


def isolation_policy(namespace: str) -> Json:
    """Policies add up, so this one must not select workers: it would open them to their neighbours."""
    return _policy(namespace, "fissile-tenant", _workers("DoesNotExist"), [{"from": [_namespace(namespace)]}])


def opening(namespace: str, name: str, labels: Mapping[str, str], port: int, peers: list[Json]) -> Json:
    """Opens one port of the pods that have those labels."""
    return _policy(namespace, name, {"matchLabels": labels}, [_rule(port, peers)])


def peer(labels: Mapping[str, str], namespace: str | None = None) -> Json:
    """With no `namespace`, in the policy's own."""
    return (_namespace(namespace) if namespace else {}) | {"podSelector": {"matchLabels": labels}}


def _policy(namespace: str, name: str, pods: Json, rules: list[Json]) -> Json:
    spec = {"podSelector": pods, "policyTypes": ["Ingress"], "ingress": rules}
    return manifest("networking.k8s.io/v1", "NetworkPolicy", namespace, name, spec=spec)


def _rule(port: int | str, peers: list[Json]) -> Json:
    return present(**{"ports": [{"protocol": "TCP", "port": port}], "from": peers})


def _workers(operator: str) -> Json:
    return {"matchExpressions": [{"key": WORKER_LABEL, "operator": operator}]}


def _namespace(name: str) -> Json:
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}


def _platform(namespace: str) -> Json:
    return peer(PART_OF, namespace)

"""Services and NetworkPolicies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pulumi import Input, Output

from fissile.model import names
from fissile.model.schema.fields import Json
from fissile.settings.triggers import CANARY, QUEUE_TRIGGERS
from fissile.settings.workers import AGENT_PORT_NAME, WORKER_LABEL
from fissile_pulumi.manifests.meta import PART_OF, SKIP_AWAIT, manifest, present
from fissile_pulumi.manifests.role import ConfiguredRole, Service, role_selector
from fissile_pulumi.manifests.workloads import selector
from fissile_pulumi.settings.foundation import FoundationArgs

EGRESS_POLICY = "fissile-egress"
CONSUMER_PORT_NAME = "http-metrics"
USERS_PODS = {"matchExpressions": [{"key": names.OWNER_UID, "operator": "Exists"}]}  # workers, builders and consumers
# Link-local addresses, and the metadata services that are elsewhere: Alibaba's, Azure's, Oracle's, AWS's and Google's.
DENIED = {
    "0.0.0.0/0": ["169.254.0.0/16", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32"],
    "::/0": ["fe80::/10", "fd00:c1::a9fe:a9fe/128", "fd00:ec2::254/128", "fd20:ce::254/128"],
}
# These hand a pod its own identity and never the node's: EKS Pod Identity, and GKE's metadata server behind Calico.
_IDENTITY_SERVERS = {"169.254.170.23/32": [80], "fd00:ec2::23/128": [80], "169.254.169.252/32": [987, 988]}
# With Dataplane V2 that server keeps the address of the node's own, so it is open only where every node has it.
_GKE_METADATA_SERVER = {"169.254.169.254/32": [80, 8080]}
_API_SERVER_PORTS = (443, 6443)


def service(install: FoundationArgs, role: str, entry: Service) -> Json:
    """One numeric port, as Fission's CLI forwards to the target of a Service's last."""
    # Only the public load balancer has anything to wait for that its pods' own wait does not cover.
    waiting = {} if entry.type == "LoadBalancer" else SKIP_AWAIT
    # Istio takes the protocol from the port's name.
    port = {"name": "https" if entry.port == 443 else "http", "port": entry.port, "targetPort": entry.target}
    return manifest(
        "v1",
        "Service",
        install.namespace,
        entry.name,
        labels={"svc": entry.name, **entry.labels},
        annotations={**waiting, **entry.annotations},
        spec={
            "type": entry.type or install.internal_service_type,
            "selector": role_selector(role),
            "ports": [port | present(nodePort=entry.node_port)],
        },
    )


def workload_policy(install: FoundationArgs, roles: Sequence[ConfiguredRole]) -> Json:
    rules = [
        _rule(entry.target, [] if entry.open_to == "anyone" else [peer(PART_OF, install.namespace)])
        for role in roles
        for entry in role.services
    ]
    # The canary service reads the routers' counters.
    canary = peer(role_selector(CANARY.name))
    rules.append(_rule(install.common().metrics_port, [canary, *scrapers(install.network_policy.metrics_from)]))
    return ingress_policy(install.namespace, roles[0].name, {"matchLabels": selector(roles[0].name)}, rules)


@dataclass(frozen=True)
class ServedPolicies:
    """The NetworkPolicies that every served namespace gets."""

    install_namespace: str
    enabled: bool
    limits_egress: bool
    metrics_from: Sequence[str]
    gke_metadata_server: Input[bool]

    def of(self, namespace: str) -> list[Json]:
        if not self.enabled:
            return []
        # Only the agent's port is left open. A foreign image's own port would take anyone's code.
        to_workers = [_rule(AGENT_PORT_NAME, [peer(PART_OF, self.install_namespace)])]
        # A queue's consumer listens only for scrapes, and for the controller that puts its counts in a status.
        controller = peer(role_selector(QUEUE_TRIGGERS.name), self.install_namespace)
        to_consumers = [_rule(CONSUMER_PORT_NAME, [controller, *scrapers(self.metrics_from)])]
        return [
            ingress_policy(namespace, "fissile-workers", with_label(WORKER_LABEL), to_workers),
            ingress_policy(namespace, "fissile-consumers", with_label(names.QUEUE_TRIGGER_UID), to_consumers),
            *self.egress(namespace, EGRESS_POLICY, USERS_PODS),
        ]

    def egress(self, namespace: str, name: str, pods: Json, *, api_server: bool = False) -> list[Json]:
        """The egress policy for some pods, if the install has such policies."""
        if not (self.enabled and self.limits_egress):
            return []
        on_gke = self.gke_metadata_server
        return [egress_policy(namespace, name, pods, gke_metadata_server=on_gke, api_server=api_server)]


def isolation_policy(namespace: str, install_namespace: str, keda_namespace: str | None) -> Json:
    """Policies add up, so this one must not select workers: it would open them to their neighbours.

    A broker among the team's pods is also open to what reads it or scales on it.
    """
    peers = [_namespace(namespace), peer(role_selector(QUEUE_TRIGGERS.name), install_namespace)]
    peers += [peer({"app": "keda-operator"}, keda_namespace)] if keda_namespace else []
    return ingress_policy(namespace, "fissile-tenant", with_label(WORKER_LABEL, "DoesNotExist"), [{"from": peers}])


def egress_policy(
    namespace: str, name: str, pods: Json, *, gke_metadata_server: Input[bool] = False, api_server: bool = False
) -> Json:
    """Allows all but `DENIED`. To Cilium no address block holds the API server, so `api_server` opens its ports."""

    def rules(on_gke: bool) -> list[Json]:
        servers = _IDENTITY_SERVERS | (_GKE_METADATA_SERVER if on_gke else {})
        return egress_rules(DENIED, servers, _API_SERVER_PORTS if api_server else ())

    spec = {
        "podSelector": pods,
        "policyTypes": ["Egress"],
        "egress": Output.from_input(gke_metadata_server).apply(rules),
    }
    return manifest("networking.k8s.io/v1", "NetworkPolicy", namespace, name, spec=spec)


def egress_rules(
    denied: Mapping[str, list[str]], servers: Mapping[str, list[int]], open_ports: Sequence[int] = ()
) -> list[Json]:
    """Every pod, and each block without its `denied` parts. Of those, `servers` stay open on their ports."""
    blocks = [{"ipBlock": {"cidr": cidr, "except": parts}} for cidr, parts in denied.items()]
    return [
        {"to": [{"namespaceSelector": {}}, *blocks]},
        {"ports": [{"protocol": "UDP", "port": 53}, *_ports(53, *open_ports)]},  # a DNS cache is often link-local
        *({"to": [{"ipBlock": {"cidr": cidr}}], "ports": _ports(*ports)} for cidr, ports in servers.items()),
    ]


def scrapers(namespaces: Sequence[str]) -> list[Json]:
    """Never a function, should one of these namespaces be served."""
    return [_namespace(name) | {"podSelector": with_label(names.OWNER_UID, "DoesNotExist")} for name in namespaces]


def opening(namespace: str, name: str, labels: Mapping[str, str], port: int, peers: list[Json]) -> Json:
    """Opens one port of the pods that have those labels."""
    return ingress_policy(namespace, name, {"matchLabels": labels}, [_rule(port, peers)])


def peer(labels: Mapping[str, str], namespace: str | None = None) -> Json:
    """With no `namespace`, in the policy's own."""
    return (_namespace(namespace) if namespace else {}) | {"podSelector": {"matchLabels": labels}}


def ingress_policy(namespace: str, name: str, pods: Json, rules: list[Json]) -> Json:
    spec = {"podSelector": pods, "policyTypes": ["Ingress"]} | present(ingress=rules)
    return manifest("networking.k8s.io/v1", "NetworkPolicy", namespace, name, spec=spec)


def _rule(port: int | str, peers: list[Json]) -> Json:
    """With no peers it is open to anyone."""
    return present(**{"ports": _ports(port), "from": peers})


def _ports(*ports: int | str) -> list[Json]:
    return [{"protocol": "TCP", "port": port} for port in ports]


def with_label(key: str, operator: str = "Exists") -> Json:
    return {"matchExpressions": [{"key": key, "operator": operator}]}


def _namespace(name: str) -> Json:
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}

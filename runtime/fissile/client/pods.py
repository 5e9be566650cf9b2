"""Pods and nodes: readiness, ports, and the endpoints of a Service."""

from collections.abc import Iterable, Iterator
from itertools import product

from fissile.client.api import Api
from fissile.model.schema.fields import Json


def linux_nodes(api: Api) -> list[Json]:
    """From the API server's cache, which is quick in a large cluster too."""
    query = {"labelSelector": "kubernetes.io/os=linux", "resourceVersion": "0"}
    return api.request("GET", "/api/v1/nodes", query=query).get("items") or []


def endpoints(service_spec: Json, port: int, pods: Iterable[Json]) -> Iterator[tuple[str, int]]:
    """Where a Service's port leads among the pods that it selects: each one's name and port."""
    targets = [entry.get("targetPort", port) for entry in service_spec.get("ports", []) if entry["port"] == port]
    for pod, target in product(filter(is_serving, pods), targets[:1]):
        if number := target if isinstance(target, int) else named_port(pod, target):
            yield pod["metadata"]["name"], number


def named_port(pod: Json, name: str) -> int | None:
    ports = (port for container in pod["spec"]["containers"] for port in container.get("ports", []))
    return next((port["containerPort"] for port in ports if port.get("name") == name), None)


def is_ready(pod: Json) -> bool:
    conditions = pod.get("status", {}).get("conditions", [])
    return any(one["type"] == "Ready" and one["status"] == "True" for one in conditions)


def is_serving(pod: Json) -> bool:
    """A pod that was told to stop stays ready for a while."""
    return is_ready(pod) and not pod["metadata"].get("deletionTimestamp")

"""Finds the Secrets and ConfigMaps that a pod spec refers to."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from fissile.model.names import is_platform_secret
from fissile.model.pods.safety import secret_errors
from fissile.model.schema.objectmeta import is_dns_label

_KINDS: dict[str, Literal["Secret", "ConfigMap"]] = {
    "secret": "Secret",
    "secretRef": "Secret",
    "secretKeyRef": "Secret",
    "configMap": "ConfigMap",
    "configMapRef": "ConfigMap",
    "configMapKeyRef": "ConfigMap",
}


class PodInput(NamedTuple):
    kind: Literal["Secret", "ConfigMap"]
    name: str
    key: str  # empty for all of them
    optional: bool


def pod_inputs(part: Any) -> Iterator[PodInput]:
    """`part` need not have passed admission, and so may have any shape."""
    if isinstance(part, list | tuple):
        for item in part:
            yield from pod_inputs(item)
    elif isinstance(part, dict):
        for field, item in part.items():
            name = (item.get("name") or item.get("secretName")) if isinstance(item, dict) else None
            if field in _KINDS and isinstance(name, str) and all(map(is_dns_label, name.split("."))):
                yield PodInput(_KINDS[field], name, str(item.get("key", "")), bool(item.get("optional")))
            else:
                yield from pod_inputs(item)


def holds_cluster_credentials(name: str, secret_type: str) -> bool:
    return is_platform_secret(name) or bool(secret_errors(name, secret_type))

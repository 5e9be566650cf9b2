"""Every kind that the platform reads or writes: where it lives in the API, and its typed view."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import msgspec

from fissile.model.resources import core
from fissile.model.resources.canary import CanaryConfig
from fissile.model.resources.environment import Environment
from fissile.model.resources.function import Function
from fissile.model.resources.httptrigger import HTTPTrigger
from fissile.model.resources.package import Package
from fissile.model.resources.queuetrigger import MessageQueueTrigger
from fissile.model.resources.revision import Revision
from fissile.model.resources.timetrigger import TimeTrigger
from fissile.model.resources.watchtrigger import KubernetesWatchTrigger
from fissile.model.schema.fields import Json, Metadata, Resource, Value
from fissile.model.schema.rules import Violation

R = TypeVar("R", bound=Resource)


@dataclass(frozen=True)
class Kind(Generic[R]):
    api_version: str
    name: str
    plural: str
    view: type[R]
    short_names: tuple[str, ...] = ()

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        """The REST path of one object, of a namespace's objects, or of all."""
        root = f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{root}{scope}/{self.plural}" + (f"/{quote(name, safe='')}" if name else "")

    def parse(self, raw: Json) -> R:
        """Raises msgspec.ValidationError, which names the field."""
        view = msgspec.convert(present := without_nulls(raw), self.view)
        if self.group == "fission.io" and (found := tuple(_left_out(getattr(view, "spec", None), present["spec"]))):
            vars(view)["left_out"] = tuple(path for path, _ in found)
            vars(view)["unsupported"] = tuple(
                Violation(path, f"is not supported: {advice}") for path, advice in found if advice
            )
        return view

    def manifest(self, namespace: str, name: str, metadata: Json | None = None, **body: object) -> Json:
        """A raw object; the values in `body` may be typed ones."""
        return {
            "apiVersion": self.api_version,
            "kind": self.name,
            "metadata": {"namespace": namespace, "name": name, **(metadata or {})},
            **msgspec.to_builtins(body),
        }

    def owner_reference(self, owner: Metadata) -> Json:
        return {"apiVersion": self.api_version, "kind": self.name, "name": owner.name, "uid": owner.uid}


def without_nulls(value: Any) -> Any:
    """Go clients send null for what is unset."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    return value


def _left_out(typed: object, raw: Any, path: str = "spec") -> Iterator[tuple[str, str]]:
    """Each path, with advice if it is wrong to ignore. Go clients send zero values for what nobody asked for."""
    if isinstance(typed, Value):
        known = dict(zip(typed.__struct_encode_fields__, typed.__struct_fields__, strict=True))
        for key, item in raw.items():
            if (later := typed.later.get(key)) and not later.harmless(item, typed):
                yield f"{path}.{key}", later.advice
            elif key not in known and item:
                yield f"{path}.{key}", ""
            elif key in known and isinstance(item, dict | list):
                yield from _left_out(getattr(typed, known[key]), item, f"{path}.{key}")
    elif isinstance(typed, list):
        for index, (one, item) in enumerate(zip(typed, raw, strict=True)):
            yield from _left_out(one, item, f"{path}[{index}]")


ENVIRONMENT = Kind("fission.io/v1", "Environment", "environments", Environment)
PACKAGE = Kind("fission.io/v1", "Package", "packages", Package, ("pkg",))
FUNCTION = Kind("fission.io/v1", "Function", "functions", Function, ("fn",))
HTTP_TRIGGER = Kind("fission.io/v1", "HTTPTrigger", "httptriggers", HTTPTrigger)
TIME_TRIGGER = Kind("fission.io/v1", "TimeTrigger", "timetriggers", TimeTrigger)
QUEUE_TRIGGER = Kind("fission.io/v1", "MessageQueueTrigger", "messagequeuetriggers", MessageQueueTrigger)
WATCH_TRIGGER = Kind("fission.io/v1", "KubernetesWatchTrigger", "kuberneteswatchtriggers", KubernetesWatchTrigger)
CANARY = Kind("fission.io/v1", "CanaryConfig", "canaryconfigs", CanaryConfig)
REVISION = Kind("fissile.dev/v1", "Revision", "revisions", Revision)

SECRET = Kind("v1", "Secret", "secrets", core.Secret)
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps", core.ConfigMap)
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases", core.Generic)
POD = Kind("v1", "Pod", "pods", core.Generic)
SERVICE = Kind("v1", "Service", "services", core.Generic)
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments", core.Generic)
AUTOSCALER = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", core.Generic)
INGRESS = Kind("networking.k8s.io/v1", "Ingress", "ingresses", core.Generic)
NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", core.Generic)
CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims", core.Generic)
QUOTA = Kind("v1", "ResourceQuota", "resourcequotas", core.Generic)
LIMIT_RANGE = Kind("v1", "LimitRange", "limitranges", core.Generic)
NODE = Kind("v1", "Node", "nodes", core.Generic)
SCALED_OBJECT = Kind("keda.sh/v1alpha1", "ScaledObject", "scaledobjects", core.Generic)
TRIGGER_AUTHENTICATION = Kind("keda.sh/v1alpha1", "TriggerAuthentication", "triggerauthentications", core.Generic)

FISSION_KINDS: tuple[Kind[Any], ...] = (
    ENVIRONMENT,
    PACKAGE,
    FUNCTION,
    HTTP_TRIGGER,
    TIME_TRIGGER,
    QUEUE_TRIGGER,
    WATCH_TRIGGER,
    CANARY,
)
CUSTOM_KINDS: tuple[Kind[Any], ...] = (*FISSION_KINDS, REVISION)
EMBEDDED_KINDS: tuple[Kind[Any], ...] = (*CUSTOM_KINDS, SECRET, CONFIG_MAP, LEASE)

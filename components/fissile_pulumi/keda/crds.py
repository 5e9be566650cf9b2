"""The six kinds that KEDA's operator watches.

The schemas type the fields that decide scaling, and keep every other field as it is written, for KEDA to judge.
"""

from fissile.model.schema.fields import Json
from fissile_pulumi.manifests.meta import manifest, present

API_VERSION, KIND = "apiextensions.k8s.io/v1", "CustomResourceDefinition"
GROUP = "keda.sh"
EVENTS_GROUP = "eventing.keda.sh"
VERSION = "v1alpha1"
SCALED_OBJECTS = f"scaledobjects.{GROUP}"
DEFAULT_MAX_REPLICAS = 100

_TEXT = {"type": "string"}
_NAME = {"type": "string", "minLength": 1}


def crds() -> list[Json]:
    scaling = {
        "triggers": {"type": "array", "minItems": 1, "items": _trigger()},
        "pollingInterval": _count(1),
        "minReplicaCount": _count(0),
        "maxReplicaCount": _count(1),
    }
    # KEDA takes a missing behaviour for one that needs the current replicas, so this default matters.
    fallback = {"failureThreshold": _count(0), "replicas": _count(0), "behavior": {**_TEXT, "default": "static"}}
    scaled_object = _open(
        {
            **scaling,
            "scaleTargetRef": _open({"name": _NAME, "kind": _TEXT, "apiVersion": _TEXT}, "name"),
            "cooldownPeriod": _count(0),
            "initialCooldownPeriod": _count(0),
            "idleReplicaCount": _count(0),
            "fallback": _open(fallback, "failureThreshold", "replicas"),
            "advanced": _open({}),
        },
        "scaleTargetRef",
        "triggers",
    )
    most = f"(has(self.maxReplicaCount) ? self.maxReplicaCount : {DEFAULT_MAX_REPLICAS})"
    scaled_object["x-kubernetes-validations"] = [
        {
            "rule": f"!has(self.minReplicaCount) || self.minReplicaCount <= {most}",
            "message": "the minimum is above the maximum",
        }
    ]
    scaled_job = _open({**scaling, "jobTargetRef": _open({}, "template")}, "jobTargetRef", "triggers")
    reference = _open(dict.fromkeys(("parameter", "name", "key"), _TEXT), "parameter", "name", "key")
    references = {"type": "array", "items": reference}
    oauth2 = _open({"type": {**_TEXT, "default": "clientCredentials"}})
    authentication = _open({"secretTargetRef": references, "configMapTargetRef": references, "oauth2": oauth2})
    events = _open({"destination": _open({})}, "destination")

    bounds = [_column("Min", ".spec.minReplicaCount", "integer"), _column("Max", ".spec.maxReplicaCount", "integer")]
    states = [_column(kind, f'.status.conditions[?(@.type=="{kind}")].status') for kind in ("Ready", "Active")]
    target = _column("Target", ".spec.scaleTargetRef.name")
    return [
        _crd(GROUP, "ScaledObject", scaled_object, ["so"], [target, *bounds, *states]),
        _crd(GROUP, "ScaledJob", scaled_job, ["sj"], [*bounds, *states]),
        _crd(GROUP, "TriggerAuthentication", authentication, ["ta", "triggerauth"], []),
        _crd(GROUP, "ClusterTriggerAuthentication", authentication, ["cta", "clustertriggerauth"], []),
        _crd(EVENTS_GROUP, "CloudEventSource", events, [], []),
        _crd(EVENTS_GROUP, "ClusterCloudEventSource", events, [], []),
    ]


def _trigger() -> Json:
    properties = {
        "type": _NAME,
        "name": _TEXT,
        "metricType": _TEXT,
        "useCachedMetrics": {"type": "boolean"},
        "metadata": {"type": "object", "additionalProperties": _TEXT},
        "authenticationRef": _open({"name": _NAME, "kind": _TEXT}, "name"),
    }
    return _open(properties, "type", "metadata")


def _crd(group: str, kind: str, spec: Json, short_names: list[str], columns: list[Json]) -> Json:
    plural = f"{kind.lower()}s"
    schema = {"type": "object", "required": ["spec"], "properties": {"spec": spec, "status": _open({})}}
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [*columns, _column("Age", ".metadata.creationTimestamp", "date")],
        "schema": {"openAPIV3Schema": schema},
    }
    names = present(kind=kind, plural=plural, singular=kind.lower(), shortNames=short_names)
    scope = "Cluster" if kind.startswith("Cluster") else "Namespaced"
    definition = {"group": group, "scope": scope, "names": names, "versions": [version]}
    waiting = {"pulumi.com/waitFor": "condition=Established"}
    return manifest(API_VERSION, KIND, None, f"{plural}.{group}", annotations=waiting, spec=definition)


def _open(properties: Json, *required: str) -> Json:
    typed = present(properties=properties, required=list(required))
    return {"type": "object", "x-kubernetes-preserve-unknown-fields": True, **typed}


def _count(least: int) -> Json:
    return {"type": "integer", "format": "int32", "minimum": least}


def _column(name: str, path: str, kind: str = "string") -> Json:
    return {"name": name, "type": kind, "jsonPath": path}

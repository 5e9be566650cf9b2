"""The CustomResourceDefinitions, generated from the kinds' types and rules."""

from collections.abc import Mapping
from typing import Any

from fissile.model import kinds
from fissile.model.kinds import CUSTOM_KINDS, Kind
from fissile.model.schema.fields import Json
from fissile.model.schema.rules import SchemaRule
from fissile.model.schema.shapes import INT_OR_STRING, Shape, shape_of


def crds() -> list[Json]:
    return [_crd(kind) for kind in CUSTOM_KINDS]


def _column(name: str, path: str, type_: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": type_, "jsonPath": path} | ({"priority": 1} if wide else {})


_ENVIRONMENT = _column("Environment", ".spec.environment.name")
_FUNCTION = _column("Function", ".spec.functionref.name")
_READY = (
    _column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
    _column("Reason", '.status.conditions[?(@.type=="Ready")].reason'),
)
_COLUMNS: Mapping[Kind[Any], tuple[Json, ...]] = {
    kinds.ENVIRONMENT: (
        _column("Image", ".spec.runtime.image"),
        _column("Builder", ".spec.builder.image", wide=True),
        _column("Version", ".spec.version", "integer"),
        _column("Pool", ".spec.poolsize", "integer"),
        *_READY,
    ),
    kinds.PACKAGE: (_ENVIRONMENT, _column("Build", ".status.buildstatus"), *_READY),
    kinds.FUNCTION: (
        _ENVIRONMENT,
        _column("Executor", ".spec.InvokeStrategy.ExecutionStrategy.ExecutorType"),
        _column("Package", ".spec.package.packageref.name", wide=True),
        _column("Serving", ".status.servingRevision"),
        *_READY,
    ),
    kinds.HTTP_TRIGGER: (
        _column("Methods", ".spec.methods"),
        _column("Host", ".spec.host", wide=True),
        _column("URL", ".spec.relativeurl"),
        _column("Prefix", ".spec.prefix"),
        _FUNCTION,
        *_READY,
    ),
    kinds.TIME_TRIGGER: (_column("Cron", ".spec.cron"), _FUNCTION, *_READY),
    kinds.QUEUE_TRIGGER: (
        _column("Queue", ".spec.messageQueueType"),
        _column("Topic", ".spec.topic"),
        _FUNCTION,
        *_READY,
    ),
    kinds.WATCH_TRIGGER: (_column("Watches", ".spec.type"), _FUNCTION, *_READY),
    kinds.CANARY: (
        _column("Trigger", ".spec.trigger"),
        _column("Old", ".spec.oldfunction"),
        _column("New", ".spec.newfunction"),
        _column("Status", ".status.status"),
    ),
    kinds.REVISION: (
        _column("Function", ".spec.functionName"),
        _column("Image", ".spec.environment.runtime.image"),
    ),
}


def _crd(kind: Kind[Any]) -> Json:
    schema = _openapi(shape_of(kind))
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},  # the API server's own to check
    }
    names = {"kind": kind.name, "listKind": f"{kind.name}List", "plural": kind.plural, "singular": kind.name.lower()}
    columns = (*_COLUMNS[kind], _column("Age", ".metadata.creationTimestamp", "date"))
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": names | _present({"shortNames": list(kind.short_names), "categories": ["fissile"]}),
            "versions": [
                {
                    "name": kind.api_version.rpartition("/")[2],
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": [dict(column) for column in columns],
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def _openapi(shape: Shape) -> Json:
    schema: Json = {
        "type": shape.type,
        "description": shape.description,
        "default": shape.default,
        "enum": list(shape.enum),
        "pattern": shape.pattern.replace(r"\Z", "$"),
        "format": "int64" if shape.type == "integer" else None,
        "minimum": shape.minimum,
        "maximum": shape.maximum,
        "maxItems" if shape.type == "array" else "maxLength": shape.longest,
        "required": list(shape.required),
        "properties": {name: _openapi(part) for name, part in shape.fields.items()},
        "x-kubernetes-validations": [
            {"rule": rule.cel if isinstance(rule, SchemaRule) else "self == oldSelf", "message": rule.message}
            for rule in shape.rules
        ],
    }
    if shape.type == INT_OR_STRING:
        schema |= {"type": None, "x-kubernetes-int-or-string": True}
    if shape.each:
        schema["items" if shape.type == "array" else "additionalProperties"] = _openapi(shape.each)
    elif shape.type == "object":
        schema["x-kubernetes-preserve-unknown-fields"] = True
    if shape.keyed_by:
        schema |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [shape.keyed_by]}
    if shape.unique:
        schema["x-kubernetes-list-type"] = "set"
    return _present(schema)


def _present(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value not in (None, "", [], {})}

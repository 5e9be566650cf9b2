"""The CustomResourceDefinitions, generated from the kinds' types and rules."""

from typing import Any

from fissile.model.kinds import CUSTOM_KINDS, Kind
from fissile.model.schema.fields import Json
from fissile.model.schema.kind import PrinterColumn
from fissile.model.schema.rules import Immutable
from fissile.model.schema.shapes import INT_OR_STRING, Shape, shape_of


def crds() -> list[Json]:
    return [_crd(kind) for kind in CUSTOM_KINDS]


def _crd(kind: Kind[Any]) -> Json:
    schema = _openapi(shape_of(kind))
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},  # the API server's own to check
    }
    names = {"kind": kind.name, "listKind": f"{kind.name}List", "plural": kind.plural, "singular": kind.name.lower()}
    columns = [
        _present({"name": one.name, "type": one.type, "jsonPath": one.json_path, "priority": 1 if one.wide else None})
        for one in (*kind.printer_columns, PrinterColumn("Age", ".metadata.creationTimestamp", "date"))
    ]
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
                    "name": kind.version,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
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
            {"rule": "self == oldSelf" if isinstance(rule, Immutable) else rule.cel, "message": rule.message}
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

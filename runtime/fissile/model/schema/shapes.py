"""A kind's schema as a tree, derived from its type and its rules. The CRD and our own validation both read it."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from msgspec import inspect

from fissile.model.schema.kind import Kind
from fissile.model.schema.kubernetes_types import EMBEDDED
from fissile.model.schema.rules import AdmissionRule, Immutable, SchemaRule, Transition

INT_OR_STRING = "int-or-string"


@dataclass
class Shape:
    """One node of a schema."""

    type: str  # OpenAPI's word, or INT_OR_STRING
    description: str = ""
    advice: str = ""  # how to meet `pattern`
    default: object = None  # only one that is stored
    enum: tuple[str, ...] = ()
    pattern: str = ""  # Python's, which differs from RE2's only by a final \Z
    minimum: int | None = None
    maximum: int | None = None
    longest: int | None = None  # characters or items
    fields: dict[str, "Shape"] = field(default_factory=dict)
    struct: Any = None  # the class that `fields` are from
    required: tuple[str, ...] = ()
    partial: bool = False  # Kubernetes' own type, of which `fields` names only some
    each: "Shape | None" = None  # a list's items, or a map's values
    keyed_by: str = ""
    unique: bool = False
    rules: list[SchemaRule | Immutable | Transition] = field(default_factory=list)


@cache
def shape_of(kind: Kind[Any]) -> Shape:
    root = _shape(inspect.type_info(kind.view))
    for rule in kind.rules:
        if not isinstance(rule, AdmissionRule):
            _at(root, rule.path).rules.append(rule)
    return root


def _at(shape: Shape, path: str) -> Shape:
    for step in path.split("."):
        shape = shape.fields[step.removesuffix("[]")]
        if step.endswith("[]") and shape.each:
            shape = shape.each
    return shape


def _shape(info: inspect.Type, partial: bool = False) -> Shape:
    match info:
        case inspect.Metadata():
            return _annotated(info, partial)
        case inspect.StructType():
            fields = {item.encode_name: _field(item, partial) for item in info.fields}
            required = tuple(item.encode_name for item in info.fields if item.required)
            return Shape("object", fields=fields, struct=info.cls, required=required, partial=partial)
        case inspect.DictType(value_type=inspect.AnyType()):
            return Shape("object", partial=True)
        case inspect.DictType():
            return Shape("object", each=_shape(info.value_type, partial))
        case inspect.ListType():
            return Shape("array", each=_shape(info.item_type, partial), longest=info.max_length)
        case inspect.UnionType():
            return _union([_shape(part, partial) for part in info.types if not isinstance(part, inspect.NoneType)])
        case inspect.LiteralType():
            return Shape("string", enum=tuple(str(value) for value in info.values))
        case inspect.StrType():
            return Shape("string", pattern=info.pattern or "", longest=info.max_length)
        case inspect.IntType():
            return Shape("integer", minimum=info.ge, maximum=info.le)
        case inspect.BoolType():
            return Shape("boolean")
    raise TypeError(f"no schema for {info}")


def _field(item: inspect.Field, partial: bool) -> Shape:
    shape = _shape(item.type, partial)
    if isinstance(item.type, inspect.Metadata) and (item.type.extra or {}).get("stored_default"):
        shape.default = item.default
    return shape


def _annotated(info: inspect.Metadata, partial: bool) -> Shape:
    ours, json_schema = info.extra or {}, info.extra_json_schema or {}
    if embeds := ours.get("embeds"):
        shape = _shape(inspect.type_info(EMBEDDED[embeds]), partial=True)
        shape.description = f"A Kubernetes {embeds}."
    else:
        shape = _shape(info.type, partial)
    return replace(
        shape,
        description=json_schema.get("description", shape.description),
        pattern=json_schema.get("pattern", shape.pattern),
        advice=ours.get("advice", ""),
        keyed_by=ours.get("keyed_by", ""),
        unique=ours.get("set", False),
    )


def _union(parts: list[Shape]) -> Shape:
    if len(parts) == 1:
        return parts[0]
    if all(part.enum for part in parts):
        return Shape("string", enum=tuple(value for part in parts for value in part.enum))
    if sorted(part.type for part in parts) == ["integer", "string"]:
        return replace(next(part for part in parts if part.type == "string"), type=INT_OR_STRING)
    raise TypeError(f"no schema for a union of {[part.type for part in parts]}")

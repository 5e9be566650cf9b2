"""Every custom resource kind, with its fields and its rules."""

import inspect
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from msgspec import structs

from fissile.model.kinds import CUSTOM_KINDS, ENVIRONMENT, Kind
from fissile.model.schema.fields import Status
from fissile.model.schema.rules import AdmissionRule
from fissile.model.schema.shapes import Shape, shape_of
from tools.reference import NOTICE

_INTRODUCTION = """\
The same resources work on a cluster and on the embedded node. Each is namespaced, and has Kubernetes' usual `metadata`.

- In a field's path, `[]` stands for each item of a list and `*` for each value of a map.
- A required field is required only where its parent is present.
- A field with no default listed is empty, 0 or false when it is left out.
- A field that is not listed is stored and has no effect. Writing one gives a warning.
- A write that breaks a rule is refused.
- The platform writes `status`. Every kind's has the [common status fields](#status-fields-of-every-kind)."""
_SPECS = {
    shape_of(kind).fields["spec"].struct: f"[{kind.name} spec](#{kind.name.lower()}-spec)" for kind in CUSTOM_KINDS
}
_source = cache(inspect.getsource)


def page() -> str:
    index = ["| Kind | API version | Purpose |", "|---|---|---|"]
    index += [f"| [{one.name}](#{one.name.lower()}) | `{one.api_version}` | {_purpose(one)} |" for one in CUSTOM_KINDS]
    sections = [part for kind in CUSTOM_KINDS for part in _kind(kind)]
    sections += ["## Status fields of every kind", _table(shape_of(ENVIRONMENT).fields["status"])]
    return "\n\n".join(["# Resource reference", NOTICE, _INTRODUCTION, "\n".join(index), *sections]) + "\n"


def _purpose(kind: Kind[Any]) -> str:
    """From the first line of its module's docstring, which is `Kind: purpose`."""
    text = str(inspect.getdoc(inspect.getmodule(kind.view))).splitlines()[0].partition(": ")[2]
    return text[:1].upper() + text[1:]


def _kind(kind: Kind[Any]) -> Iterator[str]:
    names = ", ".join(f"`{name}`" for name in (kind.plural, *kind.short_names))
    writer = "" if kind.user_written else " Only the platform writes it."
    yield f"## {kind.name}"
    yield f"{_purpose(kind)}{writer}"
    yield f"`apiVersion: {kind.api_version}`. Names for `kubectl`: {names}."
    for part in ("spec", "status"):
        if (shape := shape_of(kind).fields.get(part)) and shape.struct is not Status:
            yield f"### {kind.name} {part}"
            yield _table(shape)
    if rules := list(_rules(kind)):
        yield f"### {kind.name} rules"
        yield "\n".join(rules)


def _table(shape: Shape) -> str:
    return "\n".join(["| Field | Type | Default | Description |", "|---|---|---|---|", *_rows(shape, "", {})])


def _rows(parent: Shape, prefix: str, listed: dict[type, str]) -> Iterator[str]:
    """`listed` has the path at which each type's fields were first given."""
    for field in structs.fields(parent.struct):
        if issubclass(parent.struct, Status) and field.name in Status.__struct_fields__ and parent.struct is not Status:
            continue
        path, shape = prefix + field.encode_name, parent.fields[field.encode_name]
        inner, step = (shape.each, "[]" if shape.type == "array" else ".*") if shape.each else (shape, "")
        has_fields = inner.struct and not inner.partial  # Kubernetes documents its own types
        same = (_SPECS.get(inner.struct) or listed.get(inner.struct)) if has_fields else None
        has_default = field.default and isinstance(field.default, str | int)
        default = "required" if field.required else f"`{field.default}`" if has_default else ""
        notes = [_comment(parent.struct, field.name), shape.description, *_limits(shape)]
        description = " ".join(filter(None, [*notes, same and f"It has the fields of {same}."]))
        yield f"| `{path}` | {_type(shape)} | {default} | {_escaped(description)} |"
        if has_fields and not same:
            listed[inner.struct] = f"`{path}{step}`"
            yield from _rows(inner, f"{path}{step}.", listed)


def _comment(struct: type, name: str) -> str:
    """The one beside a field, or above it."""
    found = re.search(rf"(?:^    # (.*)\n)?^    {name}: .*?(?:  # (.*))?$", _source(struct), re.MULTILINE)
    return (found and (found[2] or found[1])) or ""


def _type(shape: Shape) -> str:
    return f"{'list' if shape.type == 'array' else 'map'} of {_type(shape.each)}" if shape.each else shape.type


def _limits(shape: Shape) -> Iterator[str]:
    if allowed := shape.enum or (shape.each.enum if shape.each else ()):
        yield f"Values: {', '.join(f'`{value}`' for value in allowed if value)}."
    if shape.minimum is not None and shape.minimum >= 0:  # a negative one is only the integer's width
        yield f"At least {shape.minimum}." if shape.maximum is None else f"From {shape.minimum} to {shape.maximum}."
    if shape.advice:
        yield f"{shape.advice[0].upper()}{shape.advice[1:].removesuffix('.')}."
    if shape.longest and str(shape.longest) not in shape.advice:
        yield f"At most {shape.longest} {'items' if shape.type == 'array' else 'characters'}."
    if shape.unique or shape.keyed_by:
        yield f"No {f'`{shape.keyed_by}`' if shape.keyed_by else 'item'} may repeat."


def _rules(kind: Kind[Any]) -> Iterator[str]:
    """The admission rules by their descriptions, and then the schema's by their errors."""
    paths: dict[str, list[str]] = {}
    for rule in kind.rules:
        if isinstance(rule, AdmissionRule):
            yield f"- {rule.description}"
        else:
            paths.setdefault(rule.message, []).append(f"`{rule.path}`")
    if paths:
        yield "\n" * any(isinstance(rule, AdmissionRule) for rule in kind.rules) + "| Field | Error |\n|---|---|"
        yield from (f"| {', '.join(where)} | {_escaped(message)} |" for message, where in paths.items())


def _escaped(text: str) -> str:
    """For a table's cell. Text in backticks is literal already."""
    parts = text.split("`")
    parts[::2] = (part.replace("*", r"\*") for part in parts[::2])
    return "`".join(parts).replace("|", r"\|")

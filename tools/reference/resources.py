"""Every custom resource kind, with its fields and its rules."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

from fissile.model.kinds import CUSTOM_KINDS, Kind
from fissile.model.schema.rules import AdmissionRule
from fissile.model.schema.shapes import Shape, shape_of
from tools.reference import NOTICE

_INTRODUCTION = """\
The same resources work on a cluster and on the embedded node. Each is namespaced, and has Kubernetes' usual `metadata`.

- In a field's path, `[]` stands for each item of a list and `*` for each value of a map.
- A required field is required only where its parent is present.
- A field with no default listed is empty, 0 or false when it is left out.
- A field that is not listed is stored and has no effect. Writing one gives a warning.
- A write that breaks a rule is refused. The platform writes `status`."""


def page() -> str:
    index = ["| Kind | API version | Purpose |", "|---|---|---|"]
    index += [f"| [{one.name}](#{one.name.lower()}) | `{one.api_version}` | {_purpose(one)} |" for one in CUSTOM_KINDS]
    sections = (part for kind in CUSTOM_KINDS for part in _kind(kind))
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
        if shape := shape_of(kind).fields.get(part):
            yield f"### {kind.name} {part}"
            yield "\n".join(["| Field | Type | Default | Description |", "|---|---|---|---|", *_rows(shape, "")])
    if rules := list(_rules(kind)):
        yield f"### {kind.name} rules"
        yield "\n".join(rules)


def _rows(parent: Shape, prefix: str) -> Iterator[str]:
    for name, shape in parent.fields.items():
        default = "required" if name in parent.required else f"`{json.dumps(shape.unset)}`" if shape.unset else ""
        description = " ".join(filter(None, (shape.description, shape.doc, *_limits(shape))))
        yield f"| `{prefix}{name}` | {_type(shape)} | {default} | {_escaped(description)} |"
        inner, step = (shape.each, "[]" if shape.type == "array" else ".*") if shape.each else (shape, "")
        if not inner.partial:  # Kubernetes documents its own types
            yield from _rows(inner, f"{prefix}{name}{step}.")


def _type(shape: Shape) -> str:
    return f"{'list' if shape.type == 'array' else 'map'} of {_type(shape.each)}" if shape.each else shape.type


def _limits(shape: Shape) -> Iterator[str]:
    if allowed := shape.enum or (shape.each.enum if shape.each else ()):
        yield f"Values: {', '.join(f'`{value}`' for value in allowed if value)}."
    if shape.minimum is not None:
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

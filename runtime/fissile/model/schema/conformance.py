"""Checks raw values against a Shape, as the API server checks them against the CRD made from it."""

import re
from collections.abc import Iterator
from typing import Any

from fissile.model.schema.rules import Immutable, SchemaRule, Transition, Violation, quoted
from fissile.model.schema.shapes import INT_OR_STRING, Shape

_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "object": ((dict,), "must be an object"),
    "array": ((list,), "must be a list"),
    "string": ((str,), "must be a string: put it in quotes"),
    "integer": ((int,), "must be a whole number, without quotes"),
    "boolean": ((bool,), "must be true or false, without quotes"),
    INT_OR_STRING: ((int, str), "must be a whole number or a string, such as '500m'"),
}


def normalized(shape: Shape, value: Any) -> Any:
    """The value as it is stored: without nulls in known fields, with stored defaults, and 1.0 as 1."""
    if isinstance(value, dict) and shape.type == "object":
        result = {}
        for key, item in value.items():
            if not (part := shape.fields.get(key, shape.each)):
                result[key] = item
            elif item is not None:
                result[key] = normalized(part, item)
        for key, part in shape.fields.items():
            if part.default is not None:
                result.setdefault(key, part.default)
        return result
    if isinstance(value, list) and shape.type == "array" and shape.each:
        return [normalized(shape.each, item) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value


def violations(shape: Shape, value: Any, old: Any = None, path: str = "") -> list[Violation]:
    """Both values are normalized. As in Kubernetes, what an update leaves unchanged is not judged again."""
    types, type_error = _TYPES[shape.type]
    if type(value) not in types:
        return [Violation(path, type_error)]
    found = [Violation(path, message) for message in _value_errors(shape, value)]
    if isinstance(value, dict):
        before = old if isinstance(old, dict) else {}
        found += [Violation(_join(path, key), _missing(shape, key)) for key in shape.required if key not in value]
        for key, item in value.items():
            if (part := shape.fields.get(key, shape.each)) and not _same(item, before.get(key)):
                found += violations(part, item, before.get(key), _join(path, key))
    elif isinstance(value, list) and shape.each:
        for index, item in enumerate(value):
            found += violations(shape.each, item, None, f"{path}[{index}]")
        found = found or list(_duplicates(shape, value, path))
    if found:
        return found
    return [Violation(path, rule.message) for rule in shape.rules if not _holds(rule, value, old)]


def _holds(rule: SchemaRule | Immutable | Transition, value: Any, old: Any) -> object:
    if isinstance(rule, SchemaRule):
        return rule.holds(value)
    return old is None or (_same(value, old) if isinstance(rule, Immutable) else rule.holds(value, old))


def unknown_fields(shape: Shape, value: Any, path: str = "") -> Iterator[Violation]:
    if isinstance(value, dict) and shape.fields and not shape.partial:
        for key, item in value.items():
            if key in shape.fields:
                yield from unknown_fields(shape.fields[key], item, _join(path, key))
            else:
                meant = next((name for name in shape.fields if name.lower() == str(key).lower()), None)
                advice = f"write it as {meant}" if meant else "check its spelling"
                yield Violation(_join(path, key), f"is kept, but is not a known field and has no effect: {advice}")
    elif isinstance(value, list) and shape.each:
        for index, item in enumerate(value):
            yield from unknown_fields(shape.each, item, f"{path}[{index}]")


def _value_errors(shape: Shape, value: Any) -> Iterator[str]:
    if type(value) is int:
        low = -(2**63) if shape.minimum is None else shape.minimum
        high = 2**63 - 1 if shape.maximum is None else shape.maximum
        if not low <= value <= high:
            yield f"must be at least {low}" if value < low else f"must be at most {high}"
    elif isinstance(value, str | list) and shape.longest is not None and len(value) > shape.longest:
        unit = "characters" if isinstance(value, str) else "items"
        yield f"has {len(value)} {unit}: shorten it to {shape.longest}"
    elif isinstance(value, str):
        if shape.enum and value not in shape.enum:
            yield f"{quoted(value)} is not supported: use one of {', '.join(filter(None, shape.enum))}"
        elif shape.pattern and not re.search(shape.pattern, value):
            yield f"is not valid: {shape.advice}"  # without the value, which may be a Secret's


def _duplicates(shape: Shape, items: list[Any], path: str) -> Iterator[Violation]:
    seen = set()
    for index, item in enumerate(items if shape.keyed_by or shape.unique else ()):
        key = item[shape.keyed_by] if shape.keyed_by else item
        if key in seen:
            yield Violation(f"{path}[{index}]", f"{quoted(key)} is listed twice: remove one")
        seen.add(key)


def _missing(shape: Shape, key: str) -> str:
    empty = {"array": " (it may be [])", "object": "" if shape.fields[key].required else " (it may be {})"}
    return f"is required: add it{empty.get(shape.fields[key].type, '')}"


def _same(one: Any, other: Any) -> bool:
    """Not `==` alone, for which true is 1."""
    if type(one) is not type(other):
        return False
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(_same(item, other[key]) for key, item in one.items())
    if isinstance(one, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other)


def _join(path: str, key: object) -> str:
    return f"{path}.{str(key)[:80]}" if path else str(key)[:80]

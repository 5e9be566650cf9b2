"""JSON Schemas of MCP tools: which are accepted, and how values are checked against one.

A tenant writes the schema and a shared router evaluates it. So patterns run on RE2, a reference is never fetched, and a
check has a time limit. Import this only where a tool exists, as jsonschema costs memory.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import re2
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from fissile.model.schema.fields import Json

MAX_SCHEMA_BYTES = 64 * 1024
MAX_SCHEMA_DEPTH = 48
ERRORS_SHOWN = 5

_DATA = ("const", "default", "enum", "examples")
_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
# In place of those that jsonschema brings, which it would evaluate with no bounds.
_NO_METASCHEMAS: Registry[Any] = Registry().with_contents(
    [(uri, {}) for uri in validators.SPECIFICATIONS], default_specification=DRAFT202012
)
_deadline: ContextVar[float] = ContextVar("deadline")


class OutOfTime(Exception): ...


def problem_of(schema: Json, *, is_inferred: bool = False) -> str:
    """Why it cannot be a tool's, in words that follow "the schema". A handler checks the patterns in its own hints."""
    if depth_of(schema) > MAX_SCHEMA_DEPTH:
        return f"is nested more than {MAX_SCHEMA_DEPTH} deep"
    if len(text := json.dumps(schema, separators=(",", ":"))) > MAX_SCHEMA_BYTES:
        return f"is over {MAX_SCHEMA_BYTES // 1024} KiB"
    if schema.get("type") != "object":
        return 'needs "type": "object"'
    try:
        _dialect(schema).check_schema(schema, format_checker=None)
    except SchemaError as error:
        return f"is not valid at {error.json_path}: {error.message[:200]}"
    parts = list(_parts(schema))
    patterns = [one for part in parts for one in (part.get("pattern"), *_keys(part.get("patternProperties")))]
    if not is_inferred and (bad := [one for one in patterns if isinstance(one, str) and not _compiled(one)]):
        return f"has the pattern {bad[0][:200]!r}, which is not RE2's syntax: that has no lookaround or backreference"
    # jsonschema would match those patterns itself. By text, as a reference can make a schema of any value.
    if '"patternProperties":' in text and '"unevaluatedProperties":' in text:
        return "has both patternProperties and unevaluatedProperties: use additionalProperties"
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(_without_dialects(schema)))
    for reference in (part["$ref"] for part in parts if isinstance(part.get("$ref"), str)):
        try:
            resolver.lookup(reference)
        except (Unresolvable, ValueError, TypeError):
            return f"refers to {reference[:200]!r}, which is not in it"
    return ""


class Checker:
    def __init__(self, schema: Json) -> None:
        self._validator = _bounded(_dialect(schema))(_without_dialects(schema), registry=_NO_METASCHEMAS)

    def errors(self, value: object, seconds: float) -> str:
        """What is wrong with the value, or "" if it fits. Raises OutOfTime after that much processor time."""
        _deadline.set(time.thread_time() + seconds)
        try:
            return "; ".join(map(_described, islice(self._validator.iter_errors(value), ERRORS_SHOWN)))
        except RecursionError:
            return "it is nested too deeply to check"
        except (Unresolvable, ArithmeticError, TypeError, ValueError, AttributeError):
            return "it cannot be checked against the schema"


def _described(error: ValidationError) -> str:
    message = error.message if len(error.message) <= 300 else f"{error.message[:100]} ... {error.message[-200:]}"
    return f"{error.json_path[2:][:200]}: {message}" if error.path else message


def _dialect(schema: Json) -> Any:
    named = schema.get("$schema")
    found = validators.validator_for(schema, Draft202012Validator) if isinstance(named, str) else None
    return found if found and found is not validators.Draft3Validator else Draft202012Validator


@cache
def _bounded(dialect: Any) -> Any:
    ours = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique_items,
    }
    keywords = {name: _timed(check) for name, check in (dialect.VALIDATORS | ours).items()}
    return validators.extend(dialect, keywords)


def _timed(check: Callable[..., Any]) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        if time.thread_time() > _deadline.get():
            raise OutOfTime
        return check(*arguments)

    return timed


@lru_cache(256)
def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors, options.max_mem = False, 1 << 20
    try:
        return re2.compile(pattern, options)
    except (re2.error, UnicodeError):
        return None


def _matches(pattern: str, text: str) -> bool:
    if time.thread_time() > _deadline.get():
        raise OutOfTime
    return (compiled := _compiled(pattern)) is None or compiled.search(text) is not None


def _pattern(_validator: Any, pattern: str, value: object, _schema: Json) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Json, value: Any, _schema: Json) -> Iterator[ValidationError]:
    for key in _keys(value):
        for pattern, inner in patterns.items():
            if _matches(pattern, key):
                yield from validator.descend(value[key], inner, path=key)


def _additional_properties(validator: Any, inner: object, value: Any, schema: Json) -> Iterator[ValidationError]:
    known, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    for key in _keys(value):
        if key in known or any(_matches(pattern, key) for pattern in patterns):
            continue
        if inner is False:
            yield ValidationError(f"{key!r} is not one of {list(known)}")
        else:
            yield from validator.descend(value[key], inner, path=key)


def _unique_items(_validator: Any, is_asked: bool, value: object, _schema: Json) -> Iterator[ValidationError]:
    """jsonschema's own compares every pair of objects."""
    if is_asked and isinstance(value, list) and len(set(map(_canonical, value))) < len(value):
        yield ValidationError("an item is repeated")


def _canonical(value: object) -> str:
    """1.0 is 1, and true is not. As text, since a caller could choose numbers whose hashes collide."""
    if isinstance(value, dict):
        return f"{{{','.join(f'{key!r}:{_canonical(value[key])}' for key in sorted(value))}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_canonical, value))}]"
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _keys(value: object) -> list[str]:
    return list(value) if isinstance(value, dict) else []


def depth_of(value: object) -> int:
    depth, level = 0, [value]
    while level := [one for one in level if isinstance(one, dict | list)]:
        depth += 1
        level = [item for one in level for item in (one.values() if isinstance(one, dict) else one)]
    return depth


def _parts(schema: object) -> Iterator[Json]:
    """The schema, and every schema in it."""
    if isinstance(schema, list):
        for item in schema:
            yield from _parts(item)
    elif isinstance(schema, dict):
        yield schema
        for key, item in schema.items():
            if key not in _DATA:
                yield from _parts(list(item.values()) if key in _MAPS and isinstance(item, dict) else item)


def _without_dialects(value: Any) -> Any:
    """At a `$schema`, jsonschema goes on with its own class for that dialect, which has none of our bounds."""
    if isinstance(value, list):
        return [_without_dialects(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: _without_dialects(one) for key, one in value.items() if key != "$schema" or not isinstance(one, str)}


def without_defaults(schemas: list[Json], is_private: Callable[[object], bool]) -> None:
    """Removes those defaults from them."""
    for part in _parts(schemas):
        if "default" in part and is_private(part["default"]):
            del part["default"]

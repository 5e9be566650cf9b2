"""The settings that make a function an MCP tool: their parsers, and their place in a Function's spec."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fissile.base.errors import UserError
from fissile.base.text import read_text
from fissile.model.resources.tool import MAX_DESCRIPTION_LENGTH, MAX_NAME_LENGTH, NAME_PATTERN
from fissile.model.schema.fields import Json, without_nulls
from fissile.model.schema.objectmeta import is_dns_label

EXPOSE = "expose_as_mcp"
PLACES = {
    "tool_name": "toolName",
    "tool_description": "description",
    "tool_input_schema": "inputSchema",
    "tool_output_schema": "outputSchema",
    "tool_alias": "alias",
}
_SCHEMAS = ("tool_input_schema", "tool_output_schema")


def of_settings(settings: Mapping[str, Any]) -> Json:
    """The fields that they declare, with the schemas' files read. Any of the others implies `expose_as_mcp`."""
    found: Json = {key: settings[key] or None for key in PLACES if settings.get(key) is not None}
    found |= {key: _read_schema(found[key], key) for key in _SCHEMAS if found.get(key)}
    if settings.get(EXPOSE) is not None or any(found.values()):
        found[EXPOSE] = settings.get(EXPOSE) is not False or None
    return found


def of_function(spec: Json) -> Json:
    tool = spec.get("tool")
    if not isinstance(tool, dict):
        return dict.fromkeys((EXPOSE, *PLACES))
    return {EXPOSE: True} | {key: tool.get(field) or None for key, field in PLACES.items()}


def write_function(spec: Json, changes: Mapping[str, Any]) -> None:
    if EXPOSE in changes and not changes[EXPOSE]:
        spec.pop("tool", None)
    elif changes.get(EXPOSE) and not isinstance(spec.get("tool"), dict):
        spec["tool"] = {}
    if isinstance(tool := spec.get("tool"), dict):
        for key in PLACES.keys() & changes:
            tool.pop(PLACES[key], None)
            tool |= {PLACES[key]: changes[key]} if changes[key] else {}


def files_in(folder: Path, settings: Mapping[str, Any]) -> Json:
    """A project file's paths start at its folder."""
    return {key: folder / settings[key] for key in _SCHEMAS if isinstance(settings[key], Path)}


def _read_schema(given: Path | str | Mapping[str, Any], key: str) -> Json:
    from fissile.model.toolschemas import problem_of

    where = key if isinstance(given, Mapping) else str(given)
    try:
        text = json.dumps(given) if isinstance(given, Mapping) else read_text(Path(given))
        schema = json.loads(text, parse_constant=_finite, parse_float=_finite)
    except OSError as error:
        raise UserError(f"Cannot read {where}: {error.strerror}.", "Name a file with a JSON Schema.") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"{where} is not JSON: {error}.", "Correct it.") from None
    if problem := problem_of(schema if isinstance(schema, dict) else {}):
        raise UserError(f"The schema in {where} {problem}.", "Correct it.")
    return dict(without_nulls(_with_null_enums(schema)))


def _with_null_enums(value: Any) -> Any:
    """A resource keeps no null as a field's value, and of the keywords only `const` means something with one."""
    if isinstance(value, list):
        return [_with_null_enums(item) for item in value]
    if not isinstance(value, dict):
        return value
    inner = {key: _with_null_enums(item) for key, item in value.items()}
    return inner | {"enum": [None]} if inner.get("const", ...) is None else inner


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"it has {text}")
    return number


def _name(value: object) -> str:
    if isinstance(value, str) and 0 < len(value) <= MAX_NAME_LENGTH and re.match(NAME_PATTERN, value):
        return value
    raise ValueError(f"up to {MAX_NAME_LENGTH} letters, digits, `_` and `-`")


def _description(value: object) -> str:
    if isinstance(value, str) and 0 < len(value.strip()) <= MAX_DESCRIPTION_LENGTH:
        return value.strip()
    raise ValueError(f"a text of up to {MAX_DESCRIPTION_LENGTH} characters")


def _schema(value: object) -> Path | Json:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str | os.PathLike) and value:
        return Path(value)
    raise ValueError("a JSON Schema, or the path of a file with one")


def _alias(value: object) -> str:
    if isinstance(value, str) and is_dns_label(value):
        return value
    raise ValueError("the name of an alias, such as prod")


PARSERS: dict[str, Callable[[Any], Any]] = {
    "tool_name": _name,
    "tool_description": _description,
    "tool_input_schema": _schema,
    "tool_output_schema": _schema,
    "tool_alias": _alias,
}

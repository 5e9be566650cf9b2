"""Validation of raw objects. It is pure, so the CLI, the webhook and the store report the same errors.

What passes `schema_violations` can be stored, and `Kind.parse` can read it.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from fissile.model.kinds import CONFIG_MAP, SECRET, Kind
from fissile.model.schema import conformance
from fissile.model.schema.fields import Json, Metadata, Resource, decoded_size
from fissile.model.schema.objectmeta import metadata_violations
from fissile.model.schema.rules import AdmissionRule, Violation, quoted
from fissile.model.schema.shapes import shape_of

MAX_DATA_BYTES = 1024 * 1024


def schema_violations(kind: Kind[Any], raw: Json, old: Json | None = None) -> list[Violation]:
    """Why a store would refuse `raw`, as a new object or as an update of `old`."""
    raw, old = as_stored(kind, raw), old and as_stored(kind, old)
    if found := conformance.violations(shape_of(kind), raw, old):
        return found
    for field, expected in (("apiVersion", kind.api_version), ("kind", kind.name)):
        if raw.get(field, expected) != expected:
            found.append(Violation(field, f"must be {expected}"))
    try:
        found += metadata_violations(msgspec.convert(raw["metadata"], Metadata))
    except msgspec.ValidationError as error:  # a key that YAML read as a number
        found.append(Violation("metadata", f"{error}: put it in quotes"))
    if kind in (SECRET, CONFIG_MAP):
        found += _data_violations(kind, raw, old)
    return found


def admission_violations(kind: Kind[Any], raw: Json | Resource) -> list[Violation]:
    """Why nothing may act on an object, given raw or as its typed view."""
    try:
        view = raw if isinstance(raw, Resource) else kind.parse(as_stored(kind, raw))
    except msgspec.ValidationError as error:
        assert not isinstance(raw, Resource)
        return schema_violations(kind, raw) or [Violation("", str(error))]
    return [found for rule in kind.rules if isinstance(rule, AdmissionRule) for found in rule.check(view)]


def write_violations(kind: Kind[Any], new: Json, old: Json | None) -> list[Violation]:
    """Why admission refuses a write.

    An unsafe object may have got in while the webhook was down. It must stay possible to label it, to take its
    finalizers off and to delete it; controllers will not act on it in any case.
    """
    if old and (old.get("metadata", {}).get("deletionTimestamp") or old.get("spec") == new.get("spec")):
        return []
    return admission_violations(kind, new)


def unknown_fields(kind: Kind[Any], raw: Json) -> list[Violation]:
    """Fields of the spec that are stored and not acted on. Most are typing mistakes, so they are worth a warning."""
    spec = shape_of(kind).fields.get("spec")
    found = list(conformance.unknown_fields(spec, raw.get("spec"), "spec")) if spec else []
    unsupported = dict(unsupported_fields(kind, raw) if found else ())
    return [Violation(path, unsupported.get(path, message)) for path, message in found]


def unsupported_fields(kind: Kind[Any], raw: Json) -> tuple[Violation, ...]:
    """Fields that are stored, and keep the object from serving. An object that cannot be stored has none."""
    try:
        view: Resource = kind.parse(as_stored(kind, raw))
    except msgspec.ValidationError:
        return ()
    return view.unsupported_fields


def as_stored(kind: Kind[Any], raw: Json) -> Json:
    stored: Json = conformance.normalized(shape_of(kind), raw)
    field = "data" if kind is SECRET else "binaryData"
    if kind in (SECRET, CONFIG_MAP) and isinstance(stored.get(field), dict):
        # Kubernetes decodes these, and so takes the lines that the `base64` program prints.
        stored[field] = {
            key: re.sub("[\r\n]", "", text) if isinstance(text, str) else text for key, text in stored[field].items()
        }
    return stored


def _data_violations(kind: Kind[Any], raw: Json, old: Json | None) -> Iterator[Violation]:
    """Each key becomes a file's name."""
    encoded_field, text_field = ("data", "stringData") if kind is SECRET else ("binaryData", "data")
    sizes: dict[str, int] = {}
    for field in (encoded_field, text_field):
        for key, value in raw.get(field, {}).items():
            if not re.fullmatch(r"(?!\.\Z|\.\.)[-._a-zA-Z0-9]{1,253}", str(key)):
                advice = "use 1 to 253 letters, digits, '-', '_' and '.', other than '.' and not starting with '..'"
                yield Violation(field, f"{quoted(str(key))} is not a valid key: {advice}")
            if key in sizes and kind is CONFIG_MAP:
                yield Violation(field, f"{quoted(str(key))} is also in binaryData: remove one")
            sizes[key] = decoded_size(value) if field == encoded_field else len(value.encode(errors="replace"))
    if sum(sizes.values()) > MAX_DATA_BYTES:
        yield Violation("data", f"the values exceed {MAX_DATA_BYTES} bytes in all: split them over several objects")
    if old and old.get("immutable"):
        for field in ("immutable", "data", "binaryData"):
            if raw.get(field, {}) != old.get(field, {}):
                yield Violation(field, "cannot change once immutable is set: delete the object and create it again")

"""Whether a raw object is acceptable."""

from typing import Any

import msgspec

from fissile.model.kinds import Kind
from fissile.model.objectmeta import metadata_violations
from fissile.model.resources.fields import Json
from fissile.model.rules import Violation


def as_stored(kind: Kind[Any], raw: Json) -> Json:
    return raw


def schema_violations(kind: Kind[Any], raw: Json, old: Json | None = None) -> list[Violation]:
    try:
        return list(metadata_violations(kind.parse(raw).metadata))
    except msgspec.ValidationError as error:
        return [Violation("", str(error))]

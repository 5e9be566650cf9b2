"""What a Function's project file last set, so that the next deploy can tell its edits from everyone else's.

It is a three-way merge of fields, as `kubectl apply` makes one: an edit of the file is applied, a key that has left
the file is undone, and a value that a flag or another tool has set since stays until its key is edited.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import msgspec

from fissile.client.deploy.fields import Fields
from fissile.client.manifests import APPLIED, OVERLAY, json_annotation, set_json_annotation
from fissile.model.resources.revision import digest
from fissile.model.schema.fields import Json

Fingerprint = Callable[[Any], str]


class Applied(msgspec.Struct, frozen=True, omit_defaults=True):
    # By field, digests of the value in the file and of the value that this gave the resource.
    fields: dict[str, tuple[str, str]] = {}
    env_files: list[str] = []  # those inside the project, which later deploys must leave out too
    outranked_env_file: str = ""  # a digest of the file's `env_file`, while a flag's values stand in its place
    is_app: bool | None = None  # the kind of code that the route's default methods were chosen for


class Merge(NamedTuple):
    changes: Fields
    outranked: list[str]  # the file's fields that keep another value


def read(function: Json | None) -> Applied | None:
    return json_annotation(function, APPLIED, Applied) if function else None


def write(function: Json, applied: Applied) -> None:
    set_json_annotation(function, APPLIED, applied)


def merge(file: Fields, last: Applied, live: Fields, fingerprint: Fingerprint = digest) -> Merge:
    merged = Merge({}, [])
    for key in file.keys() | last.fields.keys():
        stated, result = last.fields.get(key, ("", ""))
        is_untouched = fingerprint(live.get(key)) == result
        if key not in file:
            merged.changes.update({key: None} if is_untouched else {})
        elif is_untouched or file[key] == live.get(key) or fingerprint(file[key]) != stated:
            merged.changes[key] = file[key]
        else:
            merged.outranked.append(key)
    merged.outranked.sort()
    return merged


def recorded(
    file: Fields, live: Fields, outranked: Collection[str], fingerprint: Fingerprint = digest
) -> dict[str, tuple[str, str]]:
    """`live` is as the deploy left it."""
    return {
        key: (fingerprint(value), fingerprint(value if key in outranked else live.get(key)))
        for key, value in file.items()
    }


def overlaid(function: Json | None) -> dict[str, tuple[Any, Any]]:
    """By field that is set until the next deploy, as by `dev`, the value before that and its own."""
    return (function and json_annotation(function, OVERLAY, dict[str, tuple[Any, Any]])) or {}


def without_overlay(function: Json | None, live: Fields) -> Fields:
    """The changes that undo it, wherever nobody has set another value since."""
    return {key: before for key, (before, own) in overlaid(function).items() if live.get(key) == own}


def write_overlay(function: Json, live: Fields, overlay: Mapping[str, Any]) -> None:
    if overlay:
        set_json_annotation(function, OVERLAY, {key: (live.get(key), own) for key, own in overlay.items()})
    else:
        (function["metadata"].get("annotations") or {}).pop(OVERLAY, None)

"""Decisions about versions and aliases that the CLI, Pulumi and the services share. No I/O."""

import base64
import hashlib
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from fissile.model import names
from fissile.model.conditions import timestamp
from fissile.model.kinds import CANARY, FUNCTION, FUNCTION_ALIAS, FUNCTION_VERSION, TRIGGER_KINDS, Kind
from fissile.model.resources.alias import FunctionAlias
from fissile.model.resources.canary import CanaryConfig
from fissile.model.resources.environment import Environment
from fissile.model.resources.function import Function
from fissile.model.resources.revision import RevisionSpec
from fissile.model.resources.version import (
    DESCRIPTION_ANNOTATION,
    NAME_LABEL,
    UID_LABEL,
    FunctionVersion,
    FunctionVersionSpec,
    version_name,
)
from fissile.model.resources.versioning import DEFAULT_RETAIN
from fissile.model.schema.fields import Json

NAMING_KINDS: tuple[Kind[Any], ...] = (FUNCTION_ALIAS, CANARY, FUNCTION, *TRIGGER_KINDS)  # what `named_by` takes


def versions_of(function: Function, versions: Iterable[FunctionVersion]) -> dict[str, FunctionVersion]:
    """By name, the oldest first."""
    own = sorted((one for one in versions if one.belongs_to(function)), key=lambda one: one.spec.sequence)
    return {one.metadata.name: one for one in own}


def aliases_of(aliases: Iterable[FunctionAlias]) -> dict[str, FunctionAlias]:
    """One function's, by what callers name. Of `prod` and `FUNCTION.prod`, the older counts."""
    newest_first = sorted(aliases, key=lambda one: (one.metadata.creation_timestamp, one.metadata.name), reverse=True)
    return {one.alias: one for one in newest_first}


def newest(versions: dict[str, FunctionVersion]) -> FunctionVersion | None:
    return next(reversed(versions.values()), None)


def owned_by(function: Function) -> Json:
    """The metadata of an object that goes when the function does."""
    own = function.metadata
    labels = {NAME_LABEL: names.label_value(own.name), UID_LABEL: own.uid}
    return {"labels": labels, "ownerReferences": [FUNCTION.owner_reference(own)]}


def code_digest(revision: RevisionSpec) -> str:
    """Of the archive's bytes where those are known, and otherwise of where the code comes from."""
    code = revision.code
    if code.literal:
        return f"sha256:{hashlib.sha256(base64.b64decode(code.literal)).hexdigest()}"
    source = code.url or " ".join(one.get("image", "") for one in revision.function.podspec.get("containers", []))
    return f"sha256:{code.checksum.sum.lower() or hashlib.sha256(source.encode()).hexdigest()}"


def new_version(
    function: Function,
    revision: tuple[str, RevisionSpec],
    environment: Environment | None,
    taken: Iterable[FunctionVersion],
    description: str = "",
) -> Json:
    """`taken` may have versions of an earlier Function of that name, which are still to be deleted."""
    name, frozen = revision
    sequence = max((one.spec.sequence for one in taken), default=0) + 1
    spec = FunctionVersionSpec(
        function_name=function.metadata.name,
        sequence=sequence,
        snapshot=frozen.function,
        revision=name,
        function_uid=function.metadata.uid,
        function_generation=function.metadata.generation,
        package_digest=code_digest(frozen),
        env_observed_generation=environment.metadata.generation if environment else 0,
        env_runtime_image=frozen.environment.runtime.image if frozen.environment else "",
        published_at=timestamp(),
    )
    metadata = owned_by(function) | ({"annotations": {DESCRIPTION_ANNOTATION: description}} if description else {})
    return FUNCTION_VERSION.manifest(function.key[0], version_name(function.key[1], sequence), metadata, spec=spec)


def moved_to(version: str) -> Json:
    """The merge patch of an alias's spec that gives this version every call."""
    return {"version": version} | dict.fromkeys(("packageDigest", "weight", "secondaryVersion"))


def rollback_target(alias: FunctionAlias) -> str:
    """A split is undone first. Only a lower number counts, so that a second rollback goes further back."""
    current = alias.spec.version or alias.status.resolved_version
    if alias.spec.secondary_version:
        return current
    earlier = [alias.status.resolved_version, *(former.version for former in reversed(alias.status.history))]
    return next((name for name in earlier if 0 < _number(name) < _number(current)), "")


def _number(version: str) -> int:
    digits = version.rpartition("-v")[2]
    return int(digits) if digits.isdecimal() else 0


def named_by(resource: Any) -> Iterator[str]:
    """The names of the versions that an alias, a canary, a Function's destinations or a trigger need."""
    spec = resource.spec
    if isinstance(resource, FunctionAlias):
        found = [spec.version, spec.secondary_version, *resource.shares, rollback_target(resource)]
    elif isinstance(resource, CanaryConfig):
        found = [spec.old_function, spec.new_function] if resource.status.status in ("", "pending") else []
    elif isinstance(resource, Function):
        ends = (spec.invocation.on_success, spec.invocation.on_failure) if spec.invocation else ()
        found = [end.function.version for end in ends if end.function]
    else:
        found = [spec.function_ref.version] if spec.function_ref else []
    return filter(None, found)


def retained(function: Function) -> int | None:
    """How many of the newest versions stay. With no `versioning`, all do."""
    versioning = function.spec.versioning
    return (versioning.retain or DEFAULT_RETAIN) if versioning else None


def surplus(versions: dict[str, FunctionVersion], keep: int, named: Collection[str] = ()) -> list[FunctionVersion]:
    """The newest always stays, as the next number follows from it."""
    return [one for name, one in list(versions.items())[: -max(keep, 1)] if name not in named]

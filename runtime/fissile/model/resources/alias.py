"""FunctionAlias: a name that moves between a function's versions, and may split its calls between two."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from fissile.model.resources.version import is_version_name
from fissile.model.schema.fields import LABEL_ADVICE, Key, Resource, Status, Value
from fissile.model.schema.kind import READY_COLUMNS, Kind, PrinterColumn, Reference, readiness
from fissile.model.schema.objectmeta import is_dns_label
from fissile.model.schema.rules import AdmissionRule, Immutable, SchemaRule, Violation, quoted

RESOLVED, ENV_DRIFT = "Resolved", "EnvDrift"
MOVING = "Moving"  # the reason of Ready, from when the status has the new target until every router has it
KEPT_TARGETS = 10

Shares = dict[str, int]  # by version, in percent. The first is the primary


class FunctionAliasSpec(Value, frozen=True, kw_only=True):
    function_name: Annotated[str, Meta(max_length=253, description="The Function's name.")]
    version: str = ""  # The FunctionVersion that takes its calls.
    package_digest: str = ""  # In place of `version`: the highest version with this digest.
    # The percentage of calls that stay with that version. Unset means all.
    weight: Annotated[int, Meta(ge=0, le=100)] | None = None
    secondary_version: str = ""  # The version that takes the rest.


class FormerTarget(Value, frozen=True, kw_only=True):
    version: str  # The version.
    package_digest: str = ""  # Its digest.
    switched_at: str = ""  # When the alias left it.


class FunctionAliasStatus(Status, frozen=True, kw_only=True):
    resolved_version: str = ""  # The version that routers send its calls to.
    secondary_version: str = ""  # The other one, while its calls are split.
    secondary_weight: int = 0  # That one's percentage.
    history: list[FormerTarget] = []  # The last 10 versions that it has left, the latest last.


class FunctionAlias(Resource, frozen=True, kw_only=True):
    spec: FunctionAliasSpec
    status: FunctionAliasStatus = FunctionAliasStatus()

    @property
    def function(self) -> Key:
        return self.metadata.namespace, self.spec.function_name

    @property
    def alias(self) -> str:
        """What callers name. The object's name may have the function's before it, so each function can have it."""
        return self.metadata.name.removeprefix(f"{self.spec.function_name}.")

    @property
    def shares(self) -> Shares:
        """Those that routers go by."""
        status = self.status
        return split(status.resolved_version, status.secondary_version, status.secondary_weight)

    @property
    def is_moving(self) -> bool:
        ready = self.status.condition("Ready")
        return ready is not None and (ready.reason, ready.observed_generation) == (MOVING, self.metadata.generation)


def split(primary: str, secondary: str, secondary_weight: int) -> Shares:
    if secondary and secondary != primary:
        return {primary: 100 - secondary_weight, secondary: secondary_weight}
    return {primary: 100} if primary else {}


def described(shares: Shares) -> str:
    return " and ".join(f"{name} ({weight}%)" if len(shares) > 1 else name for name, weight in shares.items())


def object_name(function: str, alias: str) -> str:
    return f"{function}.{alias}"


def _violations(alias: FunctionAlias) -> Iterator[Violation]:
    spec, function = alias.spec, alias.spec.function_name
    if not is_dns_label(alias.alias):
        yield Violation("metadata.name", f"must be ALIAS or {function}.ALIAS, and for the alias {LABEL_ADVICE}")
    elif is_version_name(function, alias.alias):
        yield Violation("metadata.name", "has the form of a version's name: choose another, such as prod")
    for path, name in (("spec.version", spec.version), ("spec.secondaryVersion", spec.secondary_version)):
        if name and not is_version_name(function, name):
            yield Violation(path, f"{quoted(name)} is no version of {function}: give one such as {function}-v1")


def _has(name: str) -> str:
    return f"(has(self.{name}) && self.{name} != '')"


FUNCTION_ALIAS = Kind(
    "fission.io/v1",
    "FunctionAlias",
    "functionaliases",
    FunctionAlias,
    rules=(
        SchemaRule(
            "spec",
            "give exactly one of version and packageDigest",
            f"{_has('version')} != {_has('packageDigest')}",
            lambda spec: bool(spec.get("version")) != bool(spec.get("packageDigest")),
        ),
        SchemaRule(
            "spec",
            "give both weight and secondaryVersion, or neither",
            f"has(self.weight) == {_has('secondaryVersion')}",
            lambda spec: ("weight" in spec) == bool(spec.get("secondaryVersion")),
        ),
        SchemaRule(
            "spec",
            "secondaryVersion must be another than version",
            f"!{_has('secondaryVersion')} || !has(self.version) || self.version != self.secondaryVersion",
            lambda spec: not spec.get("secondaryVersion") or spec.get("version") != spec["secondaryVersion"],
        ),
        Immutable("spec.functionName", "an alias stays with its function: create another"),
        AdmissionRule("Its name is `ALIAS` or `FUNCTION.ALIAS`, and its versions are its function's.", _violations),
    ),
    short_names=("fnalias",),
    references=lambda one: [Reference("spec.functionName", "Function", one.spec.function_name)],
    apply_order=36,
    spec_file_prefix="alias",
    printer_columns=(
        PrinterColumn("Function", ".spec.functionName"),
        PrinterColumn("Version", ".status.resolvedVersion"),
        PrinterColumn("Secondary", ".status.secondaryVersion"),
        *READY_COLUMNS,
    ),
    columns={
        "FUNCTION": lambda one: one.spec.function_name,
        "ALIAS": lambda one: one.alias,
        "SERVES": lambda one: ",".join(f"{name}:{weight}" for name, weight in one.shares.items()).removesuffix(":100"),
        "READY": readiness,
    },
    wide_columns={
        "VERSION": lambda one: one.spec.version or one.spec.package_digest,
        "HISTORY": lambda one: ",".join(former.version for former in one.status.history),
    },
)

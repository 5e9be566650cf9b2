"""Revision: all that a worker runs, frozen and named by a hash of its content."""

import hashlib
from collections.abc import Iterator
from functools import cache

import msgspec
from msgspec import structs

from fissile.model.names import revision_stem
from fissile.model.resources.environment import Builder, Environment, EnvironmentSpec, pod_violations
from fissile.model.resources.function import Function, FunctionSpec, PackageRef, reach_violations
from fissile.model.resources.package import Archive, Package
from fissile.model.schema.fields import Resource, Status, Value
from fissile.model.schema.kind import Kind, PrinterColumn
from fissile.model.schema.rules import AdmissionRule, Immutable, Violation

# An Environment names a service account from its tenant's list here, for workload identity.
SERVICE_ACCOUNT_ANNOTATION = "fissile.dev/service-account"
# On a Revision that has loaded: its place among its function's revisions, the oldest lowest.
SEQUENCE_ANNOTATION = "fissile.dev/sequence"


class RevisionSpec(Value, frozen=True, kw_only=True):
    function_name: str  # The Function's name.
    function_uid: str  # The Function's uid.
    function: FunctionSpec  # The Function's spec, without its Package and what changes no worker.
    environment: EnvironmentSpec | None = None  # The Environment's spec, without its builder and pool size.
    service_account: str = ""  # The workers' service account.
    code: Archive = Archive()  # The Package's deployment archive.

    @property
    def name(self) -> str:
        """The Revision's name, which fits a label value."""
        return f"{revision_stem(self.function_name)}-{digest(self)}"


class Revision(Resource, frozen=True, kw_only=True):
    spec: RevisionSpec
    status: Status = Status()

    @property
    def sequence(self) -> int:
        """0 for one that never loaded."""
        text = self.metadata.annotations.get(SEQUENCE_ANNOTATION, "")
        return int(text) if text.isdecimal() and len(text) < 20 else 0


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(_content(value), order="sorted")).hexdigest()[:16]


def _content(value: object) -> object:
    """Leaves defaults out, so that neither a spelled-out zero nor a field added later changes a name."""
    if isinstance(value, list):
        return [_content(item) for item in value]
    if not isinstance(value, Value):
        return value
    return {
        field.encode_name: _content(item)
        for field, default in _defaults(type(value))
        if (item := getattr(value, field.name)) != default
    }


@cache
def _defaults(view: type[Value]) -> list[tuple[structs.FieldInfo, object]]:
    return [
        (field, field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory())
        for field in structs.fields(view)
    ]


def revision_of(function: Function, environment: Environment | None, package: Package | None) -> RevisionSpec:
    """What these three amount to. A container function has no Environment and no Package."""
    # The code itself is in the hash, so which Package carries it makes no difference.
    spec = structs.replace(function.spec, package=structs.replace(function.spec.package, ref=PackageRef()))
    return RevisionSpec(
        function_name=function.metadata.name,
        function_uid=function.metadata.uid,
        function=spec.for_workers(),
        # A running worker depends on neither of these.
        environment=structs.replace(environment.spec, builder=Builder(), poolsize=0) if environment else None,
        service_account=environment.metadata.annotations.get(SERVICE_ACCOUNT_ANNOTATION, "") if environment else "",
        code=package.spec.deployment if package else Archive(),
    )


def _content_violations(revision: Revision) -> Iterator[Violation]:
    """A Revision that is written by hand gets no more than a Function and an Environment would."""
    spec = revision.spec
    parts = [("function", reach_violations(Function(metadata=revision.metadata, spec=spec.function)))]
    if spec.environment:
        parts.append(("environment", pod_violations(spec.environment)))
    for field, violations in parts:
        for path, message in violations:
            yield Violation(f"spec.{field}{path.removeprefix('spec')}", message)


REVISION = Kind(
    "fissile.dev/v1",
    "Revision",
    "revisions",
    Revision,
    user_written=False,
    rules=(
        Immutable("spec", "a Revision never changes: edit its Function, which makes a new one"),
        AdmissionRule("Its function and environment meet the admission rules of those kinds.", _content_violations),
    ),
    printer_columns=(
        PrinterColumn("Function", ".spec.functionName"),
        PrinterColumn("Image", ".spec.environment.runtime.image"),
    ),
)

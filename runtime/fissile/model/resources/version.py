"""FunctionVersion: a numbered name for one of a Function's Revisions, which keeps it from being deleted."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, field, structs

from fissile.model import names
from fissile.model.resources.function import Function, FunctionSpec, FunctionStatus, reach_violations
from fissile.model.schema.fields import Key, Metadata, OwnerReference, Resource, Status, Value
from fissile.model.schema.kind import READY_COLUMNS, Kind, PrinterColumn, Reference, readiness
from fissile.model.schema.rules import AdmissionRule, Immutable, Violation

DESCRIPTION_ANNOTATION = "fission.io/description"
NAME_LABEL, UID_LABEL = "fission.io/function-name", "fission.io/function-uid"


class FunctionVersionSpec(Value, frozen=True, kw_only=True):
    function_name: Annotated[str, Meta(max_length=253, description="The Function's name.")]
    sequence: Annotated[int, Meta(ge=1, le=2**53, description="Its number.")]
    snapshot: FunctionSpec  # The Function's spec when it was published.
    revision: str = ""  # The Revision that it runs. Unset, one is made of the snapshot and the Package that that names.
    function_uid: str = field(default="", name="functionUID")  # The Function's uid then.
    function_generation: int = 0  # The Function's generation then.
    package_digest: str = ""  # Of its code, as `sha256:HEX`, or of a container's images.
    env_observed_generation: int = 0  # The Environment's generation then.
    env_runtime_image: str = ""  # The Environment's runtime image then.
    published_at: str = ""  # When it was published.


class FunctionVersionStatus(Status, frozen=True, kw_only=True):
    revision: str = ""  # The Revision that it runs.
    loaded: bool = False  # Whether that has been seen to load.


class FunctionVersion(Resource, frozen=True, kw_only=True):
    spec: FunctionVersionSpec
    status: FunctionVersionStatus = FunctionVersionStatus()

    @property
    def function(self) -> Key:
        return self.metadata.namespace, self.spec.function_name

    @property
    def revision(self) -> str:
        return self.spec.revision or self.status.revision

    @property
    def worker_revision(self) -> str:
        """What its workers hold. They are its own, so that nothing that is done to the function disturbs them."""
        return self.revision and f"{self.revision}.v{self.spec.sequence}"

    @property
    def description(self) -> str:
        return self.metadata.annotations.get(DESCRIPTION_ANNOTATION, "")

    def belongs_to(self, function: Function) -> bool:
        """Not if an earlier Function of that name owns it. One from a backup has no owner."""
        owners = [one.uid for one in self.metadata.owner_references if one.kind == "Function"]
        return self.function == function.key and (not owners or function.metadata.uid in owners)

    def as_function(self, function: Function) -> Function:
        """As scalers and routers see it: a function of its own, named `FUNCTION:VERSION`, with this version's uid."""
        own, snapshot = function.metadata, self.spec.snapshot
        metadata = Metadata(
            name=names.qualified(own.name, self.metadata.name),
            namespace=own.namespace,
            uid=self.metadata.uid,
            resource_version=own.resource_version,
            labels=own.labels,
            annotations=own.annotations,
            owner_references=[OwnerReference(name=own.name, uid=own.uid)],
        )
        # These change no worker, so they are in no Revision.
        spec = structs.replace(
            snapshot, provisioned_concurrency=function.spec.provisioned_concurrency, state=function.spec.state
        )
        status = FunctionStatus(
            serving_revision=self.worker_revision,
            serving_style="app" if snapshot.is_app else snapshot.style,
            start_seconds=function.status.start_seconds,
        )
        return Function(metadata=metadata, spec=spec, status=status)


def version_name(function: str, sequence: int) -> str:
    return f"{function}-v{sequence}"


def full_name(function: str, text: str) -> str:
    """`3` and `v3` stand for `FUNCTION-v3`."""
    return f"{function}-v{number}" if (number := text.removeprefix("v")).isdecimal() else text


def is_version_name(function: str, name: str) -> bool:
    return name.startswith(f"{function}-v") and name[len(function) + 2 :].isdecimal()


def _violations(version: FunctionVersion) -> Iterator[Violation]:
    spec = version.spec
    if version.metadata.name != (name := version_name(spec.function_name, spec.sequence)):
        yield Violation("metadata.name", f"must be {name}, after its function and its sequence")
    for path, message in reach_violations(Function(metadata=version.metadata, spec=spec.snapshot)):
        yield Violation(f"spec.snapshot{path.removeprefix('spec')}", message)


FUNCTION_VERSION = Kind(
    "fission.io/v1",
    "FunctionVersion",
    "functionversions",
    FunctionVersion,
    rules=(
        Immutable("spec", "a version never changes: publish a new one"),
        AdmissionRule("It is named `FUNCTION-vSEQUENCE`, and its snapshot meets a Function's rules.", _violations),
    ),
    short_names=("fnver",),
    references=lambda one: [Reference("spec.functionName", "Function", one.spec.function_name)],
    apply_order=33,
    printer_columns=(
        PrinterColumn("Function", ".spec.functionName"),
        PrinterColumn("Revision", ".status.revision"),
        *READY_COLUMNS,
    ),
    columns={
        "PUBLISHED": lambda one: one.spec.published_at or one.metadata.creation_timestamp,
        "REVISION": lambda one: one.revision,
        "READY": readiness,
        "DESCRIPTION": lambda one: one.description,
    },
    wide_columns={"DIGEST": lambda one: one.spec.package_digest, "IMAGE": lambda one: one.spec.env_runtime_image},
)

"""Package: a function's source or deployable code."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, field

from fissile.model.resources.references import foreign_namespace
from fissile.model.schema.fields import Base64, EnvironmentRef, NewerField, Resource, Status, Value, decoded_size
from fissile.model.schema.kind import READY_COLUMNS, Kind, PrinterColumn
from fissile.model.schema.rules import AdmissionRule, SchemaRule, Violation

MAX_LITERAL_BYTES = 256 * 1024

BuildStatus = Literal["", "pending", "running", "succeeded", "failed", "none"]


class Checksum(Value, frozen=True, kw_only=True):
    type: str = ""  # `sha256`, or empty for no checksum.
    sum: str = ""  # The digest, in hexadecimal.


class Archive(Value, frozen=True, kw_only=True):
    # `oci` is from later Fission releases. It is stored, and counts as empty.
    type: Literal["", "literal", "url", "oci"] = ""
    literal: Annotated[Base64, Meta(description="Base64. Wins over url.")] = ""
    url: str = ""  # Where to download it.
    checksum: Checksum = Checksum()  # What the download must match.
    filename: str = ""  # The name that a single file had, for its type and for tracebacks.

    newer_fields: ClassVar = {
        "oci": NewerField(
            "upload the code with `fissile pkg update`",
            lambda image, archive: not image or not (archive.empty or archive.type == "oci"),
        )
    }

    @property
    def empty(self) -> bool:
        return not self.literal and not self.url


class PackageSpec(Value, frozen=True, kw_only=True):
    environment: EnvironmentRef  # The Environment that builds and runs it.
    source: Archive = Archive()  # Source to build.
    deployment: Archive = Archive()  # Code that is ready to run. A build writes its result here.
    buildcmd: str = ""  # The build command, instead of the Environment's.


class BuildRecord(Value, frozen=True, kw_only=True):
    """The build that the status describes. `model.builds` gives the digests their meaning."""

    id: str = ""  # The build's id.
    source: str = ""  # A digest of the source and the Package's build command.
    builder: str = ""  # A digest of the builder's image and settings.
    toolchain: Annotated[str, Meta(description="What the builder's image stood for in this install.")] = ""
    deployment: str = ""  # A digest of the archive that it made.
    group: Annotated[str, Meta(description="The builder that runs it.")] = ""
    log_start: Annotated[int, Meta(description="How many characters of the log came before buildlog.")] = 0
    fresh: bool = False  # Asks the pending build to use no cached dependencies.


class PackageStatus(Status, frozen=True, kw_only=True):
    build_status: BuildStatus = field(default="", name="buildstatus")  # Setting it to pending asks for a build.
    build_log: str = field(default="", name="buildlog")  # The end of the build's output.
    last_update_timestamp: str = ""  # When the status was last written.
    build: BuildRecord = BuildRecord()  # The inputs and the result of the build that this status describes.


class Package(Resource, frozen=True, kw_only=True):
    spec: PackageSpec
    status: PackageStatus = PackageStatus()

    @property
    def unsupported_fields(self) -> tuple[Violation, ...]:
        """A build of the source replaces the deployment archive, whatever that was."""
        found = super().unsupported_fields
        return found if self.spec.source.empty else tuple(one for one in found if one.path.startswith("spec.source"))


def _large_literals(package: Package) -> Iterator[Violation]:
    for name, archive in (("source", package.spec.source), ("deployment", package.spec.deployment)):
        size = decoded_size(archive.literal)
        if size > MAX_LITERAL_BYTES:
            message = f"holds {size} bytes and the limit is {MAX_LITERAL_BYTES}: upload the archive and give its url"
            yield Violation(f"spec.{name}.literal", message)


def build_status(package: Package) -> str:
    """The status's, or what it will be once the builder has written one."""
    spec = package.spec
    return package.status.build_status or ("pending" if spec.deployment.empty and not spec.source.empty else "none")


PACKAGE = Kind(
    "fission.io/v1",
    "Package",
    "packages",
    Package,
    rules=(
        *(
            SchemaRule(
                f"spec.{archive}.checksum",
                "only SHA-256 is supported: set type to 'sha256', or leave both type and sum out",
                "has(self.type) && self.type != '' ? self.type == 'sha256' : !has(self.sum) || self.sum == ''",
                lambda checksum: checksum["type"] == "sha256" if checksum.get("type") else not checksum.get("sum"),
            )
            for archive in ("source", "deployment")
        ),
        AdmissionRule("A literal archive holds at most 256 KiB.", _large_literals),
        AdmissionRule(
            "The Environment is in the same namespace.",
            lambda one: foreign_namespace(one, "spec.environment.namespace", one.spec.environment.namespace),
        ),
    ),
    short_names=("pkg",),
    apply_order=20,
    printer_columns=(
        PrinterColumn("Environment", ".spec.environment.name"),
        PrinterColumn("Build", ".status.buildstatus"),
        *READY_COLUMNS,
    ),
    columns={
        "BUILD_STATUS": build_status,
        "ENV": lambda one: one.spec.environment.name,
        "LASTUPDATEDAT": lambda one: one.status.last_update_timestamp,
    },
    wide_columns={"BUILDCMD": lambda one: one.spec.buildcmd},
)

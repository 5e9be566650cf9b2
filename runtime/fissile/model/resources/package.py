"""Package: a function's source or deployable code."""

from typing import Annotated, Literal

from msgspec import Meta, field

from fissile.model.resources.fields import EnvironmentRef, Resource, Status, Value

MAX_LITERAL_BYTES = 256 * 1024

BuildStatus = Literal["", "pending", "running", "succeeded", "failed", "none"]


class Checksum(Value, frozen=True, kw_only=True):
    type: str = ""
    sum: str = ""


class Archive(Value, frozen=True, kw_only=True):
    type: Literal["", "literal", "url"] = ""
    literal: Annotated[str, Meta(extra_json_schema={"format": "byte"}, description="Base64. Wins over url.")] = ""
    url: str = ""
    checksum: Checksum = Checksum()

    @property
    def empty(self) -> bool:
        return not self.literal and not self.url


class PackageSpec(Value, frozen=True, kw_only=True):
    environment: EnvironmentRef
    source: Archive = Archive()
    deployment: Archive = Archive()
    buildcmd: str = ""


class PackageStatus(Status, frozen=True, kw_only=True):
    build_status: BuildStatus = field(default="", name="buildstatus")
    build_log: str = field(default="", name="buildlog")
    last_update_timestamp: str = ""


class Package(Resource, frozen=True, kw_only=True):
    spec: PackageSpec
    status: PackageStatus = PackageStatus()

"""Revision: all that a worker runs, frozen and named by a hash of its content."""

import hashlib

import msgspec
from msgspec import structs

from fissile.model.resources.environment import Builder, Environment, EnvironmentSpec
from fissile.model.resources.fields import Resource, Status, Value
from fissile.model.resources.function import Function, FunctionSpec, PackageRef
from fissile.model.resources.package import Archive, Package

# An Environment names a service account from its tenant's list here, for workload identity.
SERVICE_ACCOUNT_ANNOTATION = "fissile.dev/service-account"


class RevisionSpec(Value, frozen=True, kw_only=True):
    function_name: str
    function_uid: str
    function: FunctionSpec
    environment: EnvironmentSpec | None = None
    service_account: str = ""
    code: Archive = Archive()

    @property
    def name(self) -> str:
        """The Revision's name, which fits a label value."""
        return f"{self.function_name[:46].rstrip('-.')}-{digest(self)}"


class Revision(Resource, frozen=True, kw_only=True):
    spec: RevisionSpec
    status: Status = Status()


def digest(value: object) -> str:
    # Defaults are left out of the encoding, so a field added later changes no existing name.
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def runtime_of(environment: Environment) -> EnvironmentSpec:
    """The part of an Environment that a running worker depends on."""
    return structs.replace(environment.spec, builder=Builder(), poolsize=0)


def revision_of(function: Function, environment: Environment | None, package: Package | None) -> RevisionSpec:
    """What these three amount to. A container function has no Environment and no Package."""
    # The code itself is in the hash, so which Package carries it makes no difference.
    spec = structs.replace(function.spec, package=structs.replace(function.spec.package, ref=PackageRef()))
    return RevisionSpec(
        function_name=function.metadata.name,
        function_uid=function.metadata.uid,
        function=spec,
        environment=runtime_of(environment) if environment else None,
        service_account=environment.metadata.annotations.get(SERVICE_ACCOUNT_ANNOTATION, "") if environment else "",
        code=package.spec.deployment if package else Archive(),
    )

"""Checks that a Function, its Environment and its Package amount to something that may run."""

from typing import Any

from fissile.model import builds
from fissile.model.kinds import ENVIRONMENT, FUNCTION, Kind
from fissile.model.resources.environment import Environment
from fissile.model.resources.function import Function
from fissile.model.resources.package import Package
from fissile.model.resources.revision import RevisionSpec, revision_of
from fissile.model.schema.fields import UNSUPPORTED_FIELD, Resource
from fissile.model.schema.rules import summary
from fissile.model.validation import admission_violations
from fissile.services.executor.inputs import Blocked

BUILD_LOG_TAIL = 2000


def latest_revision(function: Function, environment: Environment | None, package: Package | None) -> RevisionSpec:
    """Raises Blocked."""
    if function.spec.executor == "container":
        return revision_of(function, None, None)
    if environment is None:
        raise environment_missing(function.spec.environment.name)
    if blocked := package_blocks(function, environment, package):
        raise blocked
    return revision_of(function, environment, package)


def environment_missing(name: str) -> Blocked:
    return Blocked("EnvironmentNotFound", f"Environment {name!r} does not exist. Create it with `fissile env create`.")


def package_blocks(function: Function, environment: Environment | None, package: Package | None) -> Blocked | None:
    name = function.spec.package.ref.name
    if package is None:
        return Blocked("PackageNotFound", f"Package {name!r} does not exist. Create it with `fissile pkg create`.")
    spec, status = package.spec, package.status
    if blocked := unsupported(package):
        return blocked
    if spec.deployment.empty and spec.source.empty:
        return Blocked("PackageEmpty", f"Package {name} holds no code. Give it some with `fissile pkg update`.")
    build_state = builds.build_state(package, environment)
    if build_state == "failed":
        message = f"The build of Package {name} failed:\n{status.build_log[-BUILD_LOG_TAIL:]}"
        return Blocked("PackageBuildFailed", message)
    if build_state == "pending":
        return Blocked("Building", f"Package {name} is being built.", temporary=True)
    return None


def check_admission(function: Function, environment: Environment | None) -> None:
    """Repeats the webhook's checks, which an object may have slipped past while that was down. Raises Blocked."""
    if blocked := inadmissible(FUNCTION, function) or (environment and inadmissible(ENVIRONMENT, environment)):
        raise blocked


def inadmissible(kind: Kind[Any], resource: Resource) -> Blocked | None:
    if violations := admission_violations(kind, resource):
        return Blocked("Refused", summary(kind.name, resource.metadata.name, violations))
    return unsupported(resource)


def unsupported(resource: Resource | None) -> Blocked | None:
    if resource and resource.unsupported:
        return Blocked(UNSUPPORTED_FIELD, f"{type(resource).__name__} {resource.metadata.name}: {resource.unsupported}")
    return None


def reserved(namespace: str, forbidden: str | None) -> Blocked | None:
    if namespace == forbidden:
        return Blocked("Refused", f"Namespace {namespace} holds the platform's keys. Use another namespace.")
    return None

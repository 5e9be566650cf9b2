"""A Package's build state: whether its deployment archive is up to date with its source.

A status may be older than the spec beside it. It records what it was made from, so the builder manager, the
executor and a waiting client all reach the same result the moment that a spec changes.
"""

from typing import Literal

from fissile.model.resources.environment import Environment
from fissile.model.resources.package import Package, PackageSpec
from fissile.model.resources.revision import digest

# An Environment's annotations. The timeout may be on a Package too, which wins.
SECRET_ANNOTATION = "fissile.dev/build-secret"
TIMEOUT_ANNOTATION = "fissile.dev/build-timeout"
DEFAULT_SECRET = "fissile-build"  # used where it exists, unless the Environment names another
BUILDER_READY = "BuilderReady"  # an Environment's condition

PackageBuildState = Literal["none", "pending", "succeeded", "failed"]


def source_digest(spec: PackageSpec) -> str:
    return digest([spec.environment.name, spec.source, spec.buildcmd])


def builder_digest(spec: PackageSpec, environment: Environment | None) -> str:
    if environment is None:
        return "missing"
    builder = environment.spec.builder
    return digest([builder.image, spec.buildcmd or builder.command, environment.spec.keep_archive])


def build_state(package: Package, environment: Environment | None) -> PackageBuildState:
    """`none`: the deployment archive is the user's own. Without its Environment, a build's result stands."""
    spec, status, record = package.spec, package.status.build_status, package.status.build
    if package.unsupported_fields:
        return "failed"
    if spec.source.empty:
        return "failed" if spec.deployment.empty else "none"
    if status in ("pending", "running"):
        return "pending"
    # Another writer's status, such as one restored from Fission, has no record and is taken at its word.
    if record.source or status not in ("succeeded", "failed"):
        if not spec.deployment.empty and digest(spec.deployment) != record.deployment:
            return "none"
        if source_digest(spec) != record.source:
            return "pending"
        if status != "none" and environment and builder_digest(spec, environment) != record.builder:
            return "pending"
    if status == "failed":
        return "failed"
    return "pending" if spec.deployment.empty else "succeeded" if status == "succeeded" else "none"

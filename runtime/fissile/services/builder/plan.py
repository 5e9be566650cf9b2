"""The build plan: the builder, command and timeout that a Package and its Environment ask for. No I/O."""

import re
import sys
from dataclasses import dataclass
from typing import Any

from fissile.agent.builds import shell
from fissile.base.errors import UserError
from fissile.base.units import parse_duration
from fissile.model import builds, names
from fissile.model.builtins import builtin_for
from fissile.model.kinds import ENVIRONMENT, PACKAGE, Kind
from fissile.model.resources.environment import Environment
from fissile.model.resources.package import BuildRecord, Package
from fissile.model.resources.revision import digest
from fissile.model.schema.fields import UNSUPPORTED_FIELD, Resource
from fissile.model.schema.rules import summary
from fissile.model.validation import admission_violations
from fissile.protocol.builds import BuildFailed
from fissile.settings.builder import BuilderSettings
from fissile.settings.workers import WorkerSettings
from fissile.workers.base import Group, Template

CONTAINER = "builder"
LONGEST_SECONDS = 6 * 3600
GRACE_SECONDS = 5

_SHELL_SYNTAX = re.compile(r"[;|&$()<>`\n\r\0]")
_STOCK_SCRIPTS = ("/usr/local/bin/build", "/build")
_NOT_INHERITED = "azure.workload.identity/"


@dataclass(frozen=True)
class BuilderConfig:
    """What the install contributes to a build: its settings, and the toolchains behind the built-in builders."""

    settings: BuilderSettings
    pods: WorkerSettings | None  # None on the embedded node
    reserved_namespace: str | None = None

    def builtin(self, environment: Environment) -> str | None:
        return builtin_for(environment.spec.builder.image, stock=self.pods is None or self.pods.map_stock_images)

    def runs_locally(self, environment: Environment) -> bool:
        return self.pods is None and bool(self.builtin(environment))

    def toolchain(self, environment: Environment | None) -> str:
        """An upgrade may put another compiler behind the same symbolic name."""
        builtin = self.builtin(environment) if environment else None
        if self.pods:
            return self.pods.images.get(builtin or "", "")
        return sys.implementation.cache_tag if builtin == "python-builder" else ""

    def record(self, package: Package, environment: Environment | None) -> BuildRecord:
        """The inputs that a build would have now."""
        return BuildRecord(
            source=builds.source_digest(package.spec),
            builder=builds.builder_digest(package.spec, environment),
            toolchain=self.toolchain(environment),
        )

    def build_state(self, package: Package, environment: Environment | None) -> builds.PackageBuildState:
        found, record = builds.build_state(package, environment), package.status.build
        was_built = found != "none" and record.source and not package.spec.source.empty
        return "pending" if was_built and environment and record.toolchain != self.toolchain(environment) else found


@dataclass(frozen=True, kw_only=True)
class BuildPlan:
    group: Group  # its name lacks the number of the builder
    command: list[str]
    timeout: float
    keep_archive: bool
    layered: bool
    secret: str  # empty for the namespace's default, which need not exist
    on_this_machine: bool  # its tools are the embedded node's own


def same_inputs(one: BuildRecord, other: BuildRecord) -> bool:
    return (one.source, one.builder, one.toolchain) == (other.source, other.builder, other.toolchain)


def plan_for(package: Package, environment: Environment | None, config: BuilderConfig) -> BuildPlan:
    """Raises BuildFailed."""
    _admit(PACKAGE, package, config)
    if environment is None:
        message = f"Environment {package.spec.environment.name!r} does not exist. Create it with `fissile env create`."
        raise BuildFailed("EnvironmentNotFound", message)
    group = builder_of(environment, config)
    text = package.spec.buildcmd or environment.spec.builder.command
    if found := _SHELL_SYNTAX.search(text.strip()):
        message = f"the build command has {found[0]!r}, but no shell runs it. Put it in build.sh, and name ./build.sh."
        raise BuildFailed("BadCommand", message)
    command = text.split()
    if command and command[0] in _STOCK_SCRIPTS and config.builtin(environment):
        command[0] = "build"
    return BuildPlan(
        group=group,
        command=command,
        timeout=_timeout(environment.metadata.annotations | package.metadata.annotations, config.settings),
        keep_archive=environment.spec.keep_archive,
        layered=bool(config.builtin(environment)) and command in ([], ["build"]),
        secret=environment.metadata.annotations.get(builds.SECRET_ANNOTATION, ""),
        on_this_machine=config.runs_locally(environment),
    )


def _admit(kind: Kind[Any], resource: Resource, config: BuilderConfig) -> None:
    if resource.metadata.namespace == config.reserved_namespace:
        raise BuildFailed("Refused", "this namespace holds the platform's keys. Use another.")
    if violations := admission_violations(kind, resource):
        raise BuildFailed("Refused", summary(kind.name, resource.metadata.name, violations))


def builder_of(environment: Environment, config: BuilderConfig) -> Group:
    """Its name lacks the number of the builder. Raises BuildFailed."""
    name = environment.metadata.name
    _admit(ENVIRONMENT, environment, config)
    if environment.unsupported:
        raise BuildFailed(UNSUPPORTED_FIELD, f"Environment {name!r}: {environment.unsupported}")
    if environment.spec.version < 2:
        raise BuildFailed("NoBuilder", f"Environment {name!r} is of version 1, which cannot build. Use version 2 or 3.")
    if not environment.spec.builder.image:
        message = f"Environment {name!r} has no builder. Give it one with `fissile env update --builder IMAGE`."
        raise BuildFailed("NoBuilder", message)
    return _group(environment, config)


def _timeout(annotations: dict[str, str], settings: BuilderSettings) -> float:
    if (text := annotations.get(builds.TIMEOUT_ANNOTATION)) is None:
        return settings.timeout_seconds
    try:
        seconds = parse_duration(text.strip())
    except UserError as error:
        raise BuildFailed("BadTimeout", f"the annotation {builds.TIMEOUT_ANNOTATION}: {error}") from None
    if not 1 <= seconds <= LONGEST_SECONDS:
        raise BuildFailed("BadTimeout", f"the annotation {builds.TIMEOUT_ANNOTATION} must be from 1s to 6h")
    return seconds


def _group(environment: Environment, config: BuilderConfig) -> Group:
    """It gets no service account and no annotations, so a dependency's install script has no cloud identity."""
    metadata, builder = environment.metadata, environment.spec.builder
    # The last layer replaces any command of the user's, but for `args`, which the loop ignores.
    ours = {"containers": [{"name": CONTAINER, "command": shell.container_command()}]}
    template = Template(
        purpose="builder",
        container_name=CONTAINER,
        image=builder.image,
        container=builder.container | {"name": CONTAINER},
        podspecs=(builder.podspec, {} if config.runs_locally(environment) else ours),
        grace_seconds=GRACE_SECONDS,
        pull_secret=environment.spec.image_pull_secret,
        external_network=environment.spec.allow_access_to_external_network,
    )
    # Whatever would roll the pod makes another group, so that no build starts on a pod that is about to be replaced.
    version = digest([template.hashed(), metadata.uid, config.toolchain(environment), config.pods])
    inherited = {key: value for key, value in metadata.labels.items() if not key.startswith(_NOT_INHERITED)}
    own = {"owner": "buildermgr", "envName": names.label_value(metadata.name), "envNamespace": metadata.namespace}
    return Group(
        namespace=metadata.namespace,
        name=f"builder-{metadata.name.replace('.', '-')[:24]}-{version[:10]}",
        owner=ENVIRONMENT.owner_reference(metadata),
        template=template,
        version=version,
        size=1,
        labels=inherited | own,
    )

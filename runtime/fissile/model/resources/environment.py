"""Environment: a language runtime, its builder and its warm pool."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, field

from fissile.model.pods.safety import container_rules, pod_rules, unsafe_container, unsafe_pod
from fissile.model.schema.fields import Container, PodSpec, Resource, Resources, Status, Value
from fissile.model.schema.kind import READY_COLUMNS, Kind, PrinterColumn, readiness, request_and_limit
from fissile.model.schema.rules import AdmissionRule, Immutable, Violation, quoted

LEGACY_POOL_SIZE = 3


class Runtime(Value, frozen=True, kw_only=True):
    image: str  # The language server's image, or `builtin:python` and the like.
    container: Container = {}  # Merged into the worker's main container.
    podspec: PodSpec = {}  # Merged into the worker's pod.


class Builder(Value, frozen=True, kw_only=True):
    image: str = ""  # The builder's image.
    command: str = ""  # The build command, unless a Package gives its own.
    container: Container = {}  # Merged into the builder's main container.
    podspec: PodSpec = {}  # Merged into the builder's pod.


class EnvironmentSpec(Value, frozen=True, kw_only=True):
    version: Annotated[int, Meta(ge=1, le=3, description="The interface that the image speaks.")]
    runtime: Runtime  # What runs the functions.
    builder: Builder = Builder()  # What builds their source.
    # With infinite, all its functions share workers.
    allowed_functions_per_container: Literal["single", "infinite"] = "single"
    allow_access_to_external_network: bool = False  # With Istio, lets workers reach outside the mesh.
    resources: Resources = {}  # Each worker's CPU and memory.
    poolsize: Annotated[int, Meta(ge=0, description="Warm workers. Versions 1 and 2 always get 3.")] = 0
    termination_grace_period: Annotated[int, Meta(ge=0)] = 0  # Seconds that a stopping worker may take.
    # Hands archives to the runtime without unpacking them.
    keep_archive: bool = field(default=False, name="keeparchive")
    image_pull_secret: str = field(default="", name="imagepullsecret")  # The Secret for pulling the images.

    @property
    def shared(self) -> bool:
        return self.allowed_functions_per_container == "infinite"

    @property
    def warm_workers(self) -> int:
        if self.shared:
            return 1
        return self.poolsize if self.version >= 3 else LEGACY_POOL_SIZE


class Environment(Resource, frozen=True, kw_only=True):
    spec: EnvironmentSpec
    status: Status = Status()


def pod_violations(spec: EnvironmentSpec) -> Iterator[Violation]:
    parts: dict[str, Runtime | Builder] = {"spec.runtime": spec.runtime, "spec.builder": spec.builder}
    for path, part in parts.items():
        yield from unsafe_pod(part.podspec, f"{path}.podspec")
        yield from unsafe_container(part.container, f"{path}.container")


def _misnamed_runtime(environment: Environment) -> Iterator[Violation]:
    """Under another name it would be a second server in the pod, not a change to the first."""
    runtime, name = environment.spec.runtime, environment.metadata.name
    containers = runtime.podspec.get("containers")
    for index, container in enumerate(containers if isinstance(containers, list) and runtime.image else ()):
        if not isinstance(container, dict) or container.get("command"):
            continue
        if container.get("image") == runtime.image and container.get("name") != name:
            message = f"this container runs the runtime's image: name it {quoted(name)}, or give it a command"
            yield Violation(f"spec.runtime.podspec.containers[{index}].name", message)


ENVIRONMENT = Kind(
    "fission.io/v1",
    "Environment",
    "environments",
    Environment,
    rules=(
        Immutable("spec.version", "cannot change: create another Environment"),
        *pod_rules("spec.runtime.podspec"),
        *pod_rules("spec.builder.podspec"),
        *container_rules("spec.runtime.container"),
        *container_rules("spec.builder.container"),
        AdmissionRule(
            "Pod specs and containers hold only fields that are safe for running users' code.",
            lambda environment: pod_violations(environment.spec),
        ),
        AdmissionRule(
            "A container that runs the runtime's image has the Environment's name, or a command.", _misnamed_runtime
        ),
    ),
    dependencies=lambda one: [("Secret", one.spec.image_pull_secret)],
    apply_order=10,
    spec_file_prefix="env",
    printer_columns=(
        PrinterColumn("Image", ".spec.runtime.image"),
        PrinterColumn("Builder", ".spec.builder.image", wide=True),
        PrinterColumn("Version", ".spec.version", "integer"),
        PrinterColumn("Pool", ".spec.poolsize", "integer"),
        *READY_COLUMNS,
    ),
    columns={
        "IMAGE": lambda one: one.spec.runtime.image,
        "BUILDER": lambda one: one.spec.builder.image,
        "POOLSIZE": lambda one: one.spec.warm_workers,
        "READY": readiness,
    },
    wide_columns={
        "VERSION": lambda one: one.spec.version,
        "CPU": lambda one: request_and_limit(one.spec.resources, "cpu"),
        "MEMORY": lambda one: request_and_limit(one.spec.resources, "memory"),
        "EXTNET": lambda one: one.spec.allow_access_to_external_network,
        "GRACEPERIOD": lambda one: one.spec.termination_grace_period,
    },
)

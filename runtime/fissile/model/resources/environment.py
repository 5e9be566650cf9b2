"""Environment: a language runtime, its builder and its warm pool."""

from typing import Annotated, Literal

from msgspec import Meta, field

from fissile.model.resources.fields import Container, PodSpec, Resource, Resources, Status, Value

LEGACY_POOL_SIZE = 3


class Runtime(Value, frozen=True, kw_only=True):
    image: str
    container: Container = {}
    podspec: PodSpec = {}


class Builder(Value, frozen=True, kw_only=True):
    image: str = ""
    command: str = ""
    container: Container = {}
    podspec: PodSpec = {}


class EnvironmentSpec(Value, frozen=True, kw_only=True):
    version: Annotated[int, Meta(ge=1, le=3, description="The interface that the image speaks.")]
    runtime: Runtime
    builder: Builder = Builder()
    allowed_functions_per_container: Literal["single", "infinite"] = "single"
    allow_access_to_external_network: bool = False
    resources: Resources = {}
    poolsize: Annotated[int, Meta(ge=0, description="Warm workers. Versions 1 and 2 always get 3.")] = 0
    termination_grace_period: Annotated[int, Meta(ge=0)] = 0
    keep_archive: bool = field(default=False, name="keeparchive")
    image_pull_secret: str = field(default="", name="imagepullsecret")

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

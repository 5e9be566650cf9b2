"""The builder manager's settings and role."""

from typing import Annotated, ClassVar

from msgspec import Meta

from fissile.model import kinds
from fissile.model.schema.fields import Json
from fissile.settings import Settings
from fissile.settings.role import READ, WRITE, Role, allow
from fissile.settings.workers import WorkerSettings

_Positive = Annotated[int, Meta(ge=1)]


class BuilderSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_BUILDER_SETTINGS"

    timeout_seconds: _Positive = 600  # time limit of a build, unless its Environment or Package sets one
    start_seconds: _Positive = 600  # time for a builder to be scheduled, pulled and started
    # When an unused builder pod is deleted. An Environment's first one is kept.
    idle_seconds: Annotated[int, Meta(ge=0)] = 1800
    builds_per_namespace: _Positive = 4  # how many builds a namespace runs at once; others wait
    builder_podspec: Json = {}  # a PodSpec merged under the Environment's own; its builder is the container `builder`


BUILDER_MANAGER = Role(
    name="buildermgr",
    entry_point="fissile.services.builder.service:run",
    settings=[BuilderSettings, WorkerSettings],
    keys=["agent", "archives"],
    served_rules=[
        *allow(READ, kinds.ENVIRONMENT),
        *allow(f"{READ} patch", kinds.PACKAGE),
        *allow("patch", kinds.PACKAGE, kinds.ENVIRONMENT, sub="status"),
        *allow("list watch patch", kinds.POD),  # the patch makes a pod read a new key at once
        *allow(f"{READ} create update patch", kinds.SECRET),
        *allow(f"{READ} {WRITE}", kinds.DEPLOYMENT),
    ],
    singleton=True,
)

"""The `CanaryService` component."""

from fissile.settings.triggers import CANARY, CanarySettings
from fissile_pulumi.parts.part import PlainPart
from fissile_pulumi.settings.workload import WorkloadArgs


class CanaryServiceArgs(WorkloadArgs, frozen=True, kw_only=True):
    options: CanarySettings = CanarySettings()


class CanaryService(PlainPart[CanaryServiceArgs]):
    """The canary service, which moves routes' weights by what the routers count."""

    declaration, args_type = CANARY, CanaryServiceArgs

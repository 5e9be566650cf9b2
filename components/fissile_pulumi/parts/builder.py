"""The `BuilderManager` component."""

from fissile.settings.builder import BUILDER_MANAGER, BuilderSettings
from fissile_pulumi.parts.part import WorkerPart
from fissile_pulumi.settings.workload import WorkloadArgs


class BuilderManagerArgs(WorkloadArgs, frozen=True, kw_only=True):
    options: BuilderSettings = BuilderSettings()


class BuilderManager(WorkerPart[BuilderManagerArgs]):
    """The builder manager, which builds sources in pods of their own namespace."""

    declaration, args_type = BUILDER_MANAGER, BuilderManagerArgs

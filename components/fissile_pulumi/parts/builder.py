"""The `BuilderManager` component."""

import pulumi

from fissile.settings.builder import BUILDER_MANAGER, BuilderSettings
from fissile.settings.storage import ArchivePlace
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests.role import ConfiguredRole
from fissile_pulumi.parts.part import Part
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.workload import WorkloadArgs


class BuilderManagerArgs(WorkloadArgs, frozen=True, kw_only=True):
    options: BuilderSettings = BuilderSettings()


class BuilderManager(Part):
    """The builder manager, which builds sources in pods of their own namespace."""

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: BuilderManagerArgs | None = None,
        *,
        place: ArchivePlace | None = None,
        hosted: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        args = checked(args or BuilderManagerArgs())
        super().__init__(name, foundation, opts)
        settings = [args.options, foundation.worker_settings(), place or ArchivePlace()]
        self.serve(
            ConfiguredRole(BUILDER_MANAGER, settings=settings, more_rules=foundation.policy_rules()),
            args,
            hosted=hosted,
        )

"""The `Executor` component."""

from typing import Annotated

import pulumi

from fissile.settings.executor import EXECUTOR, ExecutorSettings
from fissile.settings.storage import ArchivePlace
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests.role import ConfiguredRole
from fissile_pulumi.parts.part import Part
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.values import derived
from fissile_pulumi.settings.workload import WorkloadArgs


class ExecutorArgs(WorkloadArgs, frozen=True, kw_only=True):
    options: Annotated[ExecutorSettings, derived("port")] = ExecutorSettings()


class Executor(Part):
    """The executor, which starts and stops workers."""

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: ExecutorArgs | None = None,
        *,
        place: ArchivePlace | None = None,
        hosted: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        args = checked(args or ExecutorArgs())
        super().__init__(name, foundation, opts)
        settings = [args.options, foundation.worker_settings(), place or ArchivePlace()]
        self.serve(
            ConfiguredRole(EXECUTOR, settings=settings, more_rules=foundation.policy_rules()), args, hosted=hosted
        )

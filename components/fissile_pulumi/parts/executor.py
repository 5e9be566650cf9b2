"""The executor, which starts and stops the workers."""

from typing import Annotated

import pulumi

from fissile.model import kinds
from fissile.settings.executor import EXECUTOR_PORT, ExecutorSettings
from fissile.settings.storage import ArchivePlace
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests.access import READ, WRITE, allow
from fissile_pulumi.manifests.role import Role, Service
from fissile_pulumi.parts.part import Part
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.values import derived
from fissile_pulumi.settings.workload import WorkloadArgs

# What it takes to run `Workers` on pods.
WORKER_RULES = [
    *allow(f"{READ} patch delete", kinds.POD),
    *allow("get", kinds.POD, sub="log"),
    *allow(f"{READ} {WRITE}", kinds.SECRET, kinds.SERVICE, kinds.DEPLOYMENT, kinds.AUTOSCALER),
]


class ExecutorArgs(WorkloadArgs, frozen=True, kw_only=True):
    options: Annotated[ExecutorSettings, derived("port")] = ExecutorSettings()


class Executor(Part):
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
        role = Role(
            name="executor",
            settings=[args.options, foundation.worker_settings(), place or ArchivePlace()],
            services=[Service(name="executor", port=80, target=EXECUTOR_PORT, open_to="platform")],
            served_rules=[
                *allow(READ, kinds.ENVIRONMENT, kinds.PACKAGE, kinds.FUNCTION, kinds.REVISION, kinds.CONFIG_MAP),
                *allow("patch", kinds.FUNCTION),
                *allow("patch", kinds.FUNCTION, kinds.ENVIRONMENT, sub="status"),
                *allow("create patch delete", kinds.REVISION),
                *WORKER_RULES,
                *foundation.policy_rules(),
            ],
            leads=True,
        )
        self.serve(role, args, hosted=hosted)

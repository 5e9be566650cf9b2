"""The builder manager, which has sources built in pods of their own namespace."""

import pulumi

from fissile.model import kinds
from fissile.settings.builder import BuilderSettings
from fissile.settings.storage import ArchivePlace
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests.access import READ, allow
from fissile_pulumi.manifests.role import Role
from fissile_pulumi.parts.part import Part
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.workload import WorkloadArgs


class BuilderManagerArgs(WorkloadArgs, frozen=True, kw_only=True):
    options: BuilderSettings = BuilderSettings()


class BuilderManager(Part):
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
        role = Role(
            name="buildermgr",
            settings=[args.options, foundation.worker_settings(), place or ArchivePlace()],
            served_rules=[
                *allow(READ, kinds.ENVIRONMENT),
                *allow(f"{READ} patch", kinds.PACKAGE),
                *allow("patch", kinds.PACKAGE, kinds.ENVIRONMENT, sub="status"),
                *allow("list watch patch", kinds.POD),  # the patch has a pod take up a new key at once
                *allow(f"{READ} create update patch", kinds.SECRET),
                *allow(f"{READ} create update patch delete", kinds.DEPLOYMENT),
                *foundation.policy_rules(),
            ],
            leads=True,
        )
        self.serve(role, args, hosted=hosted)

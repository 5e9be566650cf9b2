"""The canary service, which moves routes' weights by what the routers count."""

import pulumi

from fissile.model import kinds
from fissile.settings.triggers import CanarySettings
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests.access import READ, allow
from fissile_pulumi.manifests.role import Role
from fissile_pulumi.parts.part import Part
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.workload import WorkloadArgs


class CanaryServiceArgs(WorkloadArgs, frozen=True, kw_only=True):
    options: CanarySettings = CanarySettings()


class CanaryService(Part):
    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: CanaryServiceArgs | None = None,
        *,
        hosted: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        args = checked(args or CanaryServiceArgs())
        super().__init__(name, foundation, opts)
        role = Role(
            name="canary",
            settings=[args.options],
            served_rules=[
                *allow(READ, kinds.CANARY),
                *allow("patch", kinds.CANARY, sub="status"),
                *allow("get patch", kinds.HTTP_TRIGGER),
            ],
            install_rules=allow("list", kinds.POD),  # to find the routers
            leads=True,
        )
        self.serve(role, args, hosted=hosted)

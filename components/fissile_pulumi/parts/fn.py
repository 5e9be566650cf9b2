"""Fn's management API. The functions that it makes run, and are called, whether or not it is there."""

import pulumi

from fissile.model import kinds
from fissile.settings.fn import PORT, SERVICE, FnSettings
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests.access import READ, allow
from fissile_pulumi.manifests.role import Role, Service
from fissile_pulumi.parts.part import Part
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.workload import WorkloadArgs


class FnApiArgs(WorkloadArgs, frozen=True, kw_only=True):
    enabled: bool = False  # serve Fn's `/v2` API, and put a token for it in each served namespace
    options: FnSettings = FnSettings()


class FnApi(Part):
    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: FnApiArgs | None = None,
        *,
        hosted: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        args = checked(args or FnApiArgs())
        super().__init__(name, foundation, opts)
        stored_as = (kinds.FUNCTION, kinds.HTTP_TRIGGER, kinds.CONFIG_MAP)
        role = Role(
            name=SERVICE,
            settings=[args.options],
            services=[Service(name=SERVICE, port=80, target=PORT, open_to="anyone")],
            served_rules=allow(f"{READ} create update delete", *stored_as),
        )
        self.serve(role, args, hosted=hosted)

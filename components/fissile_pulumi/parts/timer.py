"""The timer, which calls functions on a schedule."""

import pulumi

from fissile.model import kinds
from fissile.settings.triggers import TimerSettings
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests.access import allow
from fissile_pulumi.manifests.role import Role
from fissile_pulumi.parts.part import Part
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.workload import WorkloadArgs


class TimerArgs(WorkloadArgs, frozen=True, kw_only=True):
    options: TimerSettings = TimerSettings()


class Timer(Part):
    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: TimerArgs | None = None,
        *,
        hosted: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        args = checked(args or TimerArgs())
        super().__init__(name, foundation, opts)
        rules = [*allow("list watch", kinds.TIME_TRIGGER), *allow("patch", kinds.TIME_TRIGGER, sub="status")]
        self.serve(Role(name="timer", settings=[args.options], served_rules=rules, leads=True), args, hosted=hosted)

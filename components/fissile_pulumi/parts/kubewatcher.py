"""The watcher, which calls functions when Kubernetes objects change."""

import pulumi

from fissile.model import kinds
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests.access import READ, allow
from fissile_pulumi.manifests.role import Role
from fissile_pulumi.parts.part import Part
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.workload import WorkloadArgs


class KubeWatcherArgs(WorkloadArgs, frozen=True, kw_only=True):
    pass


class KubeWatcher(Part):
    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: KubeWatcherArgs | None = None,
        *,
        hosted: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        args = checked(args or KubeWatcherArgs())
        super().__init__(name, foundation, opts)
        role = Role(
            name="kubewatcher",
            served_rules=[
                *allow(READ, kinds.WATCH_TRIGGER),
                *allow("patch", kinds.WATCH_TRIGGER, sub="status"),
                *allow("list watch", kinds.POD, kinds.SERVICE, "replicationcontrollers", "jobs.batch"),
            ],
            leads=True,
        )
        self.serve(role, args, hosted=hosted)

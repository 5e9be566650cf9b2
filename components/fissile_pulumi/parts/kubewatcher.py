"""The `KubeWatcher` component."""

from fissile.settings.triggers import KUBE_WATCHER
from fissile_pulumi.parts.part import PlainPart
from fissile_pulumi.settings.workload import WorkloadArgs


class KubeWatcherArgs(WorkloadArgs, frozen=True, kw_only=True):
    pass


class KubeWatcher(PlainPart[KubeWatcherArgs]):
    """The watcher, which calls functions when Kubernetes objects change."""

    declaration, args_type = KUBE_WATCHER, KubeWatcherArgs

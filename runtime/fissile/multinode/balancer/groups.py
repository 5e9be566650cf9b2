"""The groups on all runners, as the reconcilers see them. A group works if it works on any runner."""

from collections.abc import Callable, Iterable

from fissile.model.resources.revision import digest
from fissile.multinode.balancer.registry import RunnerRegistry
from fissile.multinode.protocol import GroupStatus, Pools
from fissile.services.executor.groups import NoWorker
from fissile.workers.base import Group

NO_RUNNER = "No runner answers. Start one, check FN_RUNNER_ADDRESSES, and see the load balancer's log."


class RunnerGroups:
    """Every runner keeps every Environment's pool, as far as it has memory to spare."""

    def __init__(self, registry: RunnerRegistry, on_change: Callable[[], None]) -> None:
        self.wanted = Pools(digest="", by_environment={})
        self._registry, self._on_change = registry, on_change

    def keep(self, holder: str, groups: Iterable[Group]) -> None:
        self._want(self.wanted.by_environment | {holder: list(groups)})

    def release(self, holder: str) -> None:
        self._want({uid: groups for uid, groups in self.wanted.by_environment.items() if uid != holder})

    def error(self, group: Group) -> NoWorker | None:
        if not self._registry.runners:
            return NoWorker("NoRunner", NO_RUNNER)
        errors = [each.error for each in self._statuses(group) if each.error]
        return NoWorker(*errors[0]) if len(errors) == len(self._registry.runners) else None

    def fatal_error(self, group: Group) -> NoWorker | None:
        return self.error(group) if all(each.refused for each in self._statuses(group)) else None

    def unhonoured(self, group: Group) -> list[str]:
        return sorted({setting for each in self._statuses(group) for setting in each.unhonoured})

    def is_ready(self, group: Group) -> bool:
        return any(each.ready for each in self._statuses(group))

    def _statuses(self, group: Group) -> list[GroupStatus]:
        name = f"{group.namespace}/{group.name}"
        return [status.groups[name] for _, status in self._registry.runners.values() if name in status.groups]

    def _want(self, by_environment: dict[str, list[Group]]) -> None:
        if by_environment != self.wanted.by_environment:
            self.wanted = Pools(digest=digest(by_environment), by_environment=by_environment)
            self._on_change()

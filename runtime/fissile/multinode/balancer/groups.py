"""The groups on all runners, as the reconcilers see them. A group works if it works on any runner."""

from collections.abc import Callable, Iterable

from fissile.model.resources.revision import digest
from fissile.multinode.balancer.registry import RunnerRegistry
from fissile.multinode.protocol import GroupStatus, Pools
from fissile.services.executor.scaling.groups import NoWorker
from fissile.workers.base import Group, Worker

NO_RUNNER = "No runner answers. Start one, check FN_RUNNER_ADDRESSES, and see the load balancer's log."


class RunnerGroups:
    """Every runner keeps every Environment's pool, as far as it has memory to spare."""

    def __init__(self, roster: RunnerRegistry, on_change: Callable[[], None]) -> None:
        self.wanted = Pools(stamp="", by_environment={})
        self._roster, self._on_change = roster, on_change

    def keep(self, holder: str, groups: Iterable[Group]) -> None:
        self._want(self.wanted.by_environment | {holder: list(groups)})

    def release(self, holder: str) -> None:
        self._want({uid: groups for uid, groups in self.wanted.by_environment.items() if uid != holder})

    def problem(self, group: Group) -> NoWorker | None:
        if not self._roster.runners:
            return NoWorker("NoRunner", NO_RUNNER)
        problems = [news.problem for news in self._news(group)]
        return (
            NoWorker(*problems[0])
            if len(problems) == len(self._roster.runners) and all(problems) and problems[0]
            else None
        )

    def refusal(self, group: Group) -> NoWorker | None:
        return self.problem(group) if all(news.refused for news in self._news(group)) else None

    def unhonoured(self, group: Group) -> list[str]:
        return sorted({setting for news in self._news(group) for setting in news.unhonoured})

    def members(self, group: Group) -> list[Worker]:
        """One stands for the pool of each runner that has it ready."""
        spare = Worker(
            namespace=group.namespace,
            name="",
            group=group.name,
            version=group.version,
            owner_uid=group.owner["uid"],
            claimed=False,
            address="",
            ready=True,
        )
        return [spare for news in self._news(group) if news.ready]

    def _news(self, group: Group) -> list[GroupStatus]:
        name = f"{group.namespace}/{group.name}"
        return [census.groups[name] for _, census in self._roster.runners.values() if name in census.groups]

    def _want(self, by_environment: dict[str, list[Group]]) -> None:
        if by_environment != self.wanted.by_environment:
            self.wanted = Pools(stamp=digest(by_environment), by_environment=by_environment)
            self._on_change()

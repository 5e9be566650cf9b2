"""Publishes changes of workers and groups to their subscribers."""

import logging
from collections.abc import Callable, Collection

from fissile.workers.base import GroupState, Key, Worker

log = logging.getLogger(__name__)


class WorkerFeed:
    """The base of each WorkerDirectory and Workers: what is known now, and who subscribes to it."""

    def __init__(self) -> None:
        self._known: dict[Key, Worker] = {}
        self._subscribers: list[Callable[[Worker | None, Worker | None], None]] = []
        self._group_subscribers: list[Callable[[GroupState], None]] = []

    def all(self) -> Collection[Worker]:
        return list(self._known.values())

    def subscribe(self, on_change: Callable[[Worker | None, Worker | None], None]) -> None:
        self._subscribers.append(on_change)
        for worker in self.all():
            on_change(None, worker)

    def _publish(self, key: Key, new: Worker | None) -> None:
        old = self._known.get(key)
        if old == new:
            return
        if new:
            self._known[key] = new
        else:
            del self._known[key]
        _notify(self._subscribers, key, old, new)

    def groups(self) -> Collection[GroupState]:
        return ()

    def subscribe_groups(self, on_change: Callable[[GroupState], None]) -> None:
        self._group_subscribers.append(on_change)
        for state in self.groups():
            on_change(state)

    def _publish_group(self, state: GroupState) -> None:
        _notify(self._group_subscribers, (state.namespace, state.name), state)


def _notify(subscribers: Collection[Callable[..., None]], key: Key, *change: object) -> None:
    for subscriber in subscribers:
        try:
            subscriber(*change)
        except Exception:
            log.exception("worker subscriber failed", extra={"key": key})

"""Publishes changes of workers and groups to their subscribers."""

import logging
from collections.abc import Callable, Collection

from fissile.workers.base import GroupState, Key, Worker

log = logging.getLogger(__name__)


class WorkerFeed:
    """The `all` and `subscribe` of a WorkerDirectory."""

    def __init__(self) -> None:
        self._known: dict[Key, Worker] = {}
        self._subscribers: list[Callable[[Worker | None, Worker | None], None]] = []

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
        for subscriber in self._subscribers:
            try:
                subscriber(old, new)
            except Exception:
                log.exception("worker subscriber failed", extra={"worker": key})


def notify_group(subscribers: Collection[Callable[[GroupState], None]], state: GroupState) -> None:
    for subscriber in subscribers:
        try:
            subscriber(state)
        except Exception:
            log.exception("group subscriber failed", extra={"group": (state.namespace, state.name)})

"""An index of the ready workers by revision, and the link to each."""

from collections.abc import Callable, Iterable

from fissile.http.proxy.calls import WorkerLink
from fissile.model.schema.fields import Key
from fissile.protocol.worker_client import RemoteWorker
from fissile.services.context import Context
from fissile.workers.base import Worker

Follower = Callable[[str, Worker | None], None]  # a name, and None if that worker is deleted


class WorkerIndex:
    """Workers by namespace and revision, so that no label on a pod draws another namespace's calls."""

    def __init__(self, context: Context) -> None:
        self._keys = context.keys.of("agent")
        self._links = {} if context.platform.worker_links is None else context.platform.worker_links
        self._ready: dict[Key, dict[str, Worker]] = {}
        self._followers: dict[Key, Follower] = {}

    def follow(self, namespace: str, revision: str, follower: Follower) -> Iterable[Worker]:
        """Returns the revision's ready workers, and calls back with each change to one of its workers."""
        self._followers[namespace, revision] = follower
        return self._ready.get((namespace, revision), {}).values()

    def unfollow(self, namespace: str, revision: str) -> None:
        self._followers.pop((namespace, revision), None)

    def connect(self, namespace: str, worker: str, address: str, on_silence: Callable[[], None]) -> WorkerLink | None:
        if link := self._links.get(address):
            return link
        if not address or address.startswith(("local:", "runner:")):
            return None
        return RemoteWorker(worker, address, self._keys.scoped(namespace), on_silence)

    def on_worker(self, old: Worker | None, new: Worker | None) -> None:
        before, after = _revisions(old), _revisions(new)
        for key in before:
            ready = self._ready.get(key, {})
            if old and ready.pop(old.name, None) and not ready:
                del self._ready[key]
        for key in after:
            if new and new.ready:
                self._ready.setdefault(key, {})[new.name] = new
        for key in before | after:
            if (follower := self._followers.get(key)) and (worker := new or old):
                follower(worker.name, new)


def _revisions(worker: Worker | None) -> set[Key]:
    return {(worker.namespace, revision) for revision in worker.revisions} if worker else set()

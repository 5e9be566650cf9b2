"""Builders as pods."""

from typing import NoReturn

from fissile.base.tasks import forever
from fissile.model.resources.core import Generic
from fissile.protocol.builds import BuilderControl, RemoteBuilder
from fissile.workers.base import Worker
from fissile.workers.pods.workers import PodWorkers


class PodBuilders(PodWorkers):
    """It has no Services or autoscalers. It makes agents' keys, and leaves their upkeep to the executor."""

    _of_builders = True

    def builder(self, worker: Worker) -> BuilderControl:
        return RemoteBuilder(worker.name, worker.address, self._agent_keys.scoped(worker.namespace))

    async def _keep_keys(self) -> NoReturn:
        await forever()

    def _on_key_user(self, old: Generic | None, new: Generic | None) -> None:
        pass

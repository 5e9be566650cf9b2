"""Tells a node with a memory budget what each function wants, and has starts wait for room there."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager

from fissile.services.executor.groups import Groups, NoWorker
from fissile.services.executor.instances import Instances
from fissile.services.executor.scaling.scaler import Scaler
from fissile.services.executor.scaling.starter import Start
from fissile.workers.base import Group, Unrunnable
from fissile.workers.room import Room, Wants


class NodeDemand:
    def __init__(self, room: Room, scalers: Mapping[str, Scaler], groups: Groups, instances: Instances) -> None:
        self.room = room
        self.awaited, self.is_called = groups.awaited, groups.is_called
        # A runner hears these from load balancers, by the function's uid.
        self.waits_at_balancer: Callable[[str], bool] = lambda _uid: False
        self.served_elsewhere: Callable[[], Collection[str]] = tuple
        self._scalers, self._instances = scalers, instances
        self._now = asyncio.get_running_loop().time

    def wants(self, function_uid: str) -> Wants:
        if not (scaler := self._scalers.get(function_uid)):
            return Wants()
        assignment = scaler.assignment
        called = bool(scaler.demand.current(self._now()))
        live = {each.identity for each in self._instances.of(scaler.owner) if each.phase in ("loading", "serving")}
        awaited = assignment.plans if called or live else filter(None, [assignment.trial])
        return Wants(
            serving=assignment.serving.revision if assignment.serving else "",
            called=called or self.waits_at_balancer(function_uid),
            kept=assignment.kept_workers,
            unserved=frozenset(plan.revision for plan in awaited if plan.identity not in live),
            elsewhere=function_uid in self.served_elsewhere(),
        )

    @asynccontextmanager
    async def admit(self, start: Start, pool: Group) -> AsyncIterator[None]:
        try:
            async with self.room.admit(start.plan.function.uid, start.plan.revision, pool) as admission:
                yield
                admission.give_to((pool.namespace, start.worker))
        except Unrunnable as refused:
            raise NoWorker(refused.reason, str(refused)) from None

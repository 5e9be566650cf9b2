"""Workers that exist only in memory, and are ready and loaded at once."""

from dataclasses import replace
from itertools import count

from fissile.model import names
from fissile.protocol.agent import PROTOCOL, LoadFailed
from fissile.workers.base import WorkerFeed
from tests.executor.samples import worker


class ScriptedAgent:
    def __init__(self, broken):
        self.loads, self._broken = [], broken

    async def specialize(self, request):
        if self._broken(request):
            raise LoadFailed({"type": "SyntaxError", "message": "bad"})
        identity = {name: request[name] for name in ("revision", "inputs_digest")}
        self.loads.append(
            identity | {"function_uid": request["function"]["uid"], "phase": "serving", "idle_seconds": 0}
        )

    async def state(self):
        return {"protocol": PROTOCOL, "loads": self.loads}

    async def usage(self):
        return None

    async def retire(self, revision, if_idle_for=0):
        self.loads = [load for load in self.loads if load["revision"] != revision or if_idle_for]
        return await self.state()


class ScriptedWorkers(WorkerFeed):
    """The executor's side of the Workers seam, for pools."""

    def __init__(self):
        super().__init__()
        self.broken = lambda request: False
        self.agents, self._groups, self._numbers = {}, {}, count()

    def loaded(self):
        return sorted(load["revision"] for agent in self.agents.values() for load in agent.loads)

    def groups(self):
        return []

    def group(self, namespace, name):
        return None

    def subscribe_groups(self, on_change):
        pass

    def agent(self, of):
        return self.agents.setdefault(of.name, ScriptedAgent(lambda request: self.broken(request)))

    async def ensure(self, group):
        self._groups[group.name] = group
        for _ in range(group.size - sum(each.group == group.name and not each.claimed for each in self.all())):
            made = worker(group, f"worker-{next(self._numbers)}")
            self._publish(made.key, made)
        return []

    async def remove(self, namespace, group):
        self._groups.pop(group, None)

    async def assign(self, of, revisions, *, claim, labels=None):
        provisioned = {"true": True, "false": False}.get((labels or {}).get(names.PROVISIONED), of.provisioned)
        self._publish(of.key, replace(of, claimed=claim, revisions=frozenset(revisions), provisioned=provisioned))
        if group := self._groups.get(of.group):
            await self.ensure(group)

    async def stop(self, of):
        self.agents.pop(of.name, None)
        self._publish(of.key, None)

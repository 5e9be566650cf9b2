"""The Workers interface on one machine: each worker is a process or a container.

Invariants:
- Nothing is kept across a restart but logs: the executor ensures its groups again.
- A group changes only in `_fill`, which runs from the loop and never inside a caller's or a subscriber's call.
- A worker that ends after it was given code stays listed, with its `error`, until it is stopped. One that
  ends empty is replaced, after a pause that grows while its group keeps failing.
"""

import asyncio
import logging
import ssl
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NoReturn

from fissile.agent.core import Agent
from fissile.auth.keys import Keys
from fissile.base.aio import Deadline
from fissile.base.retries import backoff
from fissile.base.tasks import Background, run_together
from fissile.model import names
from fissile.model.schema.fields import Key
from fissile.protocol.agent import AgentControl, AgentUnreachable
from fissile.store.base import Store
from fissile.workers.base import Forking, Group, GroupState, Unrunnable, Worker, WorkerFeed
from fissile.workers.local import logfiles, process_tree
from fissile.workers.local.containers.engine import Engine, remove_leftovers
from fissile.workers.local.forks import ForkServers
from fissile.workers.local.host import CAN_PIN_CORES, Host
from fissile.workers.local.launch_spec import LaunchSpec, launch_spec_for
from fissile.workers.local.plan import Member, plan, size_of
from fissile.workers.local.sandbox.bubblewrap import NoSandbox, copy_network_files
from fissile.workers.local.sandbox.mounts import Mounts
from fissile.workers.local.worker import LocalWorker, out_of_memory

log = logging.getLogger(__name__)

REFILL_DELAY = 0.02  # lets the call that caused a claim have the processor first
MEMORY_CHECK_SECONDS = 0.25
NETWORK_SECONDS = 2
MIN_UPTIME_SECONDS = 10  # a worker that lasted this long did not fail to start
PUBLISHED = "the container engine is in a virtual machine, so its port is published where any local user can reach it"


@dataclass
class _Group:
    spec: Group
    launch_spec: LaunchSpec
    engine: Engine | None
    size: int
    next_fill: Deadline
    error: str = ""
    failures: int = 0
    paused_until: float = 0
    published: GroupState | None = None

    @property
    def forks(self) -> bool:
        """A function's own group gains by a fork server from its third worker on."""
        return self.spec.forked or (self.spec.autoscaling is not None and self.size > 2)

    def state(self) -> GroupState:
        spec = self.spec
        return GroupState(
            namespace=spec.namespace, name=spec.name, owner_uid=spec.owner["uid"], size=self.size, error=self.error
        )

    def is_current(self, worker: LocalWorker) -> bool:
        """Whether the worker is as this group would make it now."""
        mine, its = self.spec, worker.group
        return (mine.template, mine.version, mine.owner) == (its.template, its.version, its.owner)


class LocalWorkers(WorkerFeed):
    """Workers on this machine, one set to a home. `store` has the Secrets and ConfigMaps that variables name."""

    _worker_type = LocalWorker

    def __init__(
        self,
        home: Path,
        store: Store | None,
        *,
        mounts: Mounts | None = None,
        sandbox: bool = True,
    ) -> None:
        super().__init__()
        self.mounts = mounts or Mounts()
        self.agents: dict[str, Agent] = {}  # by address
        self.hurried = asyncio.Event()  # once set, a node that is stopping gives its workers no time to shut down
        self._host = Host(home.resolve(), self.mounts, sandboxed=sandbox)
        self._fork_servers = ForkServers(self._host)
        self._store = store
        self._groups: dict[Key, _Group] = {}
        self._workers: dict[Key, LocalWorker] = {}
        self._by_group: dict[Key, dict[str, LocalWorker]] = {}  # those that have not left it
        self._tasks: set[asyncio.Task[object]] = set()
        self._background = Background()
        self._running = asyncio.Event()

    def connect_agents(self, keys: Keys, tls: ssl.SSLContext | None = None) -> None:
        """Lets workers use the router's API."""
        self._host.agent_keys, self._host.router_tls = lru_cache(1024)(keys.of("agent").scoped), tls

    def lack_of_sandbox(self) -> str:
        """Why there is none, if so. The first use blocks for a moment."""
        return str(why) if isinstance(why := self._host.sandbox, NoSandbox) else ""

    def notices(self) -> list[str]:
        """What the node should say at start about the isolation that workers lack here."""
        if not (why := self.lack_of_sandbox()):
            return []
        return [
            f"Functions run without a sandbox ({why}): they can read and write whatever you can, and find secrets and "
            "configmaps under $FISSILE_SECRETS_DIR and $FISSILE_CONFIGS_DIR, not /secrets and /configs."
        ]

    async def run(self) -> NoReturn:
        await asyncio.to_thread(self._clean_up_earlier_run)
        self._running.set()
        try:
            loops = {"tasks": self._background.run(), "memory": self._enforce_memory_limits()}
            await run_together(loops | {"disk": self.prune(), "network": self._follow_network()})
        finally:
            self._running.clear()
            for worker in self._workers.values():
                worker.shut_down()
            hurrying = asyncio.create_task(self._kill_when_hurried(), name="wait for a second signal")
            # They are not cancelled, so that none is interrupted while it cleans up.
            await asyncio.gather(*self._tasks, return_exceptions=True)
            hurrying.cancel()
            await self._fork_servers.close()
            await asyncio.to_thread(self._host.work_dirs.clear)

    async def synced(self) -> None:
        await self._running.wait()

    def groups(self) -> Collection[GroupState]:
        return [group.state() for group in self._groups.values()]

    def group(self, namespace: str, name: str) -> GroupState | None:
        known = self._groups.get((namespace, name))
        return known.state() if known else None

    async def ensure(self, group: Group) -> list[str]:
        await self.synced()
        launch_spec = launch_spec_for(group.template, can_pin_cores=CAN_PIN_CORES)
        engine = None if launch_spec.builtin else Engine.find(launch_spec.container["image"])
        if launch_spec.builtin:
            await self._prepare(launch_spec.builtin)
        is_published = engine and not await asyncio.to_thread(engine.shares_sockets)
        unhonoured = [*launch_spec.unhonoured, *([PUBLISHED] if is_published else [])]
        key = group.namespace, group.name
        known = self._groups.get(key)
        if known is None:
            next_fill = Deadline(lambda: self._fill(key))
            self._groups[key] = _Group(group, launch_spec, engine, size_of(group, None), next_fill)
        else:
            if (known.spec.template, known.spec.version) != (group.template, group.version):
                known.error, known.failures, known.paused_until = "", 0, 0
            known.spec, known.launch_spec, known.engine = group, launch_spec, engine
            known.size = size_of(group, known.size)
        self._fill_after(key, 0)
        if (scaling := group.autoscaling) and scaling.maximum > max(scaling.minimum, 1):
            others = any(each.get("resource", {}).get("name") != "cpu" for each in scaling.metrics)
            ignored = [
                *(["hpaMetrics other than CPU"] if others else []),
                *(["hpaBehavior"] if scaling.behavior else []),
            ]
            unhonoured += [f"ignored without Kubernetes: {', '.join(ignored)}"] if ignored else []
        return unhonoured

    def forking(self, group: Group) -> Forking:
        try:
            return self._fork_servers.state(group, launch_spec_for(group.template, can_pin_cores=CAN_PIN_CORES))
        except Unrunnable:
            return "never"

    def parent_pids(self) -> dict[Key, int]:
        """The top process of each fork server. Its workers descend from it."""
        return self._fork_servers.pids()

    async def remove(self, namespace: str, group: str) -> None:
        if removed := self._groups.pop((namespace, group), None):
            for worker in self._members((namespace, group)):
                self._stop(worker)
            self._publish_group(removed.state())

    async def assign(
        self, worker: Worker, revisions: Collection[str], *, claim: bool, labels: Mapping[str, str] | None = None
    ) -> None:
        if not (local := self._workers.get(worker.key)):
            return
        local.revisions = frozenset(revisions)
        local.claimed |= claim
        local.labels |= labels or {}
        self._on_change(local, REFILL_DELAY)

    async def stop(self, worker: Worker) -> None:
        if local := self._workers.get(worker.key):
            self._stop(local)

    def agent(self, worker: Worker) -> AgentControl:
        local = self._workers.get(worker.key)
        return local.agent if local else _MissingAgent(worker.name)

    def labels_of(self, worker: Worker) -> Mapping[str, str]:
        """Its group's, and those that `assign` gave it. Empty if it has gone."""
        local = self._workers.get(worker.key)
        return local.labels if local else {}

    async def _kill_when_hurried(self) -> None:
        await self.hurried.wait()
        for worker in self._workers.values():
            worker.end()

    async def _prepare(self, builtin: str) -> None:
        await self._host.prepare(builtin)

    def _clean_up_earlier_run(self) -> None:
        work_dirs = self._host.work_dirs
        process_tree.kill_orphans(work_dirs.workers)
        remove_leftovers(work_dirs.workers)
        work_dirs.prepare()
        work_dirs.network.mkdir()
        copy_network_files(work_dirs.network)
        self.lack_of_sandbox()  # tries the sandbox out here, off the loop

    def _members(self, key: Key) -> list[LocalWorker]:
        return list(self._by_group.get(key, {}).values())

    def _fill_after(self, key: Key, seconds: float) -> None:
        if group := self._groups.get(key):
            group.next_fill.after(seconds)

    def _fill(self, key: Key) -> None:
        if not (group := self._groups.get(key)) or not self._running.is_set():
            return
        alive = [worker for worker in self._members(key) if not worker.cleared]
        alive.sort(key=lambda worker: not (worker.revisions or worker.agent.loaded))
        members = [Member(worker.name, group.is_current(worker), worker.ready) for worker in alive]
        start, stop = plan(members, group.size)
        for name in stop:
            self._stop(self._workers[key[0], name])
        pause = group.paused_until - asyncio.get_running_loop().time()
        if start and pause > 0:
            self._fill_after(key, pause)
        self._lacks(key, start if pause <= 0 else 0)
        if not start and all(worker.started and not worker.ended for worker in alive):
            group.error = ""
        if group.published != (state := group.state()):
            group.published = state
            self._publish_group(state)

    def _lacks(self, key: Key, count: int) -> None:
        """The group should start that many workers."""
        for _ in range(count):
            self._start(self._groups[key])

    def _start(self, group: _Group) -> LocalWorker:
        parent = self._fork_servers.get(group.spec, group.launch_spec) if group.forks else None
        worker = self._worker_type(group.spec, group.launch_spec, group.engine, self._host, self._on_change, parent)
        self._workers[worker.key], self.agents[worker.address] = worker, worker.agent
        self._by_group.setdefault((group.spec.namespace, group.spec.name), {})[worker.name] = worker
        if function := group.spec.labels.get(names.FUNCTION_NAME):
            worker.log.link_to(function, group.spec.labels.get(names.FUNCTION_UID, ""))
        task = asyncio.create_task(self._supervise(worker), name=f"worker {worker.name}")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        self._publish(worker.key, worker.view())
        return worker

    async def _supervise(self, worker: LocalWorker) -> None:
        clock = asyncio.get_running_loop().time
        started_at = clock()
        try:
            await worker.run(self._store)
        except Exception as error:
            log.exception("worker failed", extra={"worker": worker.name})
            worker.error = worker.error or f"the runtime cannot be started: {error}"
        used = worker.claimed or worker.revisions or (await worker.agent.state())["loads"]
        key = worker.group.namespace, worker.group.name
        if (group := self._groups.get(key)) and group.is_current(worker):
            if used or (worker.started and (worker.stopping or clock() - started_at > MIN_UPTIME_SECONDS)):
                group.failures = 0
            elif worker.error:
                group.error, group.failures = worker.error, group.failures + 1
                group.paused_until = clock() + backoff(group.failures, first=0.25)
                # Its last output may repeat a Secret. The executor reports that, masked.
                cause = worker.early_exit or worker.error
                log.warning("worker did not start", extra={"worker": worker.name, "error": cause})
        worker.cleared = True
        if worker.stopping or not used:
            self._forget(worker)
        self._fill_after(key, 0)

    def _on_change(self, worker: LocalWorker, refill_delay: float = 0) -> None:
        if worker.claimed or worker.stopping:
            self._leave_group(worker)
        if worker.key in self._workers:
            self._publish(worker.key, worker.view())
            self._fill_after((worker.group.namespace, worker.group.name), refill_delay)

    def _stop(self, worker: LocalWorker) -> None:
        if worker.cleared:
            self._forget(worker)
        elif not worker.stopping:
            worker.stopping = True
            self._on_change(worker)
            self._background.spawn(f"stop {worker.name}", worker.drain_and_end())

    def _leave_group(self, worker: LocalWorker) -> None:
        key = worker.group.namespace, worker.group.name
        if (members := self._by_group.get(key, {})).pop(worker.name, None) and not members:
            del self._by_group[key]

    def _forget(self, worker: LocalWorker) -> None:
        self._leave_group(worker)
        if self._workers.pop(worker.key, None):
            self._publish(worker.key, None)
            del self.agents[worker.address]

    async def _enforce_memory_limits(self) -> NoReturn:
        """A container's engine enforces its limit. A process has only this."""
        monitor = process_tree.MemoryMonitor()
        while True:
            await asyncio.sleep(MEMORY_CHECK_SECONDS)
            limited = {
                worker.process.pid: worker
                for worker in self._workers.values()
                if worker.launch_spec.builtin and worker.launch_spec.memory and worker.process and worker.process.pid
                if not worker.ended
            }
            if limited:
                limits = {pid: worker.memory_limit for pid, worker in limited.items()}
                for pid in await asyncio.to_thread(monitor.over_limit, limits):
                    limited[pid].end(out_of_memory(limited[pid].launch_spec))

    async def _follow_network(self) -> NoReturn:
        while True:
            await asyncio.sleep(NETWORK_SECONDS)
            await asyncio.to_thread(copy_network_files, self._host.work_dirs.network)

    async def prune(self) -> NoReturn:
        while True:
            running = [worker.log.path for worker in self._workers.values()]
            await asyncio.to_thread(logfiles.prune, self._host.home, running)
            await asyncio.sleep(logfiles.PRUNE_SECONDS)


@dataclass(frozen=True)
class _MissingAgent:
    """The agent of a worker that is no longer listed."""

    name: str

    async def state(self, *_: object, **__: object) -> NoReturn:
        raise AgentUnreachable(f"worker {self.name} has gone")

    specialize = preload = retire = usage = state

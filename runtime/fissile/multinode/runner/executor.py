"""A runner's executor: the fleet over this machine's workers, given its assignments by load balancers.

It reads no Store. A function that has had no worker and no call for a while is forgotten, and is sent again with
its next call.
"""

import asyncio
import secrets
import ssl
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from msgspec import structs

from fissile.auth.keys import Keyring
from fissile.base.aio import Signal, move_on_after
from fissile.base.metrics import Metric, render
from fissile.base.tasks import Background, run_together
from fissile.model.archives import ArchiveId
from fissile.model.schema.fields import Key
from fissile.multinode import protocol
from fissile.multinode.memory import DEFAULT_WORKER_BYTES, size_of
from fissile.multinode.protocol import Assign, FunctionState, GroupStatus, PlanMessage, Pools, RunnerStatus, Share
from fissile.multinode.runner.archives import ArchiveCache, CachedCode
from fissile.protocol.capacity import DEMAND_SECONDS
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.scaling.base import Assignment
from fissile.services.executor.scaling.fleet import Fleet
from fissile.services.executor.scaling.scaler import Scaler
from fissile.settings.executor import ExecutorSettings
from fissile.workers.base import Group, Unrunnable
from fissile.workers.local.budget.limits import Budget
from fissile.workers.local.budget.workers import BudgetedWorkers
from fissile.workers.local.sandbox.mounts import Mounts

FORGET_SECONDS = 60
LEADER_SECONDS = 5  # how long after its last watch the leading balancer counts as in touch
EVICTION_HINT_SECONDS = 0.5  # how long a balancer's EvictionHint is trusted
SWEEP_SECONDS = 0.25

CAPACITY = Metric("fissile_runner_memory_capacity_bytes", "gauge", "Memory that a runner's workers may reserve.")
RESERVED = Metric("fissile_runner_memory_reserved_bytes", "gauge", "Memory that a runner's workers have reserved.")
EVICTIONS = Metric("fissile_runner_evictions_total", "counter", "Warm workers stopped to free a runner's memory.")


@dataclass
class _Entry:
    """A function that this runner has been assigned."""

    key: Key
    scaler: Scaler
    listener: asyncio.Task[object]
    last_used: float
    digest: str = ""
    size: int = DEFAULT_WORKER_BYTES
    archives: frozenset[str] = frozenset()
    waiting: dict[str, float] = field(default_factory=dict)  # until when, by router


class Runner:
    def __init__(
        self,
        home: Path,
        budget: Budget,
        shared: Keyring,
        tls: ssl.SSLContext | None,
        mounts: Mounts | None = None,
        settings: ExecutorSettings | None = None,
    ) -> None:
        """`tls` is for reaching the api node."""
        self.id, self.home = secrets.token_hex(8), home
        self.workers = BudgetedWorkers(home, None, budget, mounts=mounts)
        self.workers.connect_agents(shared, tls)
        self._functions: dict[str, _Entry] = {}
        self._pools = Pools(digest="", by_environment={})
        self._status = RunnerStatus(runner=self.id)
        self._changed = Signal()
        self._leaving = False
        self._led_until = 0.0
        self._served_elsewhere: frozenset[str] = frozenset()
        self._hint_until = 0.0
        self._background = Background()
        self._now = asyncio.get_running_loop().time
        self._archives = ArchiveCache(home / "code", shared, tls, self._archives_in_use)
        self._fleet = Fleet(
            self.workers, settings or ExecutorSettings(), self._is_gone, lambda _uid: self._changed.notify()
        )
        assert self._fleet.node
        self._fleet.node.waits_at_balancer, self._fleet.node.served_elsewhere = self._is_called, self._elsewhere
        self.workers.subscribe(lambda _old, _new: self._changed.notify())

    async def run(self) -> NoReturn:
        await run_together(
            {
                "workers": self.workers.run(),
                "fleet": self._fleet.run(),
                "code": self._archives.run(),
                "tasks": self._background.run(),
                "sweep": self._sweep(),
            }
        )

    async def started(self) -> None:
        await self.workers.synced()
        await self._archives.listens.wait()

    def leave(self) -> None:
        self._leaving = True
        self._changed.notify()

    async def watch(self, watch: protocol.Watch) -> RunnerStatus:
        if watch.leads:
            self._led_until = self._now() + LEADER_SECONDS
        async with move_on_after(protocol.HEARTBEAT_SECONDS):
            while True:
                changed = self._changed.next()
                status = structs.replace(await self._current_status(), version=self._status.version)
                if status != self._status:
                    self._status = structs.replace(status, version=status.version + 1)
                if (watch.runner, watch.version) != (self.id, self._status.version):
                    break
                await changed.wait()
        return self._status

    def handle(self, message: protocol.Message) -> None:
        match message:
            case Assign():
                self._assign(message)
            case protocol.Forget():
                self._forget(message.uid)
            case Share():
                self._share(message)
            case protocol.EvictionHint():
                self._served_elsewhere, self._hint_until = message.uids, self._now() + EVICTION_HINT_SECONDS
            case Pools():
                for uid in self._pools.by_environment.keys() - message.by_environment.keys():
                    self._fleet.groups.release(uid)
                for uid, groups in message.by_environment.items():
                    self._fleet.groups.keep(uid, groups)
                self._pools = message
        self._changed.notify()

    def metrics(self) -> str:
        workers = self.workers
        evictions = workers.admissions.evictions.total() - workers.admissions.evictions["spare"]
        own = render({CAPACITY: workers.budget.total, RESERVED: workers.ledger.taken, EVICTIONS: evictions})
        return own + self._fleet.metrics_text()

    def _is_called(self, uid: str) -> bool:
        return uid in self._functions and bool(self._functions[uid].waiting)

    def _elsewhere(self) -> Collection[str]:
        """The uids of the functions that a balancer has just seen on other runners too."""
        return self._served_elsewhere if self._now() < self._hint_until else ()

    def _assign(self, message: Assign) -> None:
        function, entry = message.function, self._functions.get(message.function.uid)
        if entry and not message.replaces:
            return
        if entry is None:
            key = function.namespace, function.name
            for uid in [uid for uid, other in self._functions.items() if other.key == key]:
                self._forget(uid)
            scaler = self._fleet.scaler(function)
            listener = self._background.spawn(f"follow {function.name}", self._listen_to(scaler))
            entry = self._functions[function.uid] = _Entry(key, scaler, listener, self._now())
        self._archives.api_url = message.api_url
        serving, trial = (self._plan(message, sent) for sent in (message.serving, message.trial))
        if serving and trial and serving.identity == trial.identity:
            trial = serving
        stored = (ArchiveId.parse(sent.archive) for sent in (message.serving, message.trial) if sent)
        entry.digest, entry.archives = message.digest, frozenset(archive.sha256 for archive in stored if archive)
        assignment = Assignment(serving, trial, False, message.error, message.keep_running, message.provisioned)
        with suppress(Unrunnable):  # the pool will say so
            entry.size = max((size_of(plan.pool) for plan in assignment.plans), default=entry.size)
        entry.scaler.prune_results(assignment.plans)
        entry.scaler.assign(assignment)

    def _plan(self, message: Assign, sent: PlanMessage | None) -> RevisionPlan | None:
        if sent is None:
            return None
        code = CachedCode(self._archives, ArchiveId.parse(sent.archive))
        function, url = message.function, message.router_url
        return RevisionPlan(sent.revision, sent.spec, function, sent.environment, sent.inputs, True, code, url)

    def _forget(self, uid: str) -> None:
        if entry := self._functions.pop(uid, None):
            entry.listener.cancel()
            self._fleet.forget(entry.key)

    def _share(self, share: Share) -> None:
        if entry := self._functions.get(share.uid):
            entry.last_used = self._now()
            if share.waits:
                entry.waiting[share.demand.router] = entry.last_used + DEMAND_SECONDS
            else:
                entry.waiting.pop(share.demand.router, None)
            # Its reply is in the status.
            self._background.spawn("report demand", self._fleet.report(share.demand))

    async def _listen_to(self, scaler: Scaler) -> NoReturn:
        while True:
            await scaler.changed.wait()
            self._changed.notify()

    async def _sweep(self) -> NoReturn:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            now = self._now()
            for uid, entry in list(self._functions.items()):
                scaler = entry.scaler
                entry.waiting = {router: until for router, until in entry.waiting.items() if until > now}
                instances = self._fleet.instances.of(scaler.owner)
                if instances or scaler.assignment.trial or scaler.assignment.keeps_workers:
                    entry.last_used = now
                elif now - entry.last_used > FORGET_SECONDS:
                    self._forget(uid)

    async def _current_status(self) -> RunnerStatus:
        reservations = [
            each for each in await self.workers.admissions.occupants() if each.function and each.state != "leaving"
        ]
        idle: Counter[str] = Counter()
        for each in reservations:
            idle[each.function] += each.size * each.is_idle
        promised = sum(entry.scaler.pending * entry.size for entry in self._functions.values())
        groups = [group for pools in self._pools.by_environment.values() for group in pools]
        for entry in self._functions.values():
            groups += [plan.deployment or plan.pool for plan in entry.scaler.assignment.plans]
        return RunnerStatus(
            runner=self.id,
            leaving=self._leaving,
            led=self._now() < self._led_until,
            capacity_bytes=self.workers.budget.total,
            free_bytes=self.workers.budget.total - sum(each.size for each in reservations) - promised,
            idle_bytes=sum(size for uid, size in idle.items() if not self._is_called(uid)),
            starved=self.workers.admissions.is_starved,
            functions={
                uid: self._state_of(entry, 0 if entry.waiting else idle[uid]) for uid, entry in self._functions.items()
            },
            groups={f"{group.namespace}/{group.name}": self._group_status(group) for group in groups},
            pools_digest=self._pools.digest,
            has_styles=True,
        )

    def _state_of(self, entry: _Entry, idle_bytes: int) -> FunctionState:
        scaler = entry.scaler
        reply, serving = scaler.endpoints(), scaler.assignment.serving
        live = sum(each.serving or each.phase == "loading" for each in self._fleet.instances.of(scaler.owner))
        return FunctionState(
            key=entry.key,
            digest=entry.digest,
            serving=serving.revision if serving else "",
            endpoints=tuple(sorted(reply.endpoints, key=lambda endpoint: endpoint.worker)),
            failure=reply.failure,
            results=dict(scaler.results),
            last_termination=scaler.last_termination,
            workers=live + scaler.pending,
            worker_bytes=entry.size,
            idle_bytes=idle_bytes,
            waiting=frozenset(entry.waiting),
            busy_workers=round(scaler.busy_workers(), 1),
            at_core_limit=reply.at_core_limit,
            lacks_room=self._fleet.lacks_room(scaler.uid),
        )

    def _group_status(self, group: Group) -> GroupStatus:
        groups = self._fleet.groups
        error = groups.error(group)
        return GroupStatus(
            ready=groups.is_ready(group),
            error=(error.reason, str(error)) if error else None,
            refused=groups.fatal_error(group) is not None,
            unhonoured=groups.unhonoured(group),
        )

    def _is_gone(self, _namespace: str, uid: str) -> bool:
        return uid not in self._functions and uid not in self._pools.by_environment

    def _archives_in_use(self) -> set[str]:
        return {checksum for entry in self._functions.values() for checksum in entry.archives}

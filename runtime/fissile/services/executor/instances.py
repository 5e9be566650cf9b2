"""The instances: which revisions each worker has loaded. The agents are the truth; this is what they last said.

An agent is polled when it turns unready, when it may have been idle for long enough, and when its function
no longer wants it. Its worker is stopped only once it says that no call is open, or has long been silent.
"""

import asyncio
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NoReturn, Protocol

from fissile.control.informer import latest
from fissile.control.queue import WorkQueue
from fissile.model import names
from fissile.model.schema.fields import Key
from fissile.protocol.agent import AgentState, AgentUnreachable, LoadFailed, LoadStatus, Preloaded, RequestRejected
from fissile.services.executor.plan import Identity, RevisionPlan
from fissile.workers.base import Group, Worker, Workers

log = logging.getLogger(__name__)

# A function's namespace and uid. A tenant can run a pod that claims any uid, but only in its own namespace.
Owner = tuple[str, str]

POLL_SECONDS = 3.0
SILENT_SECONDS = 30.0
DRAIN_POLL_SECONDS = 0.5
MAX_POLL_DELAY_SECONDS = 60.0
# A quick load is recorded in one write, after the call has gone ahead. A slow one frees its place in the pool.
CLAIM_AFTER_SECONDS = 0.25


@dataclass(eq=False)
class Instance:
    """One revision on one worker."""

    worker: Worker
    revision: str
    function_uid: str
    inputs_digest: str
    since: float
    phase: str = "loading"
    idle_seconds: float = 0
    preloadable: bool | None = None  # None until the agent has said
    signature: str = ""  # what the runtime said of a tool's handler
    suspect: bool = False  # it turned unready or did not respond, and has not been heard from since
    specializing: bool = False  # our request is still under way, so the agent may not know of it
    replaced: bool = False  # another worker has loaded in its place
    retiring: bool = False  # we have told it to retire

    @property
    def owner(self) -> Owner:
        return self.worker.namespace, self.function_uid

    @property
    def identity(self) -> Identity:
        return self.revision, self.inputs_digest

    @property
    def serving(self) -> bool:
        return self.phase == "serving" and not self.suspect and not self.worker.stopping


class InstanceOwner(Protocol):
    """The scaler of one function's instances."""

    def idle_timeout(self, instance: Instance) -> float | None:
        """How long the instance may be idle before it is retired: 0 retires it now, and None never."""

    def is_provisioned(self, instance: Instance) -> bool: ...

    def reconcile(self) -> None: ...

    def worker_ended(self, reason: str) -> None: ...


@dataclass
class _Record:
    worker: Worker
    instances: dict[str, Instance] = field(default_factory=dict)
    claim: bool | None = None  # None for one that we found as it is
    labels: dict[str, str] = field(default_factory=dict)
    labelled: bool = False
    shareable: bool = True
    silent_since: float | None = None
    polling: asyncio.Lock = field(default_factory=asyncio.Lock)


class Instances:
    def __init__(
        self,
        workers: Workers,
        scaler_of: Callable[[Owner], InstanceOwner | None],
        owner_gone: Callable[[str, str], bool],
        on_gone: Callable[[Instance], None],
    ) -> None:
        self._workers = workers
        self._scaler_of = scaler_of
        self._owner_gone = owner_gone
        self._on_gone = on_gone
        self._records: dict[Key, _Record] = {}
        self._reserved: set[Key] = set()
        self._by_function: dict[Owner, set[Instance]] = {}
        self._queue: WorkQueue[Key] = WorkQueue("workers", self._reconcile, concurrency=16)
        self._now = asyncio.get_running_loop().time

    async def run(self) -> NoReturn:
        await self._queue.run()

    async def adopt(self) -> None:
        """Polls every worker that may hold code, so that none is started twice."""
        await asyncio.gather(*(self._poll(record) for record in list(self._records.values())))

    def of(self, owner: Owner) -> Collection[Instance]:
        return self._by_function.get(owner, ())

    def is_used(self, worker: Worker) -> bool:
        return worker.key in self._records

    def enqueue(self, instance: Instance) -> None:
        """Has its agent polled, and the instance retired if it is past its idle timeout."""
        self._queue.add(instance.worker.key)

    def reserve(self, worker: Worker) -> None:
        """Spares a worker that is claimed with no code, until it is loaded or unreserved."""
        self._reserved.add(worker.key)

    def unreserve(self, worker: Worker) -> None:
        self._reserved.discard(worker.key)
        if not worker.stopping:
            self._records.setdefault(worker.key, _Record(worker))
            self._queue.add(worker.key)

    def shared_worker(self, plan: RevisionPlan, group: Group) -> Worker | None:
        """One that runs other functions of this pool, and has never had this one."""
        for record in self._records.values():
            held = record.instances.values()
            if (
                record.shareable
                and not record.worker.outdated
                and (record.worker.namespace, record.worker.group) == (group.namespace, group.name)
                and any(instance.serving for instance in held)
                and all(instance.function_uid != plan.function.uid for instance in held)
            ):
                return record.worker
        return None

    async def load(
        self, worker: Worker, plan: RevisionPlan, group: Group, preloaded: Preloaded | None = None
    ) -> Instance:
        """Raises what `AgentControl.specialize` does. Unless it raises RequestRejected, the worker is now tracked."""
        self._reserved.discard(worker.key)
        first = worker.key not in self._records
        record = self._records.setdefault(worker.key, _Record(worker))
        record.claim, record.labels = group.autoscaling is None, plan.labels
        instance = Instance(
            worker, plan.revision, plan.function.uid, plan.inputs.digest, self._now(), specializing=True
        )
        self._add(record, instance)
        self._queue.add_after(worker.key, CLAIM_AFTER_SECONDS)
        try:
            request = plan.specialize_request(group)
            if preloaded:
                request["preloaded"] = preloaded
            agent = self._workers.agent(worker)
            await agent.specialize(request)
            if request.get("tool"):
                loads = (await agent.state())["loads"]
                instance.signature = "".join(
                    one.get("signature", "") for one in loads if one["revision"] == plan.revision
                )
        except RequestRejected as rejected:
            self._drop(record, instance)
            record.shareable = False
            if first and rejected.reason == "variables" and not record.worker.claimed:
                self._records.pop(worker.key, None)
            raise
        except AgentUnreachable:
            self._drop(record, instance)
            if first and group.autoscaling:
                # Its agent may just not be listening yet.
                self._records.pop(worker.key, None)
            raise
        except LoadFailed as failed:
            raise LoadFailed(plan.inputs.mask(failed.error)) from None
        else:
            instance.phase = "serving"
            return instance
        finally:
            instance.specializing = False
            self._queue.add_after(worker.key, 0.02)

    def worker_changed(self, old: Worker | None, new: Worker | None) -> None:
        worker = latest(old, new)
        record = self._records.get(worker.key)
        if record is None:
            if new and not new.stopping and (new.claimed or new.revisions) and new.key not in self._reserved:
                self._records[new.key] = _Record(new)
                self._queue.add(new.key)
            return
        record.worker = worker
        lost = bool(old and old.ready and not worker.ready)
        for instance in list(record.instances.values()):
            instance.worker = worker
            instance.suspect |= lost
            scaler = self._scaler_of(instance.owner)
            if scaler and new and new.error and not instance.retiring and new.error != (old and old.error):
                scaler.worker_ended(new.error)
            if new is None:
                self._drop(record, instance)
                self._on_gone(instance)
            if scaler:
                scaler.reconcile()
        if new is None:
            del self._records[worker.key]
        elif lost or new.error:
            self._queue.add(worker.key)

    def _add(self, record: _Record, instance: Instance) -> None:
        record.instances[instance.revision] = instance
        self._by_function.setdefault(instance.owner, set()).add(instance)

    def _drop(self, record: _Record, instance: Instance) -> None:
        if record.instances.pop(instance.revision, None):
            siblings = self._by_function[instance.owner]
            siblings.discard(instance)
            if not siblings:
                del self._by_function[instance.owner]

    async def _reconcile(self, key: Key) -> float | None:
        record = self._records.get(key)
        if record is None or record.worker.stopping:
            return None
        if not any(instance.specializing for instance in record.instances.values()):
            await self._poll(record)
        delays = [await self._retire_if_due(record, instance) for instance in list(record.instances.values())]
        held = record.instances.values()
        if record.silent_since is not None:
            if self._now() - record.silent_since < SILENT_SECONDS or (record.worker.ready and held):
                return POLL_SECONDS
            await self._stop(record, "its agent does not respond")
        elif all(instance.phase == "ended" for instance in held):
            await self._stop(record, "it holds no code")
        else:
            await self._record_assignment(record)
            return min(delays, default=DRAIN_POLL_SECONDS)
        return None

    async def _retire_if_due(self, record: _Record, instance: Instance) -> float:
        """Returns how long until it is worth another look."""
        if instance.phase != "serving":
            return MAX_POLL_DELAY_SECONDS if instance.phase == "ended" else DRAIN_POLL_SECONDS
        idle_timeout: float | None
        if instance.replaced:
            idle_timeout = 0
        elif scaler := self._scaler_of(instance.owner):
            idle_timeout = scaler.idle_timeout(instance)
        else:
            idle_timeout = 0 if self._owner_gone(*instance.owner) else None
        if idle_timeout is None:
            return MAX_POLL_DELAY_SECONDS if scaler else POLL_SECONDS
        if instance.idle_seconds < idle_timeout:
            return min(idle_timeout - instance.idle_seconds + 0.05, MAX_POLL_DELAY_SECONDS)
        instance.retiring = True
        await self._poll(record, retire=(instance.revision, idle_timeout))
        instance.retiring = instance.phase != "serving"
        return DRAIN_POLL_SECONDS

    async def _record_assignment(self, record: _Record) -> None:
        worker = record.worker
        # Routers send calls to what is recorded, so a revision is only while it takes them.
        revisions = {revision for revision, instance in record.instances.items() if instance.phase == "serving"}
        claim = bool(record.claim) and not worker.claimed
        provisioned = any(map(self._is_provisioned, record.instances.values()))
        mark = {} if provisioned == worker.provisioned else {names.PROVISIONED: str(provisioned).lower()}
        if claim or mark or revisions != worker.revisions:
            await self._workers.assign(worker, revisions, claim=claim or worker.claimed, labels=record.labels | mark)
            record.labelled = True

    def _is_provisioned(self, instance: Instance) -> bool:
        """A new leader leaves the label alone until it has heard of the function."""
        scaler = self._scaler_of(instance.owner)
        return scaler.is_provisioned(instance) if scaler else instance.worker.provisioned

    async def _stop(self, record: _Record, why: str) -> None:
        log.info("stopping worker", extra={"worker": "/".join(record.worker.key), "why": why})
        if record.labels and record.instances and not record.labelled:
            # Its log is found by these labels, and it may have ended before they were written.
            claim = bool(record.claim) or record.worker.claimed
            await self._workers.assign(record.worker, (), claim=claim, labels=record.labels)
            record.labelled = True
        await self._workers.stop(record.worker)

    async def _poll(self, record: _Record, retire: tuple[str, float] | None = None) -> None:
        async with record.polling:
            # A reply that was on its way while a specialize request went out says nothing about that request.
            specialized = {revision for revision, instance in record.instances.items() if not instance.specializing}
            try:
                async with asyncio.timeout(POLL_SECONDS):
                    agent = self._workers.agent(record.worker)
                    state = await (agent.retire(*retire) if retire else agent.state())
            except (AgentUnreachable, TimeoutError):
                record.silent_since = record.silent_since or self._now()
                for instance in record.instances.values():
                    instance.suspect = True
            else:
                record.silent_since = None
                if self._records.get(record.worker.key) is record:
                    self._update(record, state, specialized)
        for owner in {instance.owner for instance in record.instances.values()}:
            if scaler := self._scaler_of(owner):
                scaler.reconcile()

    def _update(self, record: _Record, state: AgentState, specialized: set[str]) -> None:
        loads: dict[str, LoadStatus] = {load["revision"]: load for load in state["loads"]}
        for revision in (specialized & record.instances.keys()) - loads.keys():
            record.instances[revision].phase = "ended"
        for revision, load in loads.items():
            instance = record.instances.get(revision)
            if instance is None:
                instance = Instance(record.worker, revision, load["function_uid"], load["inputs_digest"], self._now())
                self._add(record, instance)
            elif revision not in specialized:
                continue
            instance.phase, instance.idle_seconds, instance.suspect = load["phase"], load["idle_seconds"], False
            instance.preloadable, instance.signature = load.get("heavy"), load.get("signature", "")

"""Keeps a worker that has imported each set of heavy libraries, and hands it to the next cold start that needs them.

- It comes from the function's own pool, so it never serves another namespace, Environment or service account.
- It is claimed before it gets the libraries, so no pool ever holds one. A new leader finds it without code, and
  stops it.
- It is used once. Nothing is forked, so no two workers share a thread, a socket or a random seed.
- Nothing depends on it: whatever goes wrong here, the function starts the ordinary way.
"""

import asyncio
import logging
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

import msgspec

from fissile.control.tasks import Background, backoff, run_together
from fissile.executor.groups import Groups, NoWorker
from fissile.executor.instances import Instances
from fissile.executor.plan import Plan
from fissile.executor.preloading import Claim, Imported, Survey, fits, may_preload, tuning, within_budget
from fissile.model.metrics import family, labels
from fissile.model.settings.executor import ExecutorSettings
from fissile.wire.orders import Preloaded
from fissile.workers.base import Key, Worker, Workers

log = logging.getLogger(__name__)

# The call that took the last one has the processor first.
SETTLE_SECONDS = 0.5
SPARE_SECONDS = 30
LONGEST_PAUSE_SECONDS = 3600
PRELOADS_AT_ONCE = 2
# Of all functions' own files. Past it, those called longest ago download their package instead.
MAX_CARRIED_BYTES = 8 * 1024 * 1024
_MIB = 1024 * 1024


class Libraries(NamedTuple):
    namespace: str
    pool: str
    key: str


@dataclass(eq=False)
class _Want:
    plan: Plan
    last_used: float
    survey: Survey | None = None
    # Until the survey, those of the function's last revision, which are most likely the same.
    libraries: Libraries | None = None
    failures: int = 0
    paused_until: float = 0

    def is_for(self, plan: Plan) -> bool:
        return (self.plan.identity, self.plan.pool.name) == (plan.identity, plan.pool.name)


class Preloads:
    def __init__(self, workers: Workers, groups: Groups, instances: Instances, settings: ExecutorSettings) -> None:
        self._workers, self._groups, self._instances = workers, groups, instances
        self._budget = settings.preload_mebibytes * _MIB, settings.preload_mebibytes_per_namespace * _MIB
        self._wants: dict[str, _Want] = {}  # by function uid
        self._imported: dict[Libraries, Imported] = {}
        self._ready: dict[Libraries, Key] = {}
        self._held: dict[Key, Worker] = {}  # ready, or being made so
        self._busy: set[str] = set()  # namespaces
        self._starts = Counter[str]()
        self._background = Background()
        self._stirred = asyncio.Event()
        self._now = asyncio.get_running_loop().time

    async def run(self) -> NoReturn:
        await run_together({"settling": self._keep_settled(), "preloads": self._background.run()})

    def keep(self, plan: Plan) -> None:
        """For a serving revision whose package is heavy."""
        want = self._wants.get(plan.function.uid)
        if not may_preload(plan) or not all(self._budget):
            self.forget(plan.function.uid)
        elif want is None or not want.is_for(plan):
            self._wants[plan.function.uid] = _Want(plan, self._now(), libraries=want.libraries if want else None)
            self._stirred.set()

    def forget(self, function_uid: str) -> None:
        if self._wants.pop(function_uid, None):
            self._stirred.set()

    def take(self, plan: Plan) -> tuple[Worker, Preloaded] | None:
        """The worker is then the caller's to load at once."""
        want = self._wants.get(plan.function.uid)
        if want is None or not want.is_for(plan):
            return None
        want.last_used = self._now()
        self._stirred.set()
        libraries, survey = want.libraries, want.survey
        if not survey or libraries not in self._ready or not self._is_served(want) or self._is_paused(want):
            return None
        self._starts[libraries.namespace] += 1
        return self._held.pop(self._ready.pop(libraries)), {"key": survey.key, "own_code": survey.own_code}

    def failed(self, plan: Plan, error: Exception) -> None:
        function = plan.function
        fields = {"function": f"{function.namespace}/{function.name}", "error": str(error) or type(error).__name__}
        log.warning("preloading failed, so the function starts the ordinary way", extra=fields)
        if (want := self._wants.get(function.uid)) and want.is_for(plan):
            want.failures = want.failures + 1 if self._now() - want.paused_until < LONGEST_PAUSE_SECONDS else 1
            pause = backoff(want.failures, first=10, longest=LONGEST_PAUSE_SECONDS)
            want.paused_until = self._now() + pause
            asyncio.get_running_loop().call_later(pause, self._stirred.set)

    def worker_changed(self, worker: Worker, *, gone: bool) -> None:
        if worker.key not in self._held:
            return
        self._held[worker.key] = replace(worker, ready=False, stopping=True) if gone else worker
        if gone or not worker.ready:
            for libraries in [each for each, key in self._ready.items() if key == worker.key]:
                self._dismiss(self._ready.pop(libraries))
                for want in self._wants.values():
                    if want.libraries == libraries:
                        self.failed(want.plan, NoWorker("WorkerEnded", worker.problem or "its worker was stopped"))

    def metrics(self) -> str:
        workers, memory = Counter[str](), Counter[str]()
        for libraries in self._ready:
            workers[libraries.namespace] += 1
            memory[libraries.namespace] += self._imported[libraries].memory
        rows = (
            ("workers", "gauge", "Workers that wait with libraries imported.", workers),
            ("bytes", "gauge", "Their memory.", memory),
            ("starts_total", "counter", "Cold starts that took one.", self._starts),
        )
        text = ""
        for name, kind, meaning, counts in rows:
            samples = [("", labels({"namespace": namespace}), count) for namespace, count in counts.items()]
            text += family(f"fissile_preloaded_{name}", kind, meaning, samples)
        return text

    async def _keep_settled(self) -> NoReturn:
        while True:
            await self._stirred.wait()
            await asyncio.sleep(SETTLE_SECONDS)
            self._stirred.clear()
            wants = self._by_last_use()
            lacking = self._trim(wants) - self._ready.keys()
            for want in wants:
                namespace = want.plan.function.namespace
                due = want.survey is None or (want.libraries in lacking and self._is_served(want))
                has_turn = namespace not in self._busy and len(self._busy) < PRELOADS_AT_ONCE
                if due and has_turn and not self._is_paused(want):
                    self._busy.add(namespace)
                    self._background.spawn(f"preload {want.plan.revision}", self._preload(want, lacking))

    def _by_last_use(self) -> list[_Want]:
        return sorted(self._wants.values(), key=lambda want: -want.last_used)

    def _trim(self, wants: list[_Want]) -> set[Libraries]:
        """Drops what is unwanted or over the budget, and returns the libraries that should have a worker."""
        claims: dict[Libraries, Claim[Libraries]] = {}
        carried = 0
        for want in wants:
            libraries, unsurveyed = want.libraries, not (want.survey or want.failures)
            if libraries in self._imported and (unsurveyed or self._is_served(want)):
                memory = self._imported[libraries].memory
                claims.setdefault(libraries, Claim(libraries, libraries.namespace, memory, want.last_used))
            if want.survey and (carried := carried + len(want.survey.own_code)) > MAX_CARRIED_BYTES:
                want.survey = msgspec.structs.replace(want.survey, own_code="")
        kept = set(within_budget(claims.values(), *self._budget))
        for libraries in self._ready.keys() - kept:
            self._dismiss(self._ready.pop(libraries))
        for libraries in self._imported.keys() - {want.libraries for want in wants}:
            if libraries.namespace not in self._busy:
                del self._imported[libraries]
        return kept

    def _is_served(self, want: _Want) -> bool:
        imported = self._imported.get(want.libraries) if want.libraries else None
        return bool(want.survey and imported and fits(want.plan, want.survey, imported))

    def _is_paused(self, want: _Want) -> bool:
        return want.paused_until > self._now()

    async def _preload(self, want: _Want, lacking: set[Libraries]) -> None:
        plan, worker = want.plan, None
        place = plan.pool.namespace, plan.pool.name
        known = [each.key for each in self._imported.keys() - lacking if each[:2] == place]
        try:
            async with asyncio.timeout(SPARE_SECONDS):
                worker = await self._groups.take(plan.pool, trial=True)
            self._held[worker.key] = worker
            self._instances.reserve(worker)
            await self._workers.assign(worker, (), claim=True)
            answer = await self._workers.agent(worker).preload(plan.preload(tuning(plan), known))
            survey = msgspec.convert(answer, Survey)
            libraries = Libraries(*place, survey.key)
            want.survey, want.libraries = survey, libraries if survey.key else None
            if survey.key and survey.key not in known and libraries not in self._ready:
                if not (survey.imported and self._held[worker.key].ready):
                    raise NoWorker("WorkerEnded", self._held[worker.key].problem or "its worker was stopped")
                self._imported[libraries], self._ready[libraries], worker = survey.imported, worker.key, None
                log.info("preloaded", extra={"worker": "/".join(self._ready[libraries]), "revision": plan.revision})
        except Exception as error:  # Any that escaped would be tried again at once, at the price of a worker.
            self.failed(plan, error)
        finally:
            if worker:
                self._dismiss(worker.key)
            self._trim(self._by_last_use())
            self._busy.discard(place[0])
            self._stirred.set()

    def _dismiss(self, key: Key) -> None:
        self._instances.dismiss(self._held.pop(key))

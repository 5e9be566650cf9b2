"""A load balancer's scaler: places one function on runners, and collects what they report about it.

- A runner is given the function with its first calls, or to try a revision, or to keep a MinScale. No other has
  its code or its Secrets.
- The leading balancer keeps those runners up to date. Another does so only for a runner that the leader does not
  reach, and only once for each change, so that two balancers with different views cannot take turns.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from msgspec import structs

from fissile.model.resources.revision import digest
from fissile.model.schema.fields import Metadata
from fissile.multinode.balancer import placement
from fissile.multinode.balancer.placement import RunnerCapacity, surplus_bytes
from fissile.multinode.balancer.registry import RunnerRegistry
from fissile.multinode.memory import DEFAULT_WORKER_BYTES, size_of
from fissile.multinode.protocol import Assign, FunctionState, PlanMessage, Share
from fissile.protocol.capacity import Demand, EndpointSet
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.rollout import TrialResult
from fissile.services.executor.scaling.base import Assignment, BaseScaler
from fissile.workers.base import Unrunnable

RESEND_SECONDS = 1.0
OUTDATED = "The runners are too old for an app or a Lambda handler. Upgrade them."


@dataclass
class BalancerState:
    """What the placers of all functions share."""

    registry: RunnerRegistry
    api_url: str
    on_status_change: Callable[[str], None]
    leads: bool = False
    router_url: str = ""


class FunctionPlacer(BaseScaler):
    def __init__(self, function: Metadata, shared: BalancerState) -> None:
        super().__init__(function)
        self.sequence = 0  # of the router's newest report
        self._function, self._shared = function, shared
        self._size = DEFAULT_WORKER_BYTES
        self._primary_runner = ""  # the runner that has the trial, or keeps the MinScale
        self._sent: dict[str, tuple[str, float]] = {}  # the last digest and its time, by runner
        self._shares: dict[str, Share] = {}
        self._now = asyncio.get_running_loop().time

    @property
    def idle(self) -> bool:
        return not any(state.endpoints for state in self._states().values())

    @property
    def ready_workers(self) -> int:
        plan, states = self.assignment.serving, self._states().values()
        return sum(each.revision == plan.revision for state in states for each in state.endpoints) if plan else 0

    def assign(self, assignment: Assignment) -> None:
        """A trial is never put off until a call, which may go to another runner."""
        self.assignment, self.has_assignment = replace(assignment, deferred=False), True
        if plan := assignment.serving or assignment.trial:
            self._function, self._size = plan.function, _size_of(plan)
        self.reconcile()

    def reconcile(self) -> None:
        """Brings the runners in line with the assignment, and takes in what they report."""
        if not self.has_assignment:
            return
        runners, leads, states = self._shared.registry.runners, self._shared.leads, self._states()
        self._sent = {runner: sent for runner, sent in self._sent.items() if runner in runners}
        self._primary_runner = self._choose_primary_runner(states) if leads else ""
        for runner in {*states, self._primary_runner} - {""}:
            wanted, held = self._digest_for(runner), states.get(runner)
            if held is None or held.digest != wanted:
                may_send = not runners[runner][1].led and self._sent.get(runner, ("", 0))[0] != wanted
                if leads or may_send:
                    self._send(runner, replaces=True)
        self._collect_results(states)

    def distribute(self, demand: Demand) -> None:
        """Asks runners for workers. A share that has not changed is sent once for each report."""
        plan, runners, states = self.assignment.serving, self._shared.registry.runners, self._states()
        given: dict[str, int] = {}
        is_active = bool(demand.waiting or demand.pace)
        if plan and is_active:
            usable = [runner for runner in self._runners_for(plan) if not _cannot_start(states.get(runner), plan)]
            capacities, function = self._capacities(usable, states, demand.known - demand.gone), plan.spec.function
            if demand.waiting:
                most = None if plan.once_only else function.max_workers
                given = placement.shares(
                    capacities,
                    demand.waiting,
                    size=self._size,
                    slots=function.slots,
                    most=most,
                    surplus=self._surplus_of,
                )
            else:
                most = max(function.strategy.max_scale, 1) if plan.deployment else function.max_workers
                busy = sum(state.busy_workers for state in states.values())
                if further := placement.next_for_cores(capacities, busy, self._size, most):
                    given = {further: 1}
        # Routers learn of each other where the function is warm, so that they take turns at its workers.
        warm = {runner for runner, state in states.items() if state.endpoints and is_active}
        earlier, self._shares = self._shares, {}
        for runner in {*given, *warm, *earlier} & runners.keys():
            waits = runner in given or (runner in warm and demand.waiting > 0)
            its_demand = structs.replace(demand, waiting=given.get(runner, 0))
            share = Share(uid=self.uid, demand=its_demand, waits=waits)
            is_new = runner in given and runner not in states and self._send(runner, replaces=False)
            if is_new or earlier.get(runner) != share:
                runners[runner][0].send(f"share {self.uid}", share)
            if waits or runner in warm:
                self._shares[runner] = share

    def endpoints(self, router: str) -> EndpointSet:
        plan, runners, states = self.assignment.serving, self._shared.registry.runners, self._states()
        if plan is None:
            return EndpointSet(failure=self.assignment.error)
        endpoints = tuple(
            structs.replace(endpoint, address=runners[runner][0].address_of(endpoint.worker))
            for runner, state in states.items()
            for endpoint in state.endpoints
            if endpoint.revision == plan.revision
        )
        able = self._runners_for(plan)
        lacks_room = next((each.lacks_room for each in states.values() if each.lacks_room), "")
        if endpoints:
            return EndpointSet(
                endpoints=endpoints,
                contended=any(each.waiting - {router} for each in states.values()),
                spread=0 if plan.deployment else math.ceil(sum(each.busy_workers for each in states.values())),
                at_core_limit=all(runner in states and states[runner].at_core_limit for runner in able),
                lacks_room=lacks_room,
            )
        if runners and not able:
            return EndpointSet(failure=OUTDATED)
        failing = [each for each in states.values() if each.failure and each.serving == plan.revision]
        # Code that does not load on one runner would not load on the next.
        fatal = [each for each in failing if plan.revision in each.results and each.results[plan.revision].permanent]
        if not fatal and len(failing) == len(able):
            fatal = failing
        return EndpointSet(failure=fatal[0].failure if fatal else self.assignment.error, lacks_room=lacks_room)

    def _runners_for(self, plan: RevisionPlan) -> list[str]:
        return [runner for runner in self._shared.registry.runners if self._can_run(runner, plan)]

    def _can_run(self, runner: str, plan: RevisionPlan | None) -> bool:
        return self._shared.registry.runners[runner][1].has_styles or not (plan and plan.spec.function.preserves_host)

    def _states(self) -> dict[str, FunctionState]:
        runners = self._shared.registry.runners.items()
        return {runner: status.functions[self.uid] for runner, (_, status) in runners if self.uid in status.functions}

    def _capacities(
        self, usable: list[str], states: dict[str, FunctionState], full: frozenset[str]
    ) -> list[RunnerCapacity]:
        capacities = []
        for runner in usable:
            status = self._shared.registry.runners[runner][1]
            one = RunnerCapacity(runner, status.capacity_bytes, status.free_bytes, status.idle_bytes)
            if state := states.get(runner):
                found_full = sum(endpoint.worker in full for endpoint in state.endpoints)
                one = one._replace(
                    idle=one.idle - state.idle_bytes,
                    workers=state.workers,
                    full=found_full,
                    at_core_limit=state.at_core_limit,
                )
            capacities.append(one)
        return placement.ranked(capacities, self.uid)

    def _surplus_of(self, runner: str) -> int:
        return surplus_bytes(self._shared.registry.statuses(), runner)

    def _choose_primary_runner(self, states: dict[str, FunctionState]) -> str:
        plan = self.assignment.trial or (self.assignment.serving if self.assignment.keeps_workers else None)
        if plan is None or not (runners := self._runners_for(plan)):
            return ""
        # What fails on one runner, for want of an interpreter or of memory, may work on another.
        candidates = [runner for runner in runners if not _failed_on(states.get(runner), plan)] or runners
        if self._primary_runner in candidates:
            return self._primary_runner
        capacities, size = self._capacities(candidates, states, frozenset()), _size_of(plan)
        if self.assignment.trial is None and capacities[0].workers:
            return capacities[0].runner
        fresh = [one._replace(workers=0, at_core_limit=False) for one in capacities]
        return next(iter(placement.shares(fresh, 1, size=size, slots=1, most=None, surplus=self._surplus_of)))

    def _wanted_on(self, runner: str) -> Assignment:
        wanted = (
            self.assignment if runner == self._primary_runner else replace(self.assignment, trial=None, provisioned=0)
        )
        return wanted if self._can_run(runner, wanted.serving) else replace(wanted, serving=None)

    def _digest_for(self, runner: str) -> str:
        wanted = self._wanted_on(runner)
        plans = [plan and (plan.identity, _environment_version(plan)) for plan in (wanted.serving, wanted.trial)]
        return digest([plans, wanted.error, wanted.keep_running, wanted.provisioned, wanted.kept_workers])

    def _send(self, runner: str, *, replaces: bool) -> bool:
        """False if the same is already on its way."""
        current, wanted = self._digest_for(runner), self._wanted_on(runner)
        last_digest, when = self._sent.get(runner, ("", 0))
        if last_digest == current and self._now() - when < RESEND_SECONDS:
            return False
        self._sent[runner] = current, self._now()
        message = Assign(
            function=self._function,
            digest=current,
            replaces=replaces or self._shared.leads,
            serving=_plan_message(wanted.serving),
            trial=_plan_message(wanted.trial),
            error=wanted.error,
            keep_running=wanted.keep_running,
            api_url=self._shared.api_url,
            provisioned=wanted.provisioned,
            router_url=self._shared.router_url,
        )
        self._shared.registry.runners[runner][0].send(f"function {self.uid}", message)
        return True

    def _collect_results(self, states: dict[str, FunctionState]) -> None:
        """A revision has loaded if it has anywhere. It has failed if its code did, or no runner is left to try."""
        before, serving = (dict(self.results), self.last_termination), self.assignment.serving
        for plan in self.assignment.plans:
            found = [result for _, each in sorted(states.items()) if (result := _result_on(each, plan))]
            found.sort(key=lambda result: (result.failed, not result.permanent))
            able = self._runners_for(plan)
            if self._shared.registry.runners and not able:
                found = [TrialResult(plan.inputs.digest, "OutdatedRunner", OUTDATED)]
            all_tried = len(found) >= len(able)
            if found and (not found[0].failed or found[0].permanent or all_tried):
                self.results[plan.revision] = found[0]
        current = [each for _, each in sorted(states.items()) if serving and each.serving == serving.revision]
        self.last_termination = next((each.last_termination for each in current if each.last_termination), "")
        if before != (self.results, self.last_termination):
            self._shared.on_status_change(self.uid)


def _result_on(state: FunctionState | None, plan: RevisionPlan) -> TrialResult | None:
    result = state.results.get(plan.revision) if state else None
    return result if result and result.inputs_digest == plan.inputs.digest else None


def _failed_on(state: FunctionState | None, plan: RevisionPlan) -> bool:
    result = _result_on(state, plan)
    return bool(result and result.failed)


def _cannot_start(state: FunctionState | None, plan: RevisionPlan) -> bool:
    """Whether the runner cannot start this plan now: it has just failed to, or it serves another revision."""
    return bool(state and (state.failure or state.serving != plan.revision))


def _environment_version(plan: RevisionPlan) -> tuple[str, int] | None:
    """An Environment's pool size is in no revision."""
    return (plan.environment.metadata.uid, plan.environment.metadata.generation) if plan.environment else None


def _size_of(plan: RevisionPlan) -> int:
    try:
        return size_of(plan.pool)
    except Unrunnable:
        return DEFAULT_WORKER_BYTES  # the runner will say why


def _plan_message(plan: RevisionPlan | None) -> PlanMessage | None:
    if plan is None:
        return None
    code = plan.spec.code
    stored = plan.code_urls.archive(plan.function.namespace, code.url) if plan.code_urls and not code.literal else None
    return PlanMessage(
        revision=plan.revision,
        spec=plan.spec,
        environment=plan.environment,
        inputs=plan.inputs,
        archive=str(stored or ""),
    )

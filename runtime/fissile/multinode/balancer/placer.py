"""One function across the runners, as one load balancer steers it.

- A runner is given the function with its first calls, or to try a revision, or to keep a MinScale. No other has
  its code or its Secrets.
- The leading balancer keeps those runners up to date. Another does so only for a runner that the leader does not
  reach, and only once for each change, so that two balancers with different views cannot take turns.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

from msgspec import structs

from fissile.model.resources.revision import digest
from fissile.model.schema.fields import Metadata
from fissile.multinode.balancer import placement
from fissile.multinode.balancer.placement import RunnerCapacity
from fissile.multinode.balancer.registry import RunnerRegistry
from fissile.multinode.balancer.surplus import surplus_bytes
from fissile.multinode.memory import DEFAULT_WORKER_BYTES
from fissile.multinode.protocol import Assign, FunctionState, PlanMessage, Share, keeps_workers
from fissile.multinode.runner.workers import size_of
from fissile.protocol.capacity import Demand, EndpointSet
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.rollout import TrialResult
from fissile.services.executor.scaling.scaler import Assignment
from fissile.workers.base import Unrunnable

RESEND_SECONDS = 1.0


@dataclass
class BalancerState:
    """What the scalers of all functions share."""

    roster: RunnerRegistry
    api_url: str
    on_news: Callable[[str], None]
    leads: bool = False


class FunctionPlacer:
    def __init__(self, function: Metadata, bearings: BalancerState) -> None:
        self.uid = function.uid
        self.assignment = Assignment()
        self.has_assignment = False
        self.outcomes: dict[str, TrialResult] = {}
        self.last_ending = ""
        self.sequence = 0  # of the router's newest report
        self._function, self._bearings = function, bearings
        self._size = DEFAULT_WORKER_BYTES
        self._home = ""  # the runner that has the trial, or keeps the MinScale
        self._sent: dict[str, tuple[str, float]] = {}  # the last stamp and its time, by runner
        self._shares: dict[str, Share] = {}
        self._now = asyncio.get_running_loop().time

    @property
    def idle(self) -> bool:
        return not any(holding.endpoints for holding in self._holdings().values())

    def assign(self, assignment: Assignment) -> None:
        """A trial is never put off until a call, which may go to another runner."""
        self.assignment, self.has_assignment = replace(assignment, deferred=False), True
        if plan := assignment.serving or assignment.trial:
            self._function, self._size = plan.function, _size_of(plan)
        self.settle()

    def settle(self) -> None:
        """Brings the runners in line with the assignment, and takes in what they report."""
        if not self.has_assignment:
            return
        runners, leads, holdings = self._bearings.roster.runners, self._bearings.leads, self._holdings()
        self._sent = {runner: sent for runner, sent in self._sent.items() if runner in runners}
        self._home = self._choose_home(holdings) if leads else ""
        for runner in {*holdings, self._home} - {""}:
            stamp, held = self._stamp(runner), holdings.get(runner)
            if held is None or held.stamp != stamp:
                is_our_turn = not runners[runner][1].led and self._sent.get(runner, ("", 0))[0] != stamp
                if leads or is_our_turn:
                    self._send(runner, replaces=True)
        self._learn(holdings)

    def share_out(self, demand: Demand) -> None:
        """Asks runners for workers. A share that has not changed is sent once for each report."""
        plan, runners, holdings = self.assignment.serving, self._bearings.roster.runners, self._holdings()
        given: dict[str, int] = {}
        if plan and demand.waiting:
            usable = [runner for runner in runners if not _hinders(holdings.get(runner), plan)]
            function = plan.spec.function
            given = placement.shares(
                self._rooms(usable, holdings, demand.known - demand.gone),
                demand.waiting,
                size=self._size,
                slots=function.slots,
                most=None if plan.once_only else function.max_workers,
                surplus=self._surplus_of,
            )
        # Routers learn of each other where the function is warm, so that they take turns at its workers.
        warm = {runner for runner, holding in holdings.items() if holding.endpoints and demand.waiting}
        earlier, self._shares = self._shares, {}
        for runner in {*given, *warm, *earlier} & runners.keys():
            waits = runner in given or runner in warm
            share = Share(uid=self.uid, demand=structs.replace(demand, waiting=given.get(runner, 0)), waits=waits)
            is_new = runner in given and runner not in holdings and self._send(runner, replaces=False)
            if is_new or earlier.get(runner) != share:
                runners[runner][0].tell(f"share {self.uid}", share)
            if waits:
                self._shares[runner] = share

    def supply(self, router: str) -> EndpointSet:
        plan, runners, holdings = self.assignment.serving, self._bearings.roster.runners, self._holdings()
        if plan is None:
            return EndpointSet(failure=self.assignment.refusal)
        endpoints = tuple(
            structs.replace(endpoint, address=runners[runner][0].address_of(endpoint.worker))
            for runner, holding in holdings.items()
            for endpoint in holding.endpoints
            if endpoint.revision == plan.revision
        )
        if endpoints:
            return EndpointSet(
                endpoints=endpoints, contended=any(each.waiting - {router} for each in holdings.values())
            )
        failing = [each for each in holdings.values() if each.failure and each.serving == plan.revision]
        # Code that does not load on one runner would not load on the next.
        hopeless = [each for each in failing if plan.revision in each.outcomes and each.outcomes[plan.revision].lasting]
        if not hopeless and len(failing) == len(runners):
            hopeless = failing
        return EndpointSet(failure=hopeless[0].failure if hopeless else self.assignment.refusal)

    def _holdings(self) -> dict[str, FunctionState]:
        runners = self._bearings.roster.runners.items()
        return {runner: census.holdings[self.uid] for runner, (_, census) in runners if self.uid in census.holdings}

    def _rooms(
        self, usable: list[str], holdings: dict[str, FunctionState], full: frozenset[str]
    ) -> list[RunnerCapacity]:
        rooms = []
        for runner in usable:
            census = self._bearings.roster.runners[runner][1]
            room = RunnerCapacity(runner, census.capacity_bytes, census.free_bytes, census.idle_bytes)
            if holding := holdings.get(runner):
                found_full = sum(endpoint.worker in full for endpoint in holding.endpoints)
                room = room._replace(idle=room.idle - holding.idle_bytes, workers=holding.workers, full=found_full)
            rooms.append(room)
        return placement.ranked(rooms, self.uid)

    def _surplus_of(self, runner: str) -> int:
        return surplus_bytes(self._bearings.roster.censuses(), runner)

    def _choose_home(self, holdings: dict[str, FunctionState]) -> str:
        serving, runners = self.assignment.serving, self._bearings.roster.runners
        plan = self.assignment.trial or (serving if serving and keeps_workers(serving) else None)
        if plan is None or not runners:
            return ""
        # What fails on one runner, for want of an interpreter or of memory, may work on another.
        hopeful = [runner for runner in runners if not _failed_on(holdings.get(runner), plan)] or list(runners)
        if self._home in hopeful:
            return self._home
        rooms, size = self._rooms(hopeful, holdings, frozenset()), _size_of(plan)
        if self.assignment.trial is None and rooms[0].workers:
            return rooms[0].runner
        fresh = [room._replace(workers=0) for room in rooms]
        return next(iter(placement.shares(fresh, 1, size=size, slots=1, most=None, surplus=self._surplus_of)))

    def _wanted_on(self, runner: str) -> Assignment:
        return self.assignment if runner == self._home else replace(self.assignment, trial=None)

    def _stamp(self, runner: str) -> str:
        wanted = self._wanted_on(runner)
        plans = [plan and (plan.identity, _edition(plan)) for plan in (wanted.serving, wanted.trial)]
        return digest([plans, wanted.refusal, wanted.hands_off])

    def _send(self, runner: str, *, replaces: bool) -> bool:
        """False if the same is already on its way."""
        stamp, wanted = self._stamp(runner), self._wanted_on(runner)
        last_stamp, when = self._sent.get(runner, ("", 0))
        if last_stamp == stamp and self._now() - when < RESEND_SECONDS:
            return False
        self._sent[runner] = stamp, self._now()
        message = Assign(
            function=self._function,
            stamp=stamp,
            replaces=replaces or self._bearings.leads,
            serving=_brief(wanted.serving),
            trial=_brief(wanted.trial),
            refusal=wanted.refusal,
            hands_off=wanted.hands_off,
            api_url=self._bearings.api_url,
        )
        self._bearings.roster.runners[runner][0].tell(f"function {self.uid}", message)
        return True

    def _learn(self, holdings: dict[str, FunctionState]) -> None:
        """A revision has loaded if it has anywhere. It has failed if its code did, or no runner is left to try."""
        before, serving = (dict(self.outcomes), self.last_ending), self.assignment.serving
        for plan in filter(None, (serving, self.assignment.trial)):
            found = [outcome for _, each in sorted(holdings.items()) if (outcome := _outcome_on(each, plan))]
            found.sort(key=lambda outcome: (outcome.failed, not outcome.lasting))
            if found and (not found[0].failed or found[0].lasting or len(found) == len(self._bearings.roster.runners)):
                self.outcomes[plan.revision] = found[0]
        current = [each for _, each in sorted(holdings.items()) if serving and each.serving == serving.revision]
        self.last_ending = next((each.last_ending for each in current if each.last_ending), "")
        if before != (self.outcomes, self.last_ending):
            self._bearings.on_news(self.uid)


def _outcome_on(holding: FunctionState | None, plan: RevisionPlan) -> TrialResult | None:
    outcome = holding.outcomes.get(plan.revision) if holding else None
    return outcome if outcome and outcome.inputs_digest == plan.inputs.digest else None


def _failed_on(holding: FunctionState | None, plan: RevisionPlan) -> bool:
    outcome = _outcome_on(holding, plan)
    return bool(outcome and outcome.failed)


def _hinders(holding: FunctionState | None, plan: RevisionPlan) -> bool:
    """Whether the runner cannot start this plan now: it has just failed to, or it serves another revision."""
    return bool(holding and (holding.failure or holding.serving != plan.revision))


def _edition(plan: RevisionPlan) -> tuple[str, int] | None:
    """An Environment's pool size is in no revision."""
    return (plan.environment.metadata.uid, plan.environment.metadata.generation) if plan.environment else None


def _size_of(plan: RevisionPlan) -> int:
    try:
        return size_of(plan.pool)
    except Unrunnable:
        return DEFAULT_WORKER_BYTES  # the runner will say why


def _brief(plan: RevisionPlan | None) -> PlanMessage | None:
    if plan is None:
        return None
    code = plan.spec.code
    stored = plan.links.archive(plan.function.namespace, code.url) if plan.links and not code.literal else None
    return PlanMessage(
        revision=plan.revision,
        spec=plan.spec,
        environment=plan.environment,
        inputs=plan.inputs,
        archive=str(stored or ""),
    )

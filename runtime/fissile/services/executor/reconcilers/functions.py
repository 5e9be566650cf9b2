"""The Function reconciler: a list of phases that create its Revision, assign that to the scaler, and write status."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from fissile.control.status import publish, set_finalizer
from fissile.model import names
from fissile.model.conditions import condition
from fissile.model.kinds import FUNCTION
from fissile.model.resources.function import Function, LoadFailure, Rollback
from fissile.model.resources.provisioned import PROVISIONED
from fissile.model.resources.tool import TOOL_EXPOSED
from fissile.model.schema.fields import Condition, Key
from fissile.services.context import Context
from fissile.services.executor import rollout
from fissile.services.executor.inputs import Blocked
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.reconcilers import eligibility
from fissile.services.executor.reconcilers.aliases import AliasReconciler
from fissile.services.executor.reconcilers.cache import InformerCache
from fissile.services.executor.reconcilers.missing_inputs import (
    MISSING_INPUT_SECONDS,
    REPLACEMENT_SECONDS,
    MissingInputs,
)
from fissile.services.executor.reconcilers.provisioning import Provision, Provisioner, provisioned_condition
from fissile.services.executor.reconcilers.releases import Releases
from fissile.services.executor.reconcilers.revisions import Revisions, Target
from fissile.services.executor.reconcilers.versions import Versions
from fissile.services.executor.rollout import Rollout, TrialResult
from fissile.services.executor.scaling.base import Assignment, BaseFleet, BaseScaler
from fissile.settings.executor import ExecutorSettings

# After this a deleted function's finalizer no longer waits for its last calls.
CLEANUP_SECONDS = 10.0
LEAVING_POLL_SECONDS = 0.25
_OPTIONAL_CONDITIONS = ("PackageReady", "SettingsHonoured", "WorkersStable", PROVISIONED, TOOL_EXPOSED)


@dataclass
class _Pass:
    """What the phases of one reconcile hand on to each other."""

    function: Function
    scaler: BaseScaler
    target: Target = field(init=False)
    serving_exists: bool = False  # the Revision that the status names
    serving: RevisionPlan | None = None
    serving_blocked: Blocked | None = None
    rollout: Rollout = field(init=False)
    deferred: bool = False
    serving_alias: str = ""
    provision: Provision | None = None
    done: bool = False  # the remaining phases are skipped
    requeue_after: float = 0

    @property
    def provisioned(self) -> int:
        return self.provision.workers if self.provision else 0

    @property
    def is_bypassed(self) -> bool:
        """Whether versions take all its calls, so that its own workers only try new code."""
        return bool(self.serving_alias and self.function.spec.canary_policy)


class FunctionReconciler:
    def __init__(
        self, context: Context, settings: ExecutorSettings, cache: InformerCache, fleet: BaseFleet[Any]
    ) -> None:
        self._store, self._settings, self._cache = context.store, settings, cache
        self._fleet, self._groups = fleet, fleet.groups
        self._revisions = Revisions(context, cache)
        self._provisioner = Provisioner(settings, cache)
        self._releases = Releases(context, cache)
        versions = Versions(context, settings, cache, fleet, self._revisions, self._provisioner)
        self._aliases = AliasReconciler(context, cache, fleet, versions)
        self._missing = MissingInputs()
        self._deleted_since: dict[Key, float] = {}
        self._now = asyncio.get_running_loop().time

    async def reconcile(self, key: Key) -> float | None:
        return _soonest(await self._reconcile(key), await self._aliases.reconcile(key, leads=True))

    async def follow(self, key: Key) -> float | None:
        """In place of `reconcile` while another leads: serves what the status names, and writes nothing."""
        return _soonest(await self._follow(key), await self._aliases.reconcile(key, leads=False))

    async def _reconcile(self, key: Key) -> float | None:
        function = self._cache.functions.get(*key)
        if seconds := self._cache.debouncer.left(key, function):
            return seconds
        if function is None:
            self._forget(key)
            return None
        if function.metadata.deletion_timestamp:
            return await self._finalize(function)
        return await self._run(
            function,
            self._resolve_target,
            self._end_rollback,
            self._resolve_serving,
            self._await_replaced_input,
            self._decide_rollout,
            self._choose_alias,
            self._provision,
            self._assign,
            self._publish_status,
            self._reconcile_finalizer,
            self._release,
            self._collect_revisions,
        )

    async def _follow(self, key: Key) -> float | None:
        function = self._cache.functions.get(*key)
        if function is None or function.metadata.deletion_timestamp:
            self._forget(key)
            return None
        return await self._run(
            function, self._resolve_serving, self._await_replaced_input, self._provision, self._assign_from_status
        )

    async def _run(self, function: Function, *phases: Callable[[_Pass], Awaitable[None]]) -> float | None:
        state = _Pass(function, self._fleet.scaler(function.metadata), serving_alias=function.status.serving_alias)
        for phase in phases:
            await phase(state)
            if state.done:
                break
        recheck = state.provision and self._provisioner.recheck_after(function.key, state.provision)
        return _soonest(state.requeue_after, recheck)

    async def _resolve_target(self, state: _Pass) -> None:
        state.target = await self._revisions.target(state.function)

    async def _end_rollback(self, state: _Pass) -> None:
        """New code ends it. If that is bad too, the next rollback must not go to the code that was given up."""
        status = state.function.status
        if status.rollback.to and state.target.rollback == Rollback(request=status.rollback.request):
            await self._revisions.make_newest(state.function, status.loaded_revision)

    async def _resolve_serving(self, state: _Pass) -> None:
        function, name = state.function, state.function.status.serving_revision
        spec = await self._revisions.get(function, name)
        # An unsupported field is in no revision, so the one that serves may be the very one that ignores it.
        environment = self._cache.environments.get(function.metadata.namespace, function.spec.environment.name)
        blocked = eligibility.unsupported(function) or eligibility.unsupported(environment)
        if spec and not blocked:
            try:
                state.serving = await self._revisions.plan(function, name, spec)
            except Blocked as error:
                blocked = error
        state.serving_exists, state.serving_blocked = spec is not None, blocked
        self._missing.note(function.key, blocked)

    async def _await_replaced_input(self, state: _Pass) -> None:
        if state.scaler.assignment.serving and (seconds := self._missing.left(state.function.key, REPLACEMENT_SECONDS)):
            state.done, state.requeue_after = True, seconds

    async def _decide_rollout(self, state: _Pass) -> None:
        status, target = state.function.status, state.target
        _restore_results(state.scaler, state.function, [plan for plan in (target.plan, state.serving) if plan])
        if not state.serving_exists:
            status = structs.replace(status, serving_revision="", loaded_revision="")
        is_held = state.serving is not None and self._releases.holds_back(state.function)
        state.rollout = rollout.decide(status, "" if is_held else target.name, state.scaler.results)
        if target.plan and state.rollout.serving == target.name:
            state.serving, state.serving_blocked = target.plan, None
        elif state.serving is None:
            state.serving_blocked = state.serving_blocked or target.blocked

    async def _choose_alias(self, state: _Pass) -> None:
        """When canaries end, the alias keeps the calls until the function's own code has a worker for them."""
        if state.function.spec.canary_policy:
            if self._cache.covers_versions(state.function.key[0]):
                state.serving_alias = self._releases.serving_alias(state.function)
        elif state.serving_alias:
            has_loaded = state.rollout.serving == state.rollout.loaded == state.target.name
            if has_loaded and state.scaler.ready_workers and not state.rollout.needs_trial:
                state.serving_alias = ""
            elif has_loaded:
                state.requeue_after = LEAVING_POLL_SECONDS

    async def _provision(self, state: _Pass) -> None:
        state.provision = None if state.is_bypassed else self._provisioner.provision(state.function, state.serving)
        if state.is_bypassed:
            self._provisioner.forget(state.function.key)

    async def _assign(self, state: _Pass) -> None:
        target, serving = state.target, state.serving
        trial = target.plan if state.rollout.needs_trial else None
        if trial and serving and target.name == target.latest and not state.function.spec.provisioned_concurrency:
            state.deferred = state.scaler.idle and not state.serving_alias and _can_defer(trial, serving)
        self._assign_to_scaler(state, trial, str(state.serving_blocked or ""))

    async def _assign_from_status(self, state: _Pass) -> None:
        ready = state.function.status.condition("Ready")
        error = ready.message if state.serving is None and ready and ready.status == "False" else ""
        self._assign_to_scaler(state, None, str(state.serving_blocked or error))

    async def _publish_status(self, state: _Pass) -> None:
        function, target, decision, results = state.function, state.target, state.rollout, state.scaler.results
        loaded = rollout.loaded_condition(
            decision, target.name, self._result(state, target.plan), target.blocked, deferred=state.deferred
        )
        ready = rollout.ready_condition(decision, self._result(state, state.serving), state.serving_blocked, loaded)
        load_errors = (
            structs.replace(error, revision=name)
            for name in (target.name, decision.serving)
            if name in results and (error := results[name].error)
        )
        served = state.serving.spec.function if state.serving else None
        conditions, workers = [ready, loaded, *self._optional_conditions(state)], state.scaler.ready_workers
        if state.provision:
            conditions.append(
                provisioned_condition(state.provision, workers, ready.message * (ready.status == "False"))
            )
        tool = await self._cache.tools.reconcile(function, decision, results, (target.plan, state.serving))
        conditions += tool.conditions
        written = await publish(
            self._store,
            FUNCTION,
            function,
            conditions,
            drop=_OPTIONAL_CONDITIONS,
            serving_revision=decision.serving,
            serving_alias=state.serving_alias,
            serving_style=function.status.serving_style if served is None else "app" if served.is_app else served.style,
            latest_revision=target.latest or function.status.latest_revision,
            loaded_revision=decision.loaded,
            load_error=next(load_errors, LoadFailure()),
            rollback=target.rollback,
            tool=tool.status,
            start_seconds=self._start_seconds(state, ready),
            provisioned_spec_target=state.provision.wanted.workers if state.provision else 0,
            provisioned_target=state.provisioned,
            provisioned_ready=min(workers, state.provisioned),
        )
        state.done = written is not None  # our copy is stale, and the write causes another pass

    async def _release(self, state: _Pass) -> None:
        state.done = not self._cache.covers_versions(state.function.key[0])  # or what they pin would seem unused
        if not state.done:
            await self._releases.reconcile(state.function)

    async def _reconcile_finalizer(self, state: _Pass) -> None:
        await self._set_finalizer(state.function, self._settings.finalizer)

    async def _collect_revisions(self, state: _Pass) -> None:
        await self._revisions.collect_garbage(state.function, state.target.name, self._settings.revisions_kept)

    def _assign_to_scaler(self, state: _Pass, trial: RevisionPlan | None, error: str) -> None:
        """While a missing input may yet come back, calls wait and do not fail."""
        serving = state.serving
        grace = 0 if serving else self._missing.left(state.function.key, MISSING_INPUT_SECONDS)
        state.requeue_after = grace or state.requeue_after
        error, provisioned = "" if grace else error, state.provisioned if serving else 0
        if state.is_bypassed:
            serving, trial = (plan and plan.with_minimum(0) for plan in (serving, trial))
            trial = serving if state.serving and trial and trial.identity == state.serving.identity else trial
        elif state.serving_alias and serving and trial is None and state.requeue_after:
            provisioned = max(provisioned, 1)
        state.scaler.assign(Assignment(serving, trial, state.deferred, error, bool(grace), provisioned))

    def _start_seconds(self, state: _Pass, ready: Condition) -> int:
        """Time in which the code does not load, or a trial waits for a call, says nothing of how long a start takes."""
        function, result = state.function, state.scaler.results.get(state.target.name)
        is_tried = state.rollout.needs_trial and not state.deferred and not (result and result.failed)
        is_warmed = ready.status == "True" and state.provisioned > 0
        missing = max(state.provisioned - state.scaler.ready_workers, 0) if is_warmed else None
        return self._provisioner.start_seconds(function, state.target.name * is_tried, state.rollout.loaded, missing)

    def _result(self, state: _Pass, plan: RevisionPlan | None) -> TrialResult | None:
        if plan is None:
            return None
        # A group can fail before any start is tried.
        error = self._groups.error(plan.deployment) if plan.deployment else self._groups.fatal_error(plan.pool)
        if error and plan is state.scaler.assignment.serving:
            return TrialResult(plan.inputs.digest, error.reason, plan.inputs.masked(str(error)))
        return state.scaler.results.get(plan.revision)

    def _optional_conditions(self, state: _Pass) -> list[Condition]:
        function, serving, found = state.function, state.serving, []
        if function.spec.executor != "container":
            package = self._cache.packages.get(function.metadata.namespace, function.spec.package.ref.name)
            environment = self._cache.environments.get(function.metadata.namespace, function.spec.environment.name)
            if blocked := eligibility.package_blocks(function, environment, package):
                found.append(condition("PackageReady", False, blocked.reason, str(blocked)))
            else:
                found.append(condition("PackageReady", True, "PackageReady"))
        unhonoured = list(self._groups.unhonoured(serving.deployment or serving.pool)) if serving else []
        unhonoured += serving.inputs.left_out if serving else ()
        if function.spec.podspec and function.spec.executor != "container":
            unhonoured.append("Only a container function has a podspec. Put it in the Environment's runtime.podspec.")
        if unhonoured:
            found.append(condition("SettingsHonoured", False, "NotHonoured", " ".join(unhonoured)))
        if state.scaler.last_termination:
            found.append(condition("WorkersStable", False, "WorkerEnded", state.scaler.last_termination))
        return found

    async def _finalize(self, function: Function) -> float | None:
        scaler = self._fleet.scaler(function.metadata)
        scaler.assign(Assignment(error="The function is being deleted."))
        since = self._deleted_since.setdefault(function.key, self._now())
        if not scaler.idle and self._now() - since < CLEANUP_SECONDS:
            return 0.05
        await self._set_finalizer(function, False)
        self._deleted_since.pop(function.key, None)
        return None

    async def _set_finalizer(self, function: Function, wanted: bool) -> None:
        await set_finalizer(self._store, FUNCTION, function, names.FINALIZER, wanted)

    def _forget(self, key: Key) -> None:
        self._fleet.forget(key)
        self._provisioner.forget(key)
        self._missing.note(key, None)
        self._deleted_since.pop(key, None)


def _soonest(*delays: float | None) -> float | None:
    return min(filter(None, delays), default=None)


def _restore_results(scaler: BaseScaler, function: Function, plans: list[RevisionPlan]) -> None:
    """Takes an earlier executor's trial results from the status, and drops those that no longer apply."""
    status, restored = function.status, {}
    for plan in plans:
        if status.load_error.revision == plan.revision and not scaler.has_assignment:
            saved, mask = status.load_error, plan.inputs.masked
            error = structs.replace(saved, revision="", message=mask(saved.message), traceback=mask(saved.traceback))
            restored[plan.revision] = TrialResult.of_load_failure(plan.inputs.digest, error)
        elif status.loaded_revision == plan.revision:
            restored[plan.revision] = TrialResult(plan.inputs.digest)
    scaler.results = restored | scaler.results
    scaler.prune_results(plans)


def _can_defer(trial: RevisionPlan, serving: RevisionPlan) -> bool:
    """Whether only the Environment has changed, under a function that keeps no workers of its own."""
    same_code = (trial.spec.function, trial.spec.code) == (serving.spec.function, serving.spec.code)
    return same_code and trial.revision != serving.revision and not serving.keeps_workers

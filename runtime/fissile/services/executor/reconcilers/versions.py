"""The reconciler of one Function's versions and aliases: it runs the versions that are in use, and moves the aliases.

Each version has a scaler of its own. Routers go by an alias's status, which changes only once its target has workers.
"""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from fissile.control.status import publish, set_finalizer
from fissile.model import names, releases
from fissile.model.conditions import condition, timestamp
from fissile.model.kinds import FUNCTION, FUNCTION_ALIAS, FUNCTION_VERSION
from fissile.model.resources.alias import MOVING, RESOLVED, FunctionAlias, Shares, described
from fissile.model.resources.function import Function
from fissile.model.resources.revision import RevisionSpec, revision_of
from fissile.model.resources.version import FunctionVersion
from fissile.model.resources.versioning import DEFAULT_ALIAS
from fissile.model.schema.fields import Condition, Key
from fissile.protocol.capacity import Demand
from fissile.services.context import Context
from fissile.services.executor import aliases
from fissile.services.executor.inputs import Blocked
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.reconcilers import eligibility
from fissile.services.executor.reconcilers.cache import InformerCache
from fissile.services.executor.reconcilers.provisioning import Provisioner
from fissile.services.executor.reconcilers.revisions import Revisions
from fissile.services.executor.rollout import TrialResult
from fissile.services.executor.scaling.base import Assignment, BaseFleet, BaseScaler
from fissile.services.executor.scaling.policy import SURGE_SECONDS
from fissile.settings.executor import ExecutorSettings

STANDBY_SECONDS = 600  # for which a version that an alias has left keeps a worker, in case of a rollback
CALLED_SECONDS = 30  # for which one that nothing names is kept ready after a call had to wait
POLL_SECONDS = 0.1


@dataclass
class _Version:
    """One version in one pass."""

    resource: FunctionVersion
    function: Function  # as its scaler sees it
    scaler: BaseScaler
    revision: tuple[str, RevisionSpec] | None = None
    error: Blocked | None = None  # why it gets no worker now
    is_named: bool = False  # an alias or a trigger sends it calls
    warming: int = 0  # the workers that an alias waits for
    standby: float = 0  # for how much longer


@dataclass
class _Pass:
    function: Function
    leads: bool
    versions: dict[str, _Version] = field(default_factory=dict)
    delays: list[float] = field(default_factory=list)

    @property
    def resources(self) -> dict[str, FunctionVersion]:
        return {name: one.resource for name, one in self.versions.items()}


class VersionReconciler:
    def __init__(
        self,
        context: Context,
        settings: ExecutorSettings,
        cache: InformerCache,
        fleet: BaseFleet[Any],
        revisions: Revisions,
        provisioner: Provisioner,
    ) -> None:
        self._store, self._cache, self._fleet = context.store, cache, fleet
        self._revisions, self._provisioner, self._protects = revisions, provisioner, settings.finalizer
        self._scaled: defaultdict[Key, set[Key]] = defaultdict(set)  # by function, its versions' scalers
        self._called: dict[Key, float] = {}
        self._warm_since: dict[Key, float] = {}  # by version: since when an alias has waited for its further workers
        self._now = asyncio.get_running_loop().time
        fleet.on_demand = self._on_demand

    async def reconcile(self, key: Key, *, leads: bool) -> float | None:
        """One that does not lead serves what the statuses name, and writes nothing."""
        function, found = self._cache.functions.get(*key), self._cache.aliases_of(key)
        if function and function.metadata.deletion_timestamp:
            function = None
        versions = releases.versions_of(function, self._cache.versions_of(key)) if function else {}
        self._forget_all_but(key, {(key[0], names.qualified(key[1], name)) for name in versions})
        for version in self._cache.versions_of(key) if leads else ():
            if version.metadata.name not in versions:
                await self._disown(version)
        if function is None:
            for alias in found if leads else ():
                await self._clear(alias)
            return None
        state = _Pass(function, leads)
        for name, version in versions.items():
            seen = version.as_function(function)
            state.versions[name] = _Version(version, seen, self._fleet.scaler(seen.metadata))
        for name in self._cache.pinned_versions(key) & versions.keys():
            state.versions[name].is_named = True
        targets = [(alias, self._target(state, alias, found)) for alias in found]
        for one in state.versions.values():
            await self._assign(state, one)
        if leads:
            for one in state.versions.values():
                await self._publish_version(function, one)
            for alias, target in targets:
                await self._publish_alias(state, alias, target)
        return min(state.delays, default=None)

    def _on_demand(self, demand: Demand) -> None:
        if names.qualifier_of(demand.function):
            key, function = (demand.namespace, demand.function), (demand.namespace, names.function_of(demand.function))
            if key in self._scaled.get(function, ()):
                if not self._was_called(key):
                    self._cache.on_function(function)
                self._called[key] = self._now()

    def _was_called(self, key: Key) -> bool:
        return key in self._called and self._now() - self._called[key] < CALLED_SECONDS

    def _forget_all_but(self, function: Key, kept: set[Key]) -> None:
        for key in self._scaled.pop(function, set()) - kept:
            self._fleet.forget(key)
            self._provisioner.forget(key)
            self._called.pop(key, None)
            self._warm_since.pop(key, None)
        if kept:
            self._scaled[function] = kept

    def _target(self, state: _Pass, alias: FunctionAlias, siblings: list[FunctionAlias]) -> Shares | Blocked:
        """Also notes what the alias needs of each version."""
        if (first := releases.aliases_of(siblings)[alias.alias]) is not alias:
            return Blocked(
                "AliasNameConflict", f"FunctionAlias {first.metadata.name} is this alias already. Delete one."
            )
        versions = state.versions
        for name, weight in alias.shares.items():
            if name in versions:
                versions[name].is_named |= weight > 0
        if (history := alias.status.history) and (left := versions.get(history[-1].version)):
            left.standby = max(left.standby, STANDBY_SECONDS - _age(history[-1].switched_at))
        try:
            if blocked := eligibility.inadmissible(FUNCTION_ALIAS, alias):
                raise blocked
            shares = aliases.target(alias, state.resources)
        except Blocked as blocked:
            return blocked
        for name, workers in self._workers_needed(state, alias, shares).items():
            versions[name].warming = max(versions[name].warming, workers)
        return shares

    def _workers_needed(self, state: _Pass, alias: FunctionAlias, shares: Shares) -> dict[str, int]:
        workers = {name: one.scaler.ready_workers for name, one in state.versions.items()}
        present = alias.shares
        if not present and alias.alias == DEFAULT_ALIAS:  # it takes over the function's own calls
            present, workers[""] = {"": 100}, self._fleet.scaler(state.function.metadata).ready_workers
        needed = aliases.workers_needed(present, shares, workers)
        return {name: min(count, _most_workers(state.versions[name].function)) for name, count in needed.items()}

    async def _assign(self, state: _Pass, one: _Version) -> None:
        scaler, key = one.scaler, one.function.key
        if not one.warming:
            self._warm_since.pop(key, None)
        try:
            one.revision = await self._revisions.of_version(state.function, one.resource, creates=state.leads)
            # Its status has yet to name the Revision, so routers would not know the workers.
            if not one.resource.revision:
                return
            is_kept = one.is_named or one.warming > 0
            needs_trial = not self._has_loaded(state.function, one) and not _is_broken(one) and state.leads
            if not (is_kept or self._was_called(key) or needs_trial or not scaler.idle):
                self._provisioner.forget(key)
                scaler.assign(Assignment())
                return
            plan = await self._revisions.plan(one.function, one.resource.worker_revision, one.revision[1])
        except Blocked as blocked:
            one.error = blocked
            scaler.assign(Assignment(error="" if blocked.temporary else str(blocked)))
            return
        scaler.prune_results([plan])
        provision = self._provisioner.provision(one.function, plan if is_kept else None)
        provisioned = max(provision.workers if provision and is_kept else 0, one.warming)
        if provision and is_kept:
            state.delays.append(self._provisioner.recheck_after(key, provision))
        if not is_kept:
            provisioned = int(one.standby > 0 and not scaler.idle and not plan.deployment and not plan.once_only)
            plan = plan.with_minimum(int(one.standby > 0))
            state.delays.append(min(one.standby, CALLED_SECONDS) if one.standby > 0 else CALLED_SECONDS)
        scaler.assign(Assignment(plan, plan if needs_trial else None, provisioned=provisioned))
        one.error = self._error(scaler, plan)

    def _has_loaded(self, function: Function, one: _Version) -> bool:
        version = one.resource
        revision = self._cache.revisions.get(version.metadata.namespace, version.revision)
        result = one.scaler.results.get(version.worker_revision)
        was_tried = version.revision == function.status.loaded_revision or (revision and revision.sequence > 0)
        return bool(version.status.loaded or (version.revision and was_tried) or (result and not result.failed))

    def _error(self, scaler: BaseScaler, plan: RevisionPlan) -> Blocked | None:
        groups = self._fleet.groups
        if refused := groups.error(plan.deployment) if plan.deployment else groups.fatal_error(plan.pool):
            return Blocked(refused.reason, plan.inputs.masked(str(refused)))
        result = scaler.results.get(plan.revision)
        return _blocked_by(result) if result and result.failed else None

    async def _publish_version(self, function: Function, one: _Version) -> None:
        version, has_loaded = one.resource, self._has_loaded(function, one)
        if not version.metadata.owner_references:
            change = {"metadata": {"ownerReferences": [FUNCTION.owner_reference(function.metadata)]}}
            await self._store.patch(FUNCTION_VERSION, *version.key, change)
            return
        # Deleting a version that takes calls then waits until it takes none.
        is_protected = self._protects and (one.is_named or one.warming > 0)
        if await set_finalizer(self._store, FUNCTION_VERSION, version, names.FINALIZER, is_protected):
            return
        if one.error:
            ready = condition("Ready", None if one.error.temporary else False, one.error.reason, str(one.error))
        elif has_loaded:
            ready = condition("Ready", True, "Loaded", f"Revision {version.revision} has loaded.")
        elif _is_broken(one):
            return
        else:
            ready = condition("Ready", None, "Loading", "It is being tried.")
        revision = one.revision[0] if one.revision else version.status.revision
        await publish(self._store, FUNCTION_VERSION, version, [ready], revision=revision, loaded=has_loaded)

    async def _publish_alias(self, state: _Pass, alias: FunctionAlias, target: Shares | Blocked) -> None:
        fields: dict[str, object] = {}
        stays = f" Calls stay with {described(alias.shares)}." if alias.shares else ""
        hindrance = target if isinstance(target, Blocked) else self._hindrance(state, alias, target)
        if isinstance(target, Blocked) or hindrance:
            assert hindrance
            outcome = None if hindrance.temporary else False, hindrance.reason, f"{hindrance}{stays}"
            conditions = [condition(RESOLVED, *outcome), condition("Ready", *outcome)]
        else:
            conditions = [condition(RESOLVED, True, RESOLVED, f"Calls go to {described(target)}.")]
            fields = aliases.moved(alias, target, state.resources, timestamp())
            ready = alias.status.condition("Ready")
            is_routed = ready and ready.status == "True" and ready.observed_generation == alias.metadata.generation
            errors = [state.versions[name].error for name, weight in target.items() if weight]
            if all(errors) and errors[0] and not errors[0].temporary:
                conditions.append(
                    condition("Ready", False, errors[0].reason, f"It leads to no code that starts: {errors[0]}")
                )
            elif not is_routed or list(target.items()) != list(alias.shares.items()):
                conditions.append(condition("Ready", None, MOVING, "Not every router has its new target yet."))
        conditions += self._drift(state, str(fields.get("resolved_version", alias.status.resolved_version)))
        await publish(self._store, FUNCTION_ALIAS, alias, conditions, (), **fields)

    def _hindrance(self, state: _Pass, alias: FunctionAlias, target: Shares) -> Blocked | None:
        """Once each version has a worker, the move waits only so long for further ones."""
        needed, versions = self._workers_needed(state, alias, target), state.versions
        for name in needed:
            if (error := versions[name].error) and not versions[name].scaler.ready_workers:
                return Blocked(error.reason, f"{name} does not start: {error}", temporary=error.temporary)
        missing = [name for name, workers in needed.items() if versions[name].scaler.ready_workers < workers]
        if all(self._has_waited_for(versions[name]) for name in missing):
            return None
        state.delays.append(POLL_SECONDS)
        return Blocked("Warming", f"The workers of {' and '.join(missing)} are starting.", temporary=True)

    def _has_waited_for(self, one: _Version) -> bool:
        now = self._now()
        return one.scaler.ready_workers > 0 and now - self._warm_since.setdefault(one.function.key, now) > SURGE_SECONDS

    def _drift(self, state: _Pass, name: str) -> list[Condition]:
        if not ((one := state.versions.get(name)) and one.revision):
            return []
        frozen = one.revision[1]
        environment = self._cache.environments.get(one.function.key[0], frozen.function.environment.name)
        present = revision_of(state.function, environment, None).environment
        return [aliases.drift_condition(name, frozen.environment, present)]

    async def _disown(self, version: FunctionVersion) -> None:
        if not await set_finalizer(self._store, FUNCTION_VERSION, version, names.FINALIZER, False):
            await publish(self._store, FUNCTION_VERSION, version, [_no_function("Ready", version.function)])

    async def _clear(self, alias: FunctionAlias) -> None:
        """A later function of that name has other versions."""
        conditions = [_no_function(type_, alias.function) for type_ in (RESOLVED, "Ready")]
        cleared = {"resolved_version": "", "secondary_version": "", "secondary_weight": 0, "history": []}
        await publish(self._store, FUNCTION_ALIAS, alias, conditions, (), **cleared)


def _no_function(type_: str, key: Key) -> Condition:
    return condition(type_, False, "FunctionNotFound", f"Namespace {key[0]} has no function {key[1]}.")


def _is_broken(one: _Version) -> bool:
    """Whether it failed its trial for good. Only a call or an alias then tries it again."""
    ready = one.resource.status.condition("Ready")
    return bool(ready and ready.reason == "LoadFailed" and not one.resource.status.loaded)


def _blocked_by(result: TrialResult) -> Blocked:
    reason = result.reason if result.permanent or result.error is None else "StartFailed"
    return Blocked(reason, result.summary)


def _most_workers(function: Function) -> int:
    spec = function.spec
    return spec.max_workers if spec.is_pooled else max(spec.strategy.max_scale, 1)


def _age(moment: str) -> float:
    try:
        return time.time() - datetime.fromisoformat(moment).timestamp()
    except ValueError:
        return STANDBY_SECONDS

"""Runs a Function's versions, and writes their status. Each has a scaler, which is assigned only while it is in use."""

import asyncio
from dataclasses import dataclass
from typing import Any

from fissile.control.status import publish, set_finalizer
from fissile.model import names, releases
from fissile.model.conditions import condition
from fissile.model.kinds import FUNCTION, FUNCTION_VERSION
from fissile.model.resources.function import Function
from fissile.model.resources.revision import RevisionSpec
from fissile.model.resources.version import FunctionVersion
from fissile.model.schema.fields import Condition, Key
from fissile.protocol.capacity import Demand
from fissile.services.context import Context
from fissile.services.executor.inputs import Blocked
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.reconcilers.cache import InformerCache
from fissile.services.executor.reconcilers.missing_inputs import (
    MISSING_INPUT_SECONDS,
    REPLACEMENT_SECONDS,
    MissingInputs,
)
from fissile.services.executor.reconcilers.provisioning import Provisioner
from fissile.services.executor.reconcilers.revisions import Revisions
from fissile.services.executor.rollout import TrialResult
from fissile.services.executor.scaling.base import Assignment, BaseFleet, BaseScaler
from fissile.settings.executor import ExecutorSettings

CALLED_SECONDS = 30  # for which one that nothing names is kept ready after a call had to wait


@dataclass
class Version:
    """One version in one pass."""

    resource: FunctionVersion
    function: Function  # as its scaler sees it
    scaler: BaseScaler
    is_named: bool  # an alias or a trigger sends it calls
    warming: int = 0  # the workers that an alias waits for
    standby: float = 0  # for how much longer it keeps a worker, though an alias has left it
    revision: tuple[str, RevisionSpec] | None = None
    error: Blocked | None = None  # why it gets no worker now


class Versions:
    def __init__(
        self,
        context: Context,
        settings: ExecutorSettings,
        cache: InformerCache,
        fleet: BaseFleet[Any],
        revisions: Revisions,
        provisioner: Provisioner,
    ) -> None:
        self.warm_since: dict[Key, float] = {}  # since when an alias has waited for its further workers
        self._store, self._cache, self._fleet = context.store, cache, fleet
        self._revisions, self._provisioner, self._protects = revisions, provisioner, settings.finalizer
        self._scaled: dict[Key, set[Key]] = {}  # by function, its versions' scalers
        self._called: dict[Key, float] = {}
        self._missing = MissingInputs()
        self._now = asyncio.get_running_loop().time
        fleet.on_demand = self._on_demand

    async def of(self, key: Key, function: Function | None, *, leads: bool) -> dict[str, Version]:
        """By name, the oldest first. It lets go of those that are gone or are not this function's."""
        stored, pinned, found = self._cache.versions_of(key), self._cache.pinned_versions(key), {}
        for name, version in releases.versions_of(function, stored).items() if function else ():
            assert function
            seen = version.as_function(function)
            found[name] = Version(version, seen, self._fleet.scaler(seen.metadata), name in pinned)
        self._forget_all_but(key, {one.function.key for one in found.values()})
        for version in stored if leads else ():
            if version.metadata.name not in found:
                await self._disown(version)
        return found

    async def assign(self, function: Function, one: Version, *, leads: bool) -> list[float]:
        """Gives the delays after which time alone may change the assignment."""
        scaler, key, is_kept = one.scaler, one.function.key, one.is_named or one.warming > 0
        if not one.warming:
            self.warm_since.pop(key, None)
        try:
            one.revision = await self._revisions.of_version(function, one.resource, creates=leads)
            # Its status has yet to name the Revision, so routers would not know the workers.
            if not one.resource.revision:
                return []
            needs_trial = leads and not self._has_loaded(function, one) and not _is_broken(one)
            if not (is_kept or self._was_called(key) or needs_trial or not scaler.idle):
                self._provisioner.forget(key)
                scaler.prune_results([])
                scaler.assign(Assignment())
                return []
            plan = await self._revisions.plan(one.function, one.resource.worker_revision, one.revision[1])
        except Blocked as blocked:
            return self._block(one, blocked)
        self._missing.note(key, None)
        scaler.prune_results([plan])
        provision = self._provisioner.provision(one.function, plan if is_kept else None)
        if is_kept:
            provisioned = max(provision.workers if provision else 0, one.warming)
            delays = [self._provisioner.recheck_after(key, provision)] if provision else []
        else:
            provisioned = int(one.standby > 0 and not scaler.idle and not plan.deployment and not plan.once_only)
            plan = plan.with_minimum(int(one.standby > 0))
            delays = [min(one.standby, CALLED_SECONDS) if one.standby > 0 else CALLED_SECONDS]
        scaler.assign(Assignment(plan, plan if needs_trial else None, provisioned=provisioned))
        one.error = self._error(scaler, plan)
        return delays

    async def publish(self, function: Function, one: Version) -> None:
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

    def _block(self, one: Version, blocked: Blocked) -> list[float]:
        key, scaler = one.function.key, one.scaler
        self._missing.note(key, blocked if one.is_named else None)
        if scaler.assignment.serving and (seconds := self._missing.left(key, REPLACEMENT_SECONDS)):
            return [seconds]
        one.error, grace = blocked, self._missing.left(key, MISSING_INPUT_SECONDS)
        scaler.assign(Assignment(error="" if blocked.temporary or grace else str(blocked), keep_running=bool(grace)))
        return [grace] if grace else []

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
            self.warm_since.pop(key, None)
            self._missing.note(key, None)
        if kept:
            self._scaled[function] = kept

    def _has_loaded(self, function: Function, one: Version) -> bool:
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

    async def _disown(self, version: FunctionVersion) -> None:
        if not await set_finalizer(self._store, FUNCTION_VERSION, version, names.FINALIZER, False):
            await publish(self._store, FUNCTION_VERSION, version, [no_function("Ready", version.function)])


def no_function(type_: str, key: Key) -> Condition:
    return condition(type_, False, "FunctionNotFound", f"Namespace {key[0]} has no function {key[1]}.")


def _is_broken(one: Version) -> bool:
    """Whether it failed its trial for good. Only a call or an alias then tries it again."""
    ready = one.resource.status.condition("Ready")
    return bool(ready and ready.reason == "LoadFailed" and not one.resource.status.loaded)


def _blocked_by(result: TrialResult) -> Blocked:
    reason = result.reason if result.permanent or result.error is None else "StartFailed"
    return Blocked(reason, result.summary)

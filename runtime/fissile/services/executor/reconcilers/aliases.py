"""The reconciler of one Function's aliases, and with them of its versions.

Routers go by an alias's status, which changes only once its target has workers.
"""

import asyncio
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from fissile.control.status import publish
from fissile.model import releases
from fissile.model.conditions import condition, timestamp
from fissile.model.kinds import FUNCTION_ALIAS
from fissile.model.resources.alias import MOVING, RESOLVED, FunctionAlias, Shares, described
from fissile.model.resources.function import Function
from fissile.model.resources.revision import revision_of
from fissile.model.resources.version import FunctionVersion
from fissile.model.resources.versioning import DEFAULT_ALIAS
from fissile.model.schema.fields import Condition, Key
from fissile.services.context import Context
from fissile.services.executor import aliases
from fissile.services.executor.inputs import Blocked
from fissile.services.executor.reconcilers import eligibility
from fissile.services.executor.reconcilers.cache import InformerCache
from fissile.services.executor.reconcilers.versions import Version, Versions, no_function
from fissile.services.executor.scaling.base import BaseFleet
from fissile.services.executor.scaling.policy import SURGE_SECONDS

STANDBY_SECONDS = 600  # for which a version that an alias has left keeps a worker, in case of a rollback
POLL_SECONDS = 0.1


@dataclass
class _Pass:
    function: Function
    versions: dict[str, Version]
    delays: list[float] = field(default_factory=list)

    @property
    def resources(self) -> dict[str, FunctionVersion]:
        return {name: one.resource for name, one in self.versions.items()}


class AliasReconciler:
    def __init__(self, context: Context, cache: InformerCache, fleet: BaseFleet[Any], versions: Versions) -> None:
        self._store, self._cache, self._fleet, self._versions = context.store, cache, fleet, versions
        self._now = asyncio.get_running_loop().time

    async def reconcile(self, key: Key, *, leads: bool) -> float | None:
        """One that does not lead serves what the statuses name, and writes nothing."""
        function, found = self._cache.functions.get(*key), self._cache.aliases_of(key)
        if not self._cache.covers_versions(key[0]):
            if function is None:
                await self._versions.of(key, None, leads=False)
            return 1 if function or found else None
        if function and function.metadata.deletion_timestamp:
            function = None
        versions = await self._versions.of(key, function, leads=leads)
        if function is None:
            for alias in found if leads else ():
                await self._clear(alias)
            return None
        state = _Pass(function, versions)
        targets = [(alias, self._target(state, alias, found)) for alias in found]
        for one in versions.values():
            state.delays += await self._versions.assign(function, one, leads=leads)
        if leads:
            for one in versions.values():
                await self._versions.publish(function, one)
            for alias, target in targets:
                await self._publish_alias(state, alias, target)
        return min(state.delays, default=None)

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

    async def _publish_alias(self, state: _Pass, alias: FunctionAlias, target: Shares | Blocked) -> None:
        fields: dict[str, object] = {}
        stays = f" Calls stay with {described(alias.shares)}." if alias.shares else ""
        blocker = target if isinstance(target, Blocked) else self._blocker(state, alias, target)
        if isinstance(target, Blocked) or blocker:
            assert blocker
            outcome = None if blocker.temporary else False, blocker.reason, f"{blocker}{stays}"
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

    def _blocker(self, state: _Pass, alias: FunctionAlias, target: Shares) -> Blocked | None:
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

    def _has_waited_for(self, one: Version) -> bool:
        now = self._now()
        return (
            one.scaler.ready_workers > 0
            and now - self._versions.warm_since.setdefault(one.function.key, now) > SURGE_SECONDS
        )

    def _drift(self, state: _Pass, name: str) -> list[Condition]:
        if not ((one := state.versions.get(name)) and one.revision):
            return []
        frozen = one.revision[1]
        environment = self._cache.environments.get(one.function.key[0], frozen.function.environment.name)
        present = revision_of(state.function, environment, None).environment
        return [aliases.drift_condition(name, frozen.environment, present)]

    async def _clear(self, alias: FunctionAlias) -> None:
        """A later function of that name has other versions."""
        conditions = [no_function(type_, alias.function) for type_ in (RESOLVED, "Ready")]
        cleared = {"resolved_version": "", "secondary_version": "", "secondary_weight": 0, "history": []}
        await publish(self._store, FUNCTION_ALIAS, alias, conditions, (), **cleared)


def _most_workers(function: Function) -> int:
    spec = function.spec
    return spec.max_workers if spec.is_pooled else max(spec.strategy.max_scale, 1)


def _age(moment: str) -> float:
    try:
        return time.time() - datetime.fromisoformat(moment).timestamp()
    except ValueError:
        return STANDBY_SECONDS

"""Publishes a Function's Revisions as versions, and has canaries release them, as its `versioning` asks.

While canaries release a function, the calls that name no alias go to its alias `default`. A new Revision is then only
tried and published, and a CanaryConfig moves that alias to it.
"""

from contextlib import suppress

from fissile.kube.errors import NotFound
from fissile.model import names, releases
from fissile.model.kinds import CANARY, FUNCTION_ALIAS, FUNCTION_VERSION, Kind
from fissile.model.resources.alias import FunctionAlias, object_name
from fissile.model.resources.canary import MIN_CALLS_ANNOTATION, CanaryConfig, CanaryConfigSpec
from fissile.model.resources.function import Function
from fissile.model.resources.version import FunctionVersion
from fissile.model.resources.versioning import DEFAULT_ALIAS, CanaryPolicy
from fissile.model.schema.fields import Json, R
from fissile.services.context import Context
from fissile.services.executor.reconcilers.cache import InformerCache


class Releases:
    def __init__(self, context: Context, cache: InformerCache) -> None:
        self._store, self._cache = context.store, cache

    def default_alias(self, function: Function) -> FunctionAlias | None:
        return releases.aliases_of(self._cache.aliases_of(function.key)).get(DEFAULT_ALIAS)

    def serving_alias(self, function: Function) -> str:
        """For a function with canaries. Every router must have the alias before the calls move to it."""
        alias = self.default_alias(function)
        ready = alias and alias.status.condition("Ready")
        takes_calls = function.status.serving_alias or (ready and ready.status == "True")
        return DEFAULT_ALIAS if alias and alias.shares and takes_calls else ""

    def holds_back(self, function: Function) -> bool:
        """Whether new code must wait, as it would get all the calls. Not if the old code no longer starts."""
        status, alias = function.status, self.default_alias(function)
        if not function.spec.canary_policy or status.serving_alias or not _has_loaded(function):
            return False
        conditions = (status.condition("Ready"), alias and alias.status.condition("Ready"))
        return not any(one and one.status == "False" for one in conditions)

    async def reconcile(self, function: Function) -> None:
        """Its status must be up to date."""
        versioning, policy = function.spec.versioning, function.spec.canary_policy
        if not policy and not function.status.serving_alias:
            await self._remove_own(function)
        if versioning and versioning.publishes and _has_loaded(function):
            version = await self._published(function)
            if version and policy:
                await self._release(function, version, policy)

    async def _published(self, function: Function) -> FunctionVersion | None:
        """The version of the Revision that serves. None until the cache has it."""
        namespace, name, cache = function.metadata.namespace, function.status.serving_revision, self._cache
        taken = cache.versions_of(function.key)
        if (newest := releases.newest(releases.versions_of(function, taken))) and newest.revision == name:
            return newest
        if (revision := cache.revisions.get(namespace, name)) and (newest is None or newest.status.conditions):
            environment = cache.environments.get(namespace, revision.spec.function.environment.name)
            version = releases.new_version(function, (name, revision.spec), environment, taken)
            await self._store.create(FUNCTION_VERSION, version)
        return None

    async def _release(self, function: Function, version: FunctionVersion, policy: CanaryPolicy) -> None:
        namespace, new, alias = function.metadata.namespace, version.metadata.name, self.default_alias(function)
        if alias is None:
            await self._create(FUNCTION_ALIAS, function, {"functionName": function.metadata.name, "version": new})
            return
        canary = self._cache.canaries.get(namespace, _name(function))
        old = self._cache.versions.get(namespace, alias.spec.version or alias.status.resolved_version)
        if old is version:
            return
        # A rollback is no time for steps, and with nothing that serves there is nothing to protect.
        if old is None or not alias.shares or old.revision == version.revision or function.status.rollback.to:
            await self._delete(CANARY, canary)
            await self._store.patch(FUNCTION_ALIAS, *alias.key, {"spec": releases.moved_to(new)})
            return
        # Each version is released once, so one that has failed or was rolled back stays so.
        is_begun = canary is not None and canary.spec.new_function == new
        wanted = CanaryConfigSpec(
            trigger="",
            alias=alias.metadata.name,
            old_function=canary.spec.old_function if canary and is_begun else old.metadata.name,
            new_function=new,
            weight_increment=policy.step,
            duration=policy.interval,
            failure_threshold=policy.threshold,
        )
        annotations = {MIN_CALLS_ANNOTATION: str(policy.min_calls)}
        if canary is None:
            await self._create(CANARY, function, wanted, annotations=annotations)
        elif (canary.spec, canary.min_calls) != (wanted, policy.min_calls):
            change = CANARY.manifest(*canary.key, {"annotations": annotations}, spec=wanted)
            change["spec"]["failurethreshold"] = policy.threshold  # 0 is left out
            await self._store.patch(CANARY, *canary.key, change)

    async def _remove_own(self, function: Function) -> None:
        key = function.metadata.namespace, _name(function)
        canary, alias = self._cache.canaries.get(*key), self._cache.aliases.get(*key)
        await self._delete(CANARY, canary if canary and _is_own(canary) else None)
        await self._delete(FUNCTION_ALIAS, alias if alias and _is_own(alias) else None)

    async def _create(self, kind: Kind[R], function: Function, spec: object, **metadata: Json) -> None:
        owned = releases.owned_by(function)
        owned["labels"][names.RELEASED_BY] = "canary"
        await self._store.create(kind, kind.manifest(function.key[0], _name(function), owned | metadata, spec=spec))

    async def _delete(self, kind: Kind[R], resource: R | None) -> None:
        if resource:
            with suppress(NotFound):
                await self._store.delete(kind, *resource.key, uid=resource.metadata.uid)


def _has_loaded(function: Function) -> bool:
    return function.status.serving_revision == function.status.loaded_revision != ""


def _name(function: Function) -> str:
    return object_name(function.metadata.name, DEFAULT_ALIAS)


def _is_own(resource: FunctionAlias | CanaryConfig) -> bool:
    return names.RELEASED_BY in resource.metadata.labels

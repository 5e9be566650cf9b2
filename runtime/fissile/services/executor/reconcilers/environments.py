"""The Environment reconciler: keeps its warm pool, and writes its status."""

from fissile.control.status import publish
from fissile.model.builds import BUILDER_READY
from fissile.model.conditions import condition
from fissile.model.kinds import ENVIRONMENT
from fissile.model.resources.environment import Environment
from fissile.model.schema.fields import Condition, Key
from fissile.services.context import Context
from fissile.services.executor.groups import GroupsInterface
from fissile.services.executor.plan import environment_pool
from fissile.services.executor.reconcilers.cache import InformerCache
from fissile.services.executor.reconcilers.eligibility import inadmissible, reserved


class EnvironmentReconciler:
    def __init__(self, context: Context, cache: InformerCache, groups: GroupsInterface) -> None:
        self._store, self._cache, self._groups = context.store, cache, groups
        self._reserved_namespace = context.platform.reserved_namespace
        self._holders: dict[Key, str] = {}

    async def reconcile(self, key: Key) -> None:
        environment = self._cache.environments.get(*key)
        uid = environment.metadata.uid if environment and not environment.metadata.deletion_timestamp else None
        if key in self._holders and self._holders[key] != uid:
            self._groups.release(self._holders.pop(key))
        if environment and uid:
            self._holders[key] = uid
            await publish(self._store, ENVIRONMENT, environment, [self._keep_pool(environment)])

    def _keep_pool(self, environment: Environment) -> Condition:
        metadata = environment.metadata
        blocked = reserved(metadata.namespace, self._reserved_namespace) or inadmissible(ENVIRONMENT, environment)
        pool = environment_pool(environment)
        self._groups.keep(metadata.uid, [] if blocked else [pool])
        if error := blocked or self._groups.error(pool):
            return condition("Ready", False, error.reason, str(error))
        builder = environment.status.condition(BUILDER_READY)
        if builder and builder.status == "False" and builder.observed_generation == metadata.generation:
            return condition("Ready", False, builder.reason, builder.message)
        # A pool that cold starts have emptied for a moment is not worth a write.
        before = environment.status.condition("Ready")
        was_ready = before and before.status == "True" and before.observed_generation == metadata.generation
        if was_ready or not pool.size or self._groups.is_ready(pool):
            return condition("Ready", True, "PoolReady")
        return condition("Ready", None, "PoolStarting", "No warm worker is ready yet.")

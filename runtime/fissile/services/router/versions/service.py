"""One router's part in versions and aliases: puts the parts together."""

from typing import NoReturn

from fissile.base.metrics import Metric, render
from fissile.base.tasks import run_together
from fissile.model.kinds import FUNCTION_ALIAS, FUNCTION_VERSION
from fissile.services.context import Context
from fissile.services.router.balancing.backends import Backends
from fissile.services.router.invocations.database import Database
from fissile.services.router.versions.moves import Moves
from fissile.services.router.versions.pruner import Pruner

_LABELS = ("function_namespace", "function_name", "alias", "function_version")
WEIGHT = Metric("fissile_alias_weight", "gauge", "A version's share of an alias's calls, in percent.", _LABELS)


class Versions:
    def __init__(self, context: Context, backends: Backends, database: Database) -> None:
        self._versions, self._aliases = context.informer(FUNCTION_VERSION), context.informer(FUNCTION_ALIAS)
        self._versions.subscribe(backends.on_version)
        self._aliases.subscribe(backends.on_alias)
        self._moves, self._pruner = Moves(context, backends), Pruner(context, database)
        context.metrics.append(self._metrics)

    async def synced(self) -> None:
        await self._versions.synced()
        await self._aliases.synced()

    async def run(self) -> NoReturn:
        await self._moves.report()

    async def lead(self) -> NoReturn:
        await run_together({"alias moves": self._moves.confirm(), "old versions": self._pruner.run()})

    def _metrics(self) -> str:
        aliases = self._aliases.all()
        weights = {(*one.function, one.alias, name): weight for one in aliases for name, weight in one.shares.items()}
        return render({WEIGHT: weights})

"""One module per role, named as `fissile serve` names it, and imported only by a process that has the role.

Each has `async def run(context)`. It may set `EMBEDDED = False` to stay out of the embedded node, and may have
`def mount(context, app)` to add routes to that node's management API.
"""

import importlib
import pkgutil
from collections.abc import Iterable
from types import ModuleType

from fissile.base.errors import UserError

# Those that make or follow calls. An api node has all the others but the executor.
ON_BALANCERS = ("router", "timer", "mqtrigger", "canary")


def available() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def load(names: Iterable[str]) -> dict[str, ModuleType]:
    for name in names:
        if name not in available():
            raise UserError(f"There is no role {name!r}. Choose from: {', '.join(available())}.")
    return {name: importlib.import_module(f"{__name__}.{name}") for name in names}

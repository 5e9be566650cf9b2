"""The registry of roles. To add one, declare its `Role` beside its settings and list it here."""

from collections.abc import Iterable
from pkgutil import resolve_name

from fissile.base.errors import UserError
from fissile.settings.role import NodeType, Role

_DECLARATIONS = (
    "fissile.settings.builder:BUILDER_MANAGER",
    "fissile.settings.triggers:CANARY",
    "fissile.settings.executor:EXECUTOR",
    "fissile.settings.fn:FN_API",
    "fissile.settings.triggers:KUBE_WATCHER",
    "fissile.settings.logs:LOGGER",
    "fissile.settings.logs:LOG_READER",
    "fissile.settings.triggers:QUEUE_TRIGGERS",
    "fissile.settings.router:ROUTER",
    "fissile.settings.invocations:STATESTORE",
    "fissile.settings.storage:STORAGE",
    "fissile.settings.triggers:TIMER",
    "fissile.settings.webhook:WEBHOOK",
)

ROLES: dict[str, Role] = {role.name: role for role in map(resolve_name, _DECLARATIONS)}


def roles_named(names: Iterable[str]) -> list[Role]:
    try:
        return [ROLES[name] for name in dict.fromkeys(names)]
    except KeyError as error:
        raise UserError(f"There is no role {error.args[0]!r}.", f"Choose from: {', '.join(sorted(ROLES))}.") from None


def roles_on(node: NodeType) -> list[Role]:
    return [role for role in ROLES.values() if node in role.nodes]

"""What a role declares. A role is one service, as `fissile serve` names it.

`fissile serve`, the node types of `fissile start`, the keys that a pod gets, and its Deployment, ServiceAccount, RBAC,
Services and NetworkPolicy all follow from the declaration. `registry.py` lists the roles.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from fissile.auth.keys import Purpose
from fissile.model.kinds import Kind
from fissile.model.schema.fields import Json
from fissile.settings import Settings

NodeType = Literal["all", "api", "lb", "pure-runner"]

READ = "get list watch"
WRITE = "create update patch delete"


def allow(verbs: str, *targets: Kind[Any] | str, sub: str = "", names: Sequence[str] = ()) -> list[Json]:
    """RBAC rules for kinds, or for resources written as `plural` or `plural.group`. `sub` names a subresource."""
    by_group: dict[str, list[str]] = {}
    for target in targets:
        plural, _, group = (target if isinstance(target, str) else f"{target.plural}.{target.group}").partition(".")
        by_group.setdefault(group, []).append(f"{plural}/{sub}" if sub else plural)
    named = {"resourceNames": list(names)} if names else {}
    return [
        {"apiGroups": [group], "resources": resources, **named, "verbs": verbs.split()}
        for group, resources in by_group.items()
    ]


@dataclass(frozen=True)
class Port:
    """A port that a role listens on in a cluster, behind port 80 of a Service that is named after the role."""

    number: int
    # Who may connect, where NetworkPolicies are on. The API server counts as anyone.
    open_to: Literal["anyone", "platform"]
    for_deployers: bool = False  # a tenant's deployers may reach it through the relay, so it must be open to anyone


@dataclass(frozen=True, kw_only=True)
class Role:
    """The declaration of a role. Entry points are `module:function`, so only a process that runs one imports it."""

    name: str
    entry_point: str  # `async def run(context, *settings)`, which never returns
    # `async def mount(context, api, *settings)`, which adds routes to the management API of `fissile start`.
    routes: str | None = None
    settings: Sequence[type[Settings]] = ()  # the structs that both are passed, in this order
    keys: Sequence[Purpose] = ()  # its pods get these and no others, and it does not start without them
    port: Port | None = None
    served_rules: Sequence[Json] = ()  # its permissions in each served namespace
    install_rules: Sequence[Json] = ()  # its permissions in the install namespace
    singleton: bool = False  # one replica works at a time: the one that holds the Lease `fissile-<name>`
    nodes: Sequence[NodeType] = ("all", "api")  # the node types of `fissile start` that run it

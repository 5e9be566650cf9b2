"""The Workers interface: groups of identical, empty workers, and the workers that have been given code."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Literal, NoReturn, Protocol

from fissile.base.errors import ConditionError
from fissile.model.schema.fields import Json, Key
from fissile.protocol.agent import AgentControl

if TYPE_CHECKING:  # routers import this module, and have no use for the builds' client
    from fissile.protocol.builds import BuilderControl

log = logging.getLogger(__name__)


# The names of running pools depend on this list of Template's fields. Never change it.
_ALWAYS_HASHED = frozenset(
    {"purpose", "is_fdk", "container_name", "image", "container", "podspecs", "resources", "variables"}
    | {"variables_from", "grace_seconds", "pull_secret", "service_account", "external_network"}
)


@dataclass(frozen=True, kw_only=True)
class Template:
    """What a worker is before it has code. The Json values are Kubernetes' types as the user wrote them."""

    # `container` runs the one container in the last of `podspecs`, and has no `image` here.
    purpose: Literal["environment", "container", "builder"] = "environment"
    is_fdk: bool = False  # that container keeps Fn's contract: it has a socket and no port
    container_name: str
    image: str = ""
    container: Json = field(default_factory=dict)
    podspecs: tuple[Json, ...] = ()  # merged in order
    resources: Json = field(default_factory=dict)
    # Kubernetes EnvVar and EnvFromSource entries, for images that cannot take them at specialization.
    variables: tuple[Json, ...] = ()
    variables_from: tuple[Json, ...] = ()
    # A container's Secrets and ConfigMaps that have a mountPath: `kind` (as a volume names it), `name` and `folder`,
    # and for a local worker `files`, in base64 by key.
    mounts: tuple[Json, ...] = field(default=(), repr=False)
    grace_seconds: int = 0
    pull_secret: str = ""
    service_account: str = ""
    external_network: bool = False

    def hashed(self) -> Json:
        """The form that is hashed into the names of groups, where any difference replaces every pool.

        A field that is not in `_ALWAYS_HASHED` counts only once it is set, so adding one renames nothing.
        """
        default = type(self)(container_name="")
        return {
            each.name: getattr(self, each.name)
            for each in fields(self)
            if each.name in _ALWAYS_HASHED or getattr(self, each.name) != getattr(default, each.name)
        }


@dataclass(frozen=True, kw_only=True)
class Autoscaling:
    minimum: int
    maximum: int
    metrics: tuple[Json, ...]  # autoscaling/v2 MetricSpec
    behavior: Json = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Group:
    """A pool, or one function's own workers. The latter has `autoscaling`, and on a cluster a Service and an HPA.

    With `autoscaling`, a `size` above 0 is only a floor, as the autoscaler owns the rest; 0 stops them all, and
    None leaves a running group's size alone (a new one starts at the minimum).
    """

    namespace: str
    name: str
    owner: Json  # an owner reference: the group, and the workers claimed from it, are deleted with their owner
    template: Template
    # Copied to `Worker.version`, which tells the workers of an earlier template from the present ones.
    version: str
    size: int | None
    autoscaling: Autoscaling | None = None
    forked: bool = False  # a pool of one revision, whose members a node forks from one process where it can
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class GroupState:
    """A group as last observed."""

    namespace: str
    name: str
    owner_uid: str
    size: int
    # Why it cannot make workers (a quota, a missing interpreter), in words that name the fix.
    error: str = ""


@dataclass(frozen=True, kw_only=True)
class Worker:
    """A pod or local process that runs code, as last observed."""

    namespace: str
    name: str
    group: str  # the group that made it
    version: str
    owner_uid: str
    claimed: bool  # it has left that group
    address: str  # the agent's `host:port`, `local:...` in this process, `runner:...`, or "" before it has one
    ready: bool  # the agent says so, and nobody is stopping it
    machine: str = ""  # a pod's node
    stopping: bool = False
    outdated: bool = False  # it runs an image that the install has since replaced
    encrypts: bool = True  # an agent too old for encrypted requests serves its code, and gets no more
    revisions: frozenset[str] = frozenset()
    provisioned: bool = False  # it has the label that says so
    # Why it does not start, or why it ended: an image that cannot be pulled, an exit code, out of memory.
    error: str = ""

    @property
    def key(self) -> Key:
        return self.namespace, self.name


# Whether a group's workers can be forked: not here, once a fork server has started, or at once.
Forking = Literal["never", "cold", "ready"]


class Unrunnable(ConditionError):
    """No retry will help: the allow-list refuses the pod, or this target lacks what it needs."""


class WorkerDirectory(Protocol):
    """The read-only list of workers that a router needs. It keeps its last view while the API server is down."""

    async def run(self) -> NoReturn: ...

    async def synced(self) -> None: ...

    def all(self) -> Collection[Worker]: ...

    def subscribe(self, on_change: Callable[[Worker | None, Worker | None], None]) -> None:
        """Calls `on_change(old, new)` for the workers known now, and then for each change. None means absent."""


class Workers(WorkerDirectory, Protocol):
    """Creates and stops workers, by groups. tests/workers/contract.py holds each implementation to it."""

    def groups(self) -> Collection[GroupState]: ...

    def group(self, namespace: str, name: str) -> GroupState | None: ...

    def subscribe_groups(self, on_change: Callable[[GroupState], None]) -> None:
        """Calls back when a group, or a part of one, is changed or deleted by anyone."""

    async def ensure(self, group: Group) -> list[str]:
        """Writes only what differs, and repairs drift. Returns the settings that this target cannot honour.

        Raises Unrunnable.
        """

    def forking(self, group: Group) -> Forking: ...

    async def remove(self, namespace: str, group: str) -> None:
        """Workers claimed from it stay. A missing group is no error."""

    async def assign(
        self, worker: Worker, revisions: Collection[str], *, claim: bool, labels: Mapping[str, str] | None = None
    ) -> None:
        """Records what the worker runs. With `claim` it leaves its group, which makes another. It may be gone."""

    async def stop(self, worker: Worker) -> None:
        """Lets open calls finish within the grace period; does not wait for that. It may be gone."""

    def agent(self, worker: Worker) -> AgentControl: ...


class Builders(Workers, Protocol):
    """Workers of the purpose `builder`. A Workers has either those alone, or none of them."""

    def builder(self, worker: Worker) -> "BuilderControl": ...


class WorkerFeed:
    """The base of each WorkerDirectory and Workers: publishes changes of workers and groups to subscribers."""

    def __init__(self) -> None:
        self._known: dict[Key, Worker] = {}
        self._subscribers: list[Callable[[Worker | None, Worker | None], None]] = []
        self._group_subscribers: list[Callable[[GroupState], None]] = []

    def all(self) -> Collection[Worker]:
        return list(self._known.values())

    def subscribe(self, on_change: Callable[[Worker | None, Worker | None], None]) -> None:
        self._subscribers.append(on_change)
        for worker in self.all():
            on_change(None, worker)

    def _publish(self, key: Key, new: Worker | None) -> None:
        old = self._known.get(key)
        if old == new:
            return
        if new:
            self._known[key] = new
        else:
            del self._known[key]
        _notify(self._subscribers, key, old, new)

    def groups(self) -> Collection[GroupState]:
        return ()

    def forking(self, group: Group) -> Forking:
        return "never"

    def subscribe_groups(self, on_change: Callable[[GroupState], None]) -> None:
        self._group_subscribers.append(on_change)
        for state in self.groups():
            on_change(state)

    def _publish_group(self, state: GroupState) -> None:
        _notify(self._group_subscribers, (state.namespace, state.name), state)


def _notify(subscribers: Collection[Callable[..., None]], key: Key, *change: object) -> None:
    for subscriber in subscribers:
        try:
            subscriber(*change)
        except Exception:
            log.exception("worker subscriber failed", extra={"key": key})

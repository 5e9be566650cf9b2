"""The Store interface. Objects are raw dicts in the Kubernetes shape, and belong to the caller."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from fissile.kube.errors import NotFound
from fissile.kube.rest import Selector
from fissile.model.kinds import Kind
from fissile.model.schema.fields import Json, R


@dataclass(frozen=True)
class Listing:
    items: list[Json]
    resource_version: str


@dataclass(frozen=True)
class Event:
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]
    object: Json


class Store(Protocol):
    async def get(self, kind: Kind[Any], namespace: str, name: str) -> Json: ...

    async def list(self, kind: Kind[Any], namespace: str | None = None, labels: Selector | None = None) -> Listing:
        """Every page of it. No namespace means all."""

    def watch(
        self, kind: Kind[Any], namespace: str | None, since: str, labels: Selector | None = None
    ) -> AsyncGenerator[Event, None]:
        """The changes after `since`, in order. It may end at any time, and raises Unavailable if it goes silent."""

    async def create(self, kind: Kind[Any], raw: Json) -> Json: ...

    async def replace(self, kind: Kind[Any], raw: Json, *, status: bool = False) -> Json:
        """`raw` names the resource version that it replaces. `status` writes the status, and nothing else."""

    async def patch(self, kind: Kind[Any], namespace: str, name: str, change: Json, *, status: bool = False) -> Json:
        """A JSON merge patch. A `metadata.resourceVersion` in it is a precondition."""

    async def delete(self, kind: Kind[Any], namespace: str, name: str, *, uid: str | None = None) -> None:
        """Waits for no finalizer. What the object owns is deleted after it."""


async def find(store: Store, kind: Kind[R], namespace: str, name: str) -> R | None:
    """The object's typed view, or None if it does not exist."""
    try:
        return kind.parse(await store.get(kind, namespace, name))
    except NotFound:
        return None

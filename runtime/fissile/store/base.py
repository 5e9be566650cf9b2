"""The Store seam. Objects are raw dicts in the Kubernetes shape, and the caller owns what it is handed."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from fissile.model.kinds import Kind
from fissile.model.schema.fields import Json

# Each label must have that value; None asks only that the label exists.
Selector = Mapping[str, str | None]


class StoreError(Exception):
    """The message is the server's own, fit to show to a user."""


class NotFound(StoreError): ...


class AlreadyExists(StoreError): ...


class Conflict(StoreError):
    """The resource version or uid that a write named is no longer the object's."""


class Invalid(StoreError): ...


class Forbidden(StoreError): ...


class Expired(StoreError):
    """A watch asked for changes that are no longer kept (410): list again."""


class Unavailable(StoreError):
    """No answer, or one that may differ next time."""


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
        """Waits for no finalizer. What the object owns goes after it."""

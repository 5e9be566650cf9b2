"""The SQLite Store, which the embedded node uses.

One thread owns the connection and runs each operation as one transaction, so the event loop never waits for
the disk. That thread hands a commit's changes to the loop before it hands over the result: a caller that is
cancelled loses no event, and no resource version is seen before a watch can start from it.
"""

import asyncio
import sqlite3
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

from fissile.kube.errors import AlreadyExists, Invalid, NotFound, Unavailable
from fissile.kube.rest import Selector
from fissile.model.conditions import timestamp
from fissile.model.kinds import EMBEDDED_KINDS, Kind
from fissile.model.schema.fields import Json
from fissile.store import semantics
from fissile.store.base import Event, Listing
from fissile.store.database import Transaction, connect
from fissile.store.history import MAX_CHANGES, History

T = TypeVar("T")

# Sees (new, old) inside the write's transaction, and raises to refuse it.
Admit = Callable[[Json, Json | None], None]


class SqliteStore:
    """Use it with `async with`. Beyond the Store's, its writes take `dry_run` and `admit` for the node's API."""

    def __init__(self, path: Path | str, *, history: int = MAX_CHANGES) -> None:
        self._path = Path(path)
        self._max_changes = history
        self._open = False

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "store")
        try:
            self._connection = await self._loop.run_in_executor(self._thread, connect, self._path)
            version = await self._loop.run_in_executor(self._thread, lambda: Transaction(self._connection).version)
        except BaseException:
            self._thread.shutdown(wait=False)
            raise
        self._history = History(version, self._max_changes)
        self._open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open = False
        self._history.close()
        closed = self._loop.run_in_executor(self._thread, self._connection.close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(closed)

    async def get(self, kind: Kind[Any], namespace: str, name: str) -> Json:
        return await self._run(kind, lambda db: _existing(db, kind, namespace, name))

    async def list(self, kind: Kind[Any], namespace: str | None = None, labels: Selector | None = None) -> Listing:
        def read(db: Transaction) -> Listing:
            items = db.all(kind, namespace or None)
            selected = [raw for raw in items if semantics.selects(labels, raw["metadata"].get("labels", {}))]
            return Listing(selected, str(db.version))

        return await self._run(kind, read)

    def watch(
        self, kind: Kind[Any], namespace: str | None, since: str, labels: Selector | None = None
    ) -> AsyncGenerator[Event, None]:
        self._check(kind)
        if not (since.isascii() and since.isdigit() and len(since) < 20):
            raise Invalid("the resource version is not one of this store's: take it from a list or an object")
        return self._history.watch(kind, namespace or None, int(since), labels)

    async def create(self, kind: Kind[Any], raw: Json, *, dry_run: bool = False, admit: Admit | None = None) -> Json:
        raw = semantics.detached(raw)

        def write(db: Transaction) -> Json:
            new = semantics.created(kind, raw, timestamp())
            if admit:
                admit(new, None)
            if db.find(kind, *semantics.identity(kind, new)):
                raise AlreadyExists(f'{kind.plural} "{new["metadata"]["name"]}" already exists')
            saved = db.save(kind, None, new)
            return new if dry_run else saved

        return await self._run(kind, write, dry_run)

    async def replace(
        self, kind: Kind[Any], raw: Json, *, status: bool = False, dry_run: bool = False, admit: Admit | None = None
    ) -> Json:
        raw = semantics.detached(raw)
        return await self._update(kind, semantics.identity(kind, raw), lambda _: raw, status, dry_run, admit)

    async def patch(
        self,
        kind: Kind[Any],
        namespace: str,
        name: str,
        change: Json,
        *,
        status: bool = False,
        dry_run: bool = False,
        admit: Admit | None = None,
    ) -> Json:
        change = semantics.detached(change)
        return await self._update(
            kind, (namespace, name), lambda old: semantics.patched(kind, old, change), status, dry_run, admit
        )

    async def delete(
        self,
        kind: Kind[Any],
        namespace: str,
        name: str,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
        dry_run: bool = False,
    ) -> None:
        def write(db: Transaction) -> None:
            old = _existing(db, kind, namespace, name)
            semantics.check_preconditions(kind, old, uid, resource_version)
            db.delete(kind, old)

        await self._run(kind, write, dry_run)

    async def _update(
        self,
        kind: Kind[Any],
        key: tuple[str, str],
        edit: Callable[[Json], Json],
        status: bool,
        dry_run: bool,
        admit: Admit | None,
    ) -> Json:
        def write(db: Transaction) -> Json:
            old = _existing(db, kind, *key)
            new = semantics.updated(kind, old, edit(old), status=status)
            if admit:
                admit(new, old)
            saved = db.save(kind, old, new)
            return new if dry_run else saved

        return await self._run(kind, write, dry_run)

    async def _run(self, kind: Kind[Any], work: Callable[[Transaction], T], dry_run: bool = False) -> T:
        self._check(kind)
        return await self._loop.run_in_executor(self._thread, self._transact, work, dry_run)

    def _transact(self, work: Callable[[Transaction], T], dry_run: bool) -> T:
        try:
            with self._connection:
                self._connection.execute("BEGIN")
                db = Transaction(self._connection)
                result = work(db)
                db.finish()
                if dry_run:
                    self._connection.rollback()
        except sqlite3.Error as error:
            raise Unavailable(
                f"the database {self._path} failed: {error}. Check the disk and its free space"
            ) from error
        if db.changes and not dry_run:
            self._loop.call_soon_threadsafe(self._history.extend, db.changes)
        return result

    def _check(self, kind: Kind[Any]) -> None:
        if not self._open:
            raise Unavailable("the store is closed")
        if kind not in EMBEDDED_KINDS:
            raise NotFound(f"the embedded node has no {kind.plural}: they need a Kubernetes cluster")


def _existing(db: Transaction, kind: Kind[Any], namespace: str, name: str) -> Json:
    # Stored names are ASCII, and SQLite cannot take every other string.
    if (namespace + name).isascii() and (raw := db.find(kind, namespace, name)):
        return raw
    raise NotFound(f'{kind.plural} "{name}" not found')

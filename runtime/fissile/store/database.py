"""The SQLite database: its schema, transactions and garbage collection. Everything here blocks."""

import os
import sqlite3
from collections import deque
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from fissile.base.errors import UserError
from fissile.model.conditions import timestamp
from fissile.model.kinds import EMBEDDED_KINDS, Kind
from fissile.model.schema.fields import Json
from fissile.store import semantics
from fissile.store.history import Change

APPLICATION_ID = 0x46534C45  # "FSLE"
SCHEMA_VERSION = 1

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE objects (
    kind TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL, uid TEXT NOT NULL UNIQUE, body BLOB NOT NULL,
    PRIMARY KEY (kind, namespace, name)
);
CREATE TABLE owners (owner TEXT NOT NULL, dependent TEXT NOT NULL, PRIMARY KEY (owner, dependent)) WITHOUT ROWID;
CREATE INDEX owners_by_dependent ON owners (dependent);
CREATE TABLE clock (version INTEGER NOT NULL);
INSERT INTO clock VALUES (1);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""

_KINDS = {kind.name: kind for kind in EMBEDDED_KINDS}


def connect(path: Path, shown_as: str = "") -> sqlite3.Connection:
    """Errors call the file `shown_as`, if its path would mean nothing to the user."""
    name = shown_as or str(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            # It holds Secrets. SQLite gives its side files the same mode.
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        fresh = _is_fresh(path, name)
        connection = sqlite3.connect(path, isolation_level=None)
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")  # on macOS, fsync alone stops at the drive's cache
            if fresh:
                connection.executescript(_SCHEMA)
            Transaction(connection)
        except sqlite3.Error:
            connection.close()
            raise
    except (OSError, sqlite3.OperationalError) as error:
        raise UserError(f"Cannot open the database {name}: {error}.", "Check its permissions and free space.") from None
    except sqlite3.Error as error:
        raise UserError(f"The database {name} is damaged: {error}.", "Restore a backup, or move it away.") from None
    return connection


def _is_fresh(path: Path, name: str) -> bool:
    """Refuses a file that is not ours to write. Read-only, as even closing a writer would fold the log into it."""
    # A first start that was killed leaves a rollback journal, which only a writer can undo.
    mode = "rw" if Path(f"{path}-journal").exists() else "ro"
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode={mode}", uri=True)) as reader:
        if not reader.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            return True
        if reader.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise UserError(f"{name} is another program's database.", "Move it away, or use another FISSILE_HOME.")
        if (version := reader.execute("PRAGMA user_version").fetchone()[0]) > SCHEMA_VERSION:
            raise UserError(
                f"The database {name} has format {version}, and this Fissile reads up to {SCHEMA_VERSION}.",
                "Upgrade Fissile, or use another FISSILE_HOME.",
            )
        return False


class Transaction:
    """Each change takes the next resource version. Dependents are deleted in the same transaction as their owner."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self.version: int = connection.execute("SELECT version FROM clock").fetchone()[0]
        self.changes: list[Change] = []
        self._gc_candidates: deque[str] = deque()  # uids of objects that may have lost an owner

    def find(self, kind: Kind[Any], namespace: str, name: str) -> Json | None:
        query = "SELECT body FROM objects WHERE kind = ? AND namespace = ? AND name = ?"
        row = self._db.execute(query, (kind.name, namespace, name)).fetchone()
        return msgspec.json.decode(row[0], type=Json) if row else None

    def all(self, kind: Kind[Any], namespace: str | None) -> list[Json]:
        if namespace is None:
            rows = self._db.execute("SELECT body FROM objects WHERE kind = ? ORDER BY namespace, name", (kind.name,))
        else:
            query = "SELECT body FROM objects WHERE kind = ? AND namespace = ? ORDER BY name"
            rows = self._db.execute(query, (kind.name, namespace))
        return [msgspec.json.decode(body) for (body,) in rows]

    def save(self, kind: Kind[Any], old: Json | None, new: Json) -> Json:
        if old and semantics.same(old, new):
            return old
        if old and "deletionTimestamp" in new["metadata"] and not semantics.finalizers(new):
            self._remove(kind, old)
            return new
        new = self._stamped(new)
        metadata = new["metadata"]
        # The few bytes that mark an object as deleted must not be what keeps it.
        marking = old is not None and "deletionTimestamp" in metadata and "deletionTimestamp" not in old["metadata"]
        body = msgspec.json.encode(new) if marking else semantics.encoded(kind, new)
        row = kind.name, metadata["namespace"], metadata["name"], metadata["uid"], body
        self._db.execute("INSERT OR REPLACE INTO objects VALUES (?, ?, ?, ?, ?)", row)
        if _owners(new) != (_owners(old) if old else []):
            self._db.execute("DELETE FROM owners WHERE dependent = ?", (metadata["uid"],))
            links = {(owner["uid"], metadata["uid"]) for owner in _owners(new)}
            self._db.executemany("INSERT INTO owners VALUES (?, ?)", links)
            self._gc_candidates.append(metadata["uid"])
        before = _labels(old) if old else None
        relabelled = msgspec.json.encode(_at_version(old, self.version)) if old and before != _labels(new) else b""
        self.changes.append(Change(kind.name, metadata["namespace"], before, _labels(new), body, relabelled))
        return new

    def delete(self, kind: Kind[Any], old: Json) -> None:
        if semantics.finalizers(old):
            self.save(kind, old, semantics.terminating(old, timestamp()))
        else:
            self._remove(kind, old)

    def finish(self) -> None:
        while self._gc_candidates:
            self._collect_garbage(self._gc_candidates.popleft())
        if self.changes:
            self._db.execute("UPDATE clock SET version = ?", (self.version,))

    def _remove(self, kind: Kind[Any], old: Json) -> None:
        uid = old["metadata"]["uid"]
        self._db.execute("DELETE FROM objects WHERE uid = ?", (uid,))
        self._db.execute("DELETE FROM owners WHERE dependent = ?", (uid,))
        self._gc_candidates.extend(
            row[0] for row in self._db.execute("SELECT dependent FROM owners WHERE owner = ?", [uid])
        )
        body = msgspec.json.encode(self._stamped(old))
        self.changes.append(Change(kind.name, old["metadata"]["namespace"], _labels(old), None, body))

    def _collect_garbage(self, uid: str) -> None:
        if not (row := self._db.execute("SELECT kind, body FROM objects WHERE uid = ?", (uid,)).fetchone()):
            return
        kind, raw = _KINDS[row[0]], msgspec.json.decode(row[1])
        living = [owner for owner in _owners(raw) if self._exists(owner, raw["metadata"]["namespace"])]
        if living == _owners(raw):
            return
        if living:
            self.save(kind, raw, raw | {"metadata": raw["metadata"] | {"ownerReferences": living}})
        else:
            self.delete(kind, raw)

    def _exists(self, owner: Json, namespace: str) -> bool:
        if owner["kind"] not in _KINDS:
            return True  # nothing here can tell, and keeping is the safe mistake
        query = "SELECT 1 FROM objects WHERE uid = ? AND namespace = ?"
        return self._db.execute(query, (owner["uid"], namespace)).fetchone() is not None

    def _stamped(self, raw: Json) -> Json:
        self.version += 1
        return _at_version(raw, self.version)


def _at_version(raw: Json, version: int) -> Json:
    return raw | {"metadata": raw["metadata"] | {"resourceVersion": str(version)}}


def _labels(raw: Json) -> dict[str, str]:
    return dict(raw["metadata"].get("labels", {}))


def _owners(raw: Json) -> list[Json]:
    return list(raw["metadata"].get("ownerReferences", ()))

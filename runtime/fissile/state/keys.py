"""The operations of the key-value store. The time is passed in.

Invariants:
- A key's version grows with each write and is never used again, as a new key starts above all that were deleted.
- Only a write that adds or removes a key locks its keyspace. Any other locks the key alone.
"""

import re
from typing import ClassVar, Literal

from msgspec import Struct

from fissile.model.schema.fields import Key
from fissile.state.base import Operation, Steps, sql, sql_for_each

_OF_KEYSPACE = "namespace = $1 AND keyspace = $2"
_KEY_BYTES = 64  # what a row takes, besides its name and its value
_INTEGER = re.compile(rb"-?[0-9]{1,19}")
EXPIRED_AT_ONCE = 500


class Entry(Struct, frozen=True):
    name: str
    value: bytes
    version: int
    expires: float | None = None


class Write(Struct, frozen=True, kw_only=True):
    """With neither a `value` nor a number to `add`, it deletes."""

    name: str
    value: bytes | None = None
    add: int | None = None  # to a decimal integer, which starts at 0. The key keeps the expiry that it has
    expect: int | None = None  # the version that the key must have; 0 for none
    expires: float | None = None

    @property
    def deletes(self) -> bool:
        return self.value is None and self.add is None


class Quota(Struct, frozen=True, kw_only=True):
    keys: int
    namespace_bytes: int
    is_retained: bool = False


class Written(Struct, frozen=True):
    """Either every write was made, or none was and `refusal` says why."""

    entries: list[Entry | None] = []  # None for a key that was deleted
    refusal: Literal["", "version_conflict", "not_an_integer", "quota_keys", "quota_bytes"] = ""
    name: str = ""  # the key that the refusal is about


def apply(write: Write, old: Entry | None, first_version: int) -> Entry | Written | None:
    """What a key becomes, or the refusal."""
    if write.expect not in (None, old.version if old else 0):
        return Written(refusal="version_conflict", name=write.name)
    version = old.version + 1 if old else first_version
    if write.add is None:
        return None if write.value is None else Entry(write.name, write.value, version, write.expires)
    before = old.value if old else b"0"
    if not _INTEGER.fullmatch(before) or not -(2**63) <= (total := int(before) + write.add) < 2**63:
        return Written(refusal="not_an_integer", name=write.name)
    return Entry(write.name, b"%d" % total, version, old.expires if old else write.expires)


class ReadKeys(Operation[list[Entry]]):
    is_one_statement: ClassVar[bool] = True
    writes: ClassVar[bool] = False
    keyspace: Key
    names: list[str]
    now: float

    def steps(self) -> Steps[list[Entry]]:
        found = yield from _read(self.keyspace, self.names)
        return [entry for entry in found.values() if _is_live(entry, self.now)]


class ListKeys(Operation[list[str]], kw_only=True):
    is_one_statement: ClassVar[bool] = True
    writes: ClassVar[bool] = False
    keyspace: Key
    prefix: str
    after: str
    limit: int
    now: float

    def steps(self) -> Steps[list[str]]:
        rows = yield sql(
            f"""SELECT name FROM fissile_keys WHERE {_OF_KEYSPACE} AND name >= $3 AND name > $4 AND name < $5
            AND (expires IS NULL OR expires > $6) ORDER BY name LIMIT $7""",
            *(*self.keyspace, self.prefix, self.after, self.prefix + "\U0010ffff", self.now, self.limit),
        )
        return [row[0] for row in rows]


class WriteKeys(Operation[Written]):
    """Each write is for another key."""

    keyspace: Key
    changes: list[Write]
    quota: Quota
    now: float

    def steps(self) -> Steps[Written]:
        names, last_deleted = [write.name for write in self.changes], None
        if len(names) > 1 or self.changes[0].deletes:
            last_deleted = yield from _lock(self.keyspace, self.quota.is_retained)
        stored = yield from _read(self.keyspace, names, "FOR UPDATE")
        if last_deleted is None and not stored:
            last_deleted = yield from _lock(self.keyspace, self.quota.is_retained)
            stored = yield from _read(self.keyspace, names, "FOR UPDATE")
        entries: list[Entry | None] = []
        for write in self.changes:
            old = stored.get(write.name)
            first_version = (old.version if old else last_deleted or 0) + 1
            new = apply(write, old if old and _is_live(old, self.now) else None, first_version)
            if isinstance(new, Written):
                return new
            entries.append(new)
        kept = [entry for entry in entries if entry]
        if refusal := (yield from self._check_quota(kept, list(stored.values()))):
            return refusal
        if kept:
            yield sql_for_each(
                """INSERT INTO fissile_keys (namespace, keyspace, name, version, expires, bytes, value)
                VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (namespace, keyspace, name) DO UPDATE
                SET version = $4, expires = $5, bytes = $6, value = $7""",
                [(*self.keyspace, one.name, one.version, one.expires, _size(one), one.value) for one in kept],
            )
        gone = stored.keys() - {entry.name for entry in kept}
        yield from _delete(self.keyspace, {name: stored[name].version for name in gone})
        return Written(entries)

    def _check_quota(self, after: list[Entry], before: list[Entry]) -> Steps[Written | None]:
        more_keys, more_bytes = len(after) - len(before), sum(map(_size, after)) - sum(map(_size, before))
        while more_keys > 0 or more_bytes > 0:
            ((keys, size),) = yield sql(
                """SELECT CAST(sum(CASE function WHEN $2 THEN total ELSE 0 END) AS BIGINT), CAST(sum(bytes) AS BIGINT)
                FROM fissile_counts WHERE namespace = $1 AND kind = 'keys'""",
                *self.keyspace,
            )
            if more_bytes > 0 and (size or 0) + more_bytes > self.quota.namespace_bytes:
                return Written(refusal="quota_bytes")
            if more_keys <= 0 or (keys or 0) + more_keys <= self.quota.keys:
                break
            # Expired keys must not stand in the way until the next sweep.
            if not (yield from _expire(self.keyspace, self.now, [write.name for write in self.changes])):
                return Written(refusal="quota_keys")
        return None


class ExpireKeys(Operation[int]):
    """Deletes some of a keyspace's expired keys, and gives how many."""

    keyspace: Key
    now: float

    def steps(self) -> Steps[int]:
        if not (
            yield sql(
                f"SELECT 1 FROM fissile_keys WHERE {_OF_KEYSPACE} AND expires <= $3 LIMIT 1", *self.keyspace, self.now
            )
        ):
            return 0
        yield from _lock(self.keyspace, False)
        return (yield from _expire(self.keyspace, self.now, []))


class Keyspace(Struct):
    key: Key
    is_retained: bool
    orphaned: float | None  # since when no function has named it


class ListKeyspaces(Operation[list[Keyspace]]):
    is_one_statement: ClassVar[bool] = True
    writes: ClassVar[bool] = False

    def steps(self) -> Steps[list[Keyspace]]:
        rows = yield sql("SELECT namespace, keyspace, retained, orphaned FROM fissile_keyspaces")
        return [Keyspace((row[0], row[1]), bool(row[2]), row[3]) for row in rows]


class MarkKeyspace(Operation[None]):
    is_one_statement: ClassVar[bool] = True
    keyspace: Keyspace

    def steps(self) -> Steps[None]:
        one = self.keyspace
        yield sql(
            f"UPDATE fissile_keyspaces SET retained = $3, orphaned = $4 WHERE {_OF_KEYSPACE}",
            *(*one.key, int(one.is_retained), one.orphaned),
        )


class EraseKeyspace(Operation[int]):
    """Deletes some of its keys and gives how many. With none left, the keyspace goes too."""

    keyspace: Key

    def steps(self) -> Steps[int]:
        yield from _lock(self.keyspace, False)
        rows = yield sql(
            f"SELECT name, version FROM fissile_keys WHERE {_OF_KEYSPACE} LIMIT {EXPIRED_AT_ONCE} FOR UPDATE",
            *self.keyspace,
        )
        yield from _delete(self.keyspace, {row[0]: row[1] for row in rows})
        if not rows:
            yield sql(f"DELETE FROM fissile_keyspaces WHERE {_OF_KEYSPACE}", *self.keyspace)
        return len(rows)


def _is_live(entry: Entry, now: float) -> bool:
    return entry.expires is None or entry.expires > now


def _size(entry: Entry) -> int:
    return _KEY_BYTES + len(entry.name.encode()) + len(entry.value)


def _read(keyspace: Key, names: list[str], lock: str = "") -> Steps[dict[str, Entry]]:
    rows = yield sql(
        f"SELECT name, value, version, expires FROM fissile_keys WHERE {_OF_KEYSPACE} AND name = ANY($3) {lock}",
        *(*keyspace, names),
    )
    return {row[0]: Entry(*row) for row in rows}


def _lock(keyspace: Key, is_retained: bool) -> Steps[int]:
    """Gives the highest version that a deleted key has had."""
    while not (
        rows := (yield sql(f"SELECT last_deleted FROM fissile_keyspaces WHERE {_OF_KEYSPACE} FOR UPDATE", *keyspace))
    ):
        yield sql(
            """INSERT INTO fissile_keyspaces (namespace, keyspace, last_deleted, retained) VALUES ($1, $2, 0, $3)
            ON CONFLICT DO NOTHING""",
            *(*keyspace, int(is_retained)),
        )
    return int(rows[0][0])


def _expire(keyspace: Key, now: float, spared: list[str]) -> Steps[int]:
    rows = yield sql(
        f"""SELECT name, version FROM fissile_keys WHERE {_OF_KEYSPACE} AND expires <= $3 AND NOT name = ANY($4)
        LIMIT {EXPIRED_AT_ONCE} FOR UPDATE SKIP LOCKED""",
        *(*keyspace, now, spared),
    )
    yield from _delete(keyspace, {row[0]: row[1] for row in rows})
    return len(rows)


def _delete(keyspace: Key, versions: dict[str, int]) -> Steps[None]:
    """The keyspace is locked."""
    if versions:
        yield sql(f"DELETE FROM fissile_keys WHERE {_OF_KEYSPACE} AND name = ANY($3)", *keyspace, list(versions))
        yield sql(
            f"UPDATE fissile_keyspaces SET last_deleted = $3 WHERE {_OF_KEYSPACE} AND last_deleted < $3",
            *(*keyspace, max(versions.values())),
        )

"""The operations that keep the database bounded. Each deletes a small batch, so that none holds up a call."""

from typing import ClassVar

from msgspec import Struct

from fissile.protocol.invocations import Kind, State
from fissile.state import records
from fissile.state.base import Operation, Steps, sql, sql_for_each
from fissile.state.history import OF_GROUP
from fissile.state.records import WHOLE

DELETED_AT_ONCE = 250


class Group(Struct, frozen=True):
    """One function's finished invocations of one kind and state."""

    namespace: str
    function: str
    kind: Kind
    state: State
    calls: int = 0
    bytes: int = 0
    oldest: float = 0


class ListGroups(Operation[list[Group]]):
    is_one_statement: ClassVar[bool] = True
    writes: ClassVar[bool] = False

    def steps(self) -> Steps[list[Group]]:
        rows = yield sql(
            """SELECT namespace, function, kind, state, CAST(sum(total) AS BIGINT), CAST(sum(bytes) AS BIGINT), (
                SELECT due FROM fissile_invocations i WHERE i.namespace = c.namespace AND i.function = c.function
                AND i.kind = c.kind AND i.state = c.state ORDER BY due LIMIT 1
            ) FROM fissile_counts c WHERE kind <> 'keys' AND state NOT IN ('queued', 'running')
            GROUP BY namespace, function, kind, state HAVING sum(total) > 0"""
        )
        return [Group(*row) for row in rows]


class Deleted(Struct):
    calls: int
    payloads: list[str]


class DeleteOldest(Operation[Deleted]):
    """Up to `count` of the group that ended `before` then."""

    group: Group
    before: float
    count: int = DELETED_AT_ONCE

    def steps(self) -> Steps[Deleted]:
        group = self.group
        rows = yield sql(
            f"""SELECT {WHOLE} FROM fissile_invocations WHERE {OF_GROUP} AND due < $5 ORDER BY due LIMIT $6
            FOR UPDATE SKIP LOCKED""",
            *(group.namespace, group.function, group.kind, group.state, self.before, min(self.count, DELETED_AT_ONCE)),
        )
        if rows:
            yield sql("DELETE FROM fissile_invocations WHERE id = ANY($1)", [row[0] for row in rows])
        return Deleted(len(rows), [name for row in rows for name in records.from_row(row).payloads])


class DeleteMinutes(Operation[bool]):
    """Deletes the oldest hour's statistics that are from `before` then. False if there are none."""

    before: int

    def steps(self) -> Steps[bool]:
        rows = yield sql("SELECT minute FROM fissile_minutes WHERE minute < $1 ORDER BY minute LIMIT 1", self.before)
        if rows:
            yield sql("DELETE FROM fissile_minutes WHERE minute < $1", min(rows[0][0] + 3600, self.before))
        return bool(rows)


class FoldCounts(Operation[None]):
    """Moves the connections' own counts into one row for each group, and drops the rows that count nothing."""

    def steps(self) -> Steps[None]:
        row_key = "namespace = $1 AND function = $2 AND kind = $3 AND state = $4 AND shard = $5"
        rows = yield sql(
            """SELECT namespace, function, kind, state, shard, total, bytes FROM fissile_counts
            WHERE shard <> 0 OR (total = 0 AND bytes = 0) ORDER BY 1, 2, 3, 4 LIMIT 2000 FOR UPDATE SKIP LOCKED"""
        )
        if rows:
            yield sql_for_each(f"DELETE FROM fissile_counts WHERE {row_key}", [tuple(row)[:5] for row in rows])
        if counted := [(*tuple(row)[:4], row[5], row[6]) for row in rows if row[5] or row[6]]:
            yield sql_for_each(
                """INSERT INTO fissile_counts (namespace, function, kind, state, shard, total, bytes)
                VALUES ($1, $2, $3, $4, 0, $5, $6) ON CONFLICT (namespace, function, kind, state, shard)
                DO UPDATE SET total = fissile_counts.total + $5, bytes = fissile_counts.bytes + $6""",
                counted,
            )

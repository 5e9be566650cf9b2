"""The operations that write and read history: invocations, and each function's calls by the minute."""

from typing import ClassVar

from fissile.protocol.invocations import BUCKETS, Kind, State, Statistics
from fissile.state import records
from fissile.state.base import Operation, Steps, sql, sql_for_each
from fissile.state.records import SUMMARY, WHOLE, Invocation

OF_GROUP = "namespace = $1 AND function = $2 AND kind = $3 AND state = $4"

_BUCKETS = [f"bucket{index}" for index in range(len(BUCKETS) + 1)]
_MEASURES = ["errors", "seconds", *_BUCKETS]


class Record(Operation[None]):
    """Stores finished calls. One whose id is there adds its attempts to that one, as a timer's retry does."""

    calls: list[Invocation]

    def steps(self) -> Steps[None]:
        ids = [call.id for call in self.calls]
        rows = yield sql(f"SELECT {WHOLE} FROM fissile_invocations WHERE id = ANY($1) ORDER BY id FOR UPDATE", ids)
        stored = {call.id: call for call in map(records.from_row, rows)}
        new: dict[str, Invocation] = {}
        for call in self.calls:
            if (earlier := stored.get(call.id) or new.get(call.id)) is None:
                new[call.id] = records.from_row(records.to_insert(call))
            else:
                _merge(earlier, call)
        if new:
            inserts = [records.to_insert(call) for _, call in sorted(new.items())]
            yield sql_for_each(f"{records.INSERT} ON CONFLICT DO NOTHING", inserts)
        if stored:
            yield sql_for_each(records.UPDATE, [records.to_update(call) for call in stored.values()])


def _merge(earlier: Invocation, later: Invocation) -> None:
    known = {attempt.started_at for attempt in earlier.progress.history}  # a write may be repeated
    for attempt in later.progress.history:
        if attempt.started_at not in known:
            earlier.progress.add(attempt)
    if later.due >= earlier.due:
        earlier.state, earlier.due = later.state, later.due
        earlier.progress.reason, earlier.progress.error = later.progress.reason, later.progress.error


class Get(Operation[Invocation | None]):
    is_one_statement: ClassVar[bool] = True
    writes: ClassVar[bool] = False
    id: str

    def steps(self) -> Steps[Invocation | None]:
        rows = yield sql(f"SELECT {WHOLE} FROM fissile_invocations WHERE id = $1", self.id)
        return records.from_row(rows[0]) if rows else None


class List(Operation[list[Invocation]], kw_only=True):
    """By `due`, the latest first, with no request or response. An empty filter matches all.

    One index serves the queue and this. It is read for each function, kind and state that could be on the page.
    """

    writes: ClassVar[bool] = False
    namespace: str
    function: str = ""
    kind: Kind | None = None
    state: State | None = None
    source: str = ""
    since: float = 0
    before: tuple[float, str] = (1e18, "")  # the `due` and the id of the last on the page before
    limit: int

    def steps(self) -> Steps[list[Invocation]]:
        groups = yield sql(
            f"""SELECT namespace, function, kind, state, (
                SELECT due FROM fissile_invocations i WHERE i.namespace = c.namespace AND i.function = c.function
                AND i.kind = c.kind AND i.state = c.state AND due <= $5 ORDER BY due DESC LIMIT 1
            ) FROM fissile_counts c WHERE namespace {"=" if self.namespace else ">"} $1 AND $2 IN ('', function)
            AND $3 IN ('', kind) AND $4 IN ('', state) AND kind <> 'keys'
            GROUP BY namespace, function, kind, state HAVING sum(total) > 0""",
            *(self.namespace, self.function, self.kind or "", self.state or "", self.before[0]),
        )
        found: list[tuple[float, str]] = []
        for *group, latest in sorted((row for row in groups if row[4] is not None), key=lambda row: -row[4]):
            since = found[-1][0] if len(found) == self.limit else self.since
            if latest < since:
                break
            rows = yield sql(
                f"""SELECT due, id FROM fissile_invocations WHERE {OF_GROUP} AND due >= $5 AND due <= $6
                AND (due < $6 OR id < $7) AND $8 IN ('', source) ORDER BY due DESC, id DESC LIMIT $9""",
                *(*group, since, *self.before, self.source, self.limit),
            )
            found = sorted([*found, *((row[0], row[1]) for row in rows)], reverse=True)[: self.limit]
        rows = yield sql(f"SELECT {SUMMARY} FROM fissile_invocations WHERE id = ANY($1)", [id_ for _, id_ in found])
        return sorted(map(records.from_row, rows), key=lambda call: (call.due, call.id), reverse=True)


class PutMinutes(Operation[None]):
    """Each router has rows of its own, and writes them whole. So a write can be repeated."""

    is_one_statement: ClassVar[bool] = True
    router: str
    minutes: list[Statistics]

    def steps(self) -> Steps[None]:
        places = ", ".join(f"${number}" for number in range(1, len(_MEASURES) + 5))
        yield sql_for_each(
            f"""INSERT INTO fissile_minutes (namespace, function, minute, router, {", ".join(_MEASURES)})
            VALUES ({places}) ON CONFLICT (namespace, function, minute, router)
            DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _MEASURES)}""",
            [
                (one.namespace, one.function, one.minute, self.router, one.errors, one.seconds, *one.buckets)
                for one in self.minutes
            ],
        )


class ReadMinutes(Operation[list[Statistics]], kw_only=True):
    """Each function's total since a time, or one function's minutes. An empty namespace means all."""

    is_one_statement: ClassVar[bool] = True
    writes: ClassVar[bool] = False
    namespace: str
    function: str = ""
    since: int
    by_minute: bool = False

    def steps(self) -> Steps[list[Statistics]]:
        buckets = ", ".join(f"CAST(sum({name}) AS BIGINT)" for name in _BUCKETS)
        grouping = "namespace, function" + (", minute" if self.by_minute else "")
        which = "namespace = $1 AND function = $2" if self.function else "$1 IN ('', namespace) AND $2 = ''"
        rows = yield sql(
            f"""SELECT namespace, function, min(minute), CAST(sum(errors) AS BIGINT), sum(seconds), {buckets}
            FROM fissile_minutes WHERE {which} AND minute >= $3 GROUP BY {grouping} ORDER BY {grouping}""",
            *(self.namespace, self.function, self.since - self.since % 60),
        )
        return [
            Statistics(
                namespace=namespace, function=function, minute=minute, errors=errors, seconds=total, buckets=rest
            )
            for namespace, function, minute, errors, total, *rest in rows
        ]

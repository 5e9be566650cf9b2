"""The operations that write and read history: invocations, and each function's calls by the minute."""

from functools import cache
from operator import attrgetter
from typing import ClassVar

from fissile.protocol.invocations import BUCKETS, MAX_STEPPED_MINUTES, MAX_STEPS, Count, Kind, State, Statistics
from fissile.state import records
from fissile.state.base import Operation, Statement, Steps, sql, sql_for_each
from fissile.state.records import SUMMARY, WHOLE, Invocation
from fissile.state.schema import INDEXED_WHERE

OF_GROUP = "namespace = $1 AND function = $2 AND kind = $3 AND state = $4"

_GROUPS_AT_ONCE = 16
_FOR_EVER = 2**62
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


class FindStored(Operation[list[tuple[str, str]]]):
    """The namespace and the id of each that is there."""

    is_one_statement: ClassVar[bool] = True
    writes: ClassVar[bool] = False
    ids: list[str]

    def steps(self) -> Steps[list[tuple[str, str]]]:
        rows = yield sql("SELECT namespace, id FROM fissile_invocations WHERE id = ANY($1)", self.ids)
        return [(row[0], row[1]) for row in rows]


class List(Operation[list[Invocation]], kw_only=True):
    """By `due`, the latest first, with no request or response. An empty filter matches all.

    Each index begins with a group: a function, a kind and a state. One statement finds every group's latest match, and
    then only the groups that could be on the page are read.
    """

    writes: ClassVar[bool] = False
    is_report: ClassVar[bool] = True
    namespace: str
    function: str = ""
    kind: Kind | None = None
    state: State | None = None
    source: str = ""  # a timer. Of this and the next two, give one at most
    parent: str = ""
    log_id: str = ""
    since: float = 0
    before: tuple[float, str] = (1e18, "")  # the `due` and the id of the last on the page before
    limit: int

    def steps(self) -> Steps[list[Invocation]]:
        marks = {"source": self.source, "parent": self.parent, "log_mark": records.log_mark(self.log_id)}
        column, mark = next(((name, value) for name, value in marks.items() if value), ("", ""))
        rows = yield sql(
            f"""SELECT namespace, function, kind, state, (
                SELECT due FROM fissile_invocations i WHERE i.namespace = c.namespace AND i.function = c.function
                AND i.kind = c.kind AND i.state = c.state AND {_latest_first(column)} LIMIT 1
            ) FROM fissile_counts c WHERE namespace {"=" if self.namespace else ">"} $5 AND $6 IN ('', function)
            AND $7 IN ('', kind) AND $8 IN ('', state) AND kind <> 'keys'
            GROUP BY namespace, function, kind, state HAVING sum(total) > 0""",
            *(mark, self.since, *self.before, self.namespace, self.function, self.kind or "", self.state or ""),
        )
        groups = sorted((tuple(row) for row in rows if row[4] is not None), key=lambda row: -row[4])
        # So many groups' latest calls alone would fill the page.
        since = groups[self.limit - 1][4] if len(groups) >= self.limit else self.since
        found: list[tuple[float, str]] = []
        count = 1  # it doubles: the first groups raise `since` most, and the rest then have few rows to give
        while groups := [group for group in groups if group[4] >= since]:
            batch, groups = groups[:count], groups[count:]
            batch += [("",) * 4] * (count - len(batch))  # so that there are few texts to prepare
            values = (value for group in batch for value in group[:4])
            rows = yield sql(_of_groups(column, count), mark, since, *self.before, self.limit, *values)
            found = sorted([*found, *((row[0], row[1]) for row in rows)], reverse=True)[: self.limit]
            since, count = found[-1][0] if len(found) == self.limit else since, min(count * 2, _GROUPS_AT_ONCE)
        rows = yield sql(f"SELECT {SUMMARY} FROM fissile_invocations WHERE id = ANY($1)", [id_ for _, id_ in found])
        return sorted(map(records.from_row, rows), key=lambda call: (call.due, call.id), reverse=True)


def _latest_first(column: str) -> str:
    """A group's rows that have $1 in that column, if one is named, from the time $2 to the cursor $3 and $4."""
    if not column:
        return "$1 = '' AND due >= $2 AND due <= $3 AND (due < $3 OR id < $4) ORDER BY due DESC"
    # With `=`, PostgreSQL would take the queue's index where most rows have one value, and search it all for another.
    return f"""{INDEXED_WHERE[column]} AND ({column}, due) >= ($1, $2) AND ({column}, due) <= ($1, $3)
        AND (due < $3 OR id < $4) ORDER BY {column} DESC, due DESC"""


@cache
def _of_groups(column: str, count: int) -> str:
    each = (
        f"""SELECT * FROM (
            SELECT due, id FROM fissile_invocations WHERE namespace = ${n} AND function = ${n + 1} AND kind = ${n + 2}
            AND state = ${n + 3} AND {_latest_first(column)}, id DESC LIMIT $5
        ) AS g{n}"""
        for n in range(6, 6 + 4 * count, 4)
    )
    return " UNION ALL ".join(each)


class ReadCounts(Operation[list[Count]]):
    """An empty namespace means all."""

    writes: ClassVar[bool] = False
    is_report: ClassVar[bool] = True
    namespace: str

    def steps(self) -> Steps[list[Count]]:
        rows = yield sql(
            f"""SELECT namespace, function, kind, state, CAST(sum(total) AS BIGINT), CAST(sum(bytes) AS BIGINT), (
                SELECT due FROM fissile_invocations i WHERE i.namespace = c.namespace AND i.function = c.function
                AND i.kind = c.kind AND i.state = c.state AND c.state NOT IN ('queued', 'running')
                ORDER BY due DESC LIMIT 1
            ) FROM fissile_counts c WHERE namespace {"=" if self.namespace else ">"} $1 AND kind <> 'keys'
            GROUP BY namespace, function, kind, state HAVING sum(total) > 0 ORDER BY 1, 2, 3, 4""",
            self.namespace,
        )
        return [
            Count(
                namespace=namespace, function=function, kind=kind, state=state, calls=calls, bytes=size, latest=end or 0
            )
            for namespace, function, kind, state, calls, size, end in rows
        ]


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
    is_report: ClassVar[bool] = True
    namespace: str
    function: str = ""
    since: int
    by_minute: bool = False

    def steps(self) -> Steps[list[Statistics]]:
        chosen = yield from _minutes(self.namespace, self.function, self.since - self.since % 60)
        return (yield from _add_up(chosen, 60 if self.by_minute else 0))


class ReadSteps(Operation[list[Statistics] | None], kw_only=True):
    """Each function's calls in each whole step, from the one that holds `since`. None if that is over a limit."""

    writes: ClassVar[bool] = False
    is_report: ClassVar[bool] = True
    namespace: str
    function: str = ""
    since: int
    step: int
    until: int = _FOR_EVER  # no step that holds it, or a later one, is read
    most_rows: int = MAX_STEPS
    most_minutes: int = MAX_STEPPED_MINUTES

    def steps(self) -> Steps[list[Statistics] | None]:
        since, until = (at // self.step * self.step for at in (self.since, self.until))
        text, values, _ = chosen = yield from _minutes(self.namespace, self.function, since, until)
        # Counting in the index takes a small part of the time that adding up does.
        ((minutes,),) = yield sql(
            f"SELECT count(*) FROM (SELECT 1 {text} LIMIT $5) AS m", *values, self.most_minutes + 1
        )
        if minutes > self.most_minutes:
            return None
        if minutes > self.most_rows:
            # Without `errors`, the primary key would hold every column, and be searched for the namespace's whole week.
            ((rows,),) = yield sql(
                f"""SELECT count(*) FROM (
                    SELECT DISTINCT minute / $5, function, namespace {text} AND errors >= 0 LIMIT $6
                ) AS m""",
                *(*values, self.step, self.most_rows + 1),
            )
            if rows > self.most_rows:
                return None
        return (yield from _add_up(chosen, self.step))


def _minutes(namespace: str, function: str, since: int, until: int = _FOR_EVER) -> Steps[Statement]:
    """The FROM and WHERE that read no other rows, with four values."""
    if function:
        which = "namespace = $1 AND function = $2 AND minute >= $3 AND minute < $4"
        return sql(f"FROM fissile_minutes WHERE {which}", namespace, function, since, until)
    if not namespace:
        return sql(
            "FROM fissile_minutes WHERE $1 = '' AND $2 = '' AND minute >= $3 AND minute < $4", "", "", since, until
        )
    # The index begins with the minute, so naming each one skips other namespaces' entries.
    rows = yield sql(
        """WITH RECURSIVE each (start) AS (
            SELECT (SELECT minute FROM fissile_minutes WHERE minute >= $1 ORDER BY minute LIMIT 1) UNION ALL
            SELECT (SELECT minute FROM fissile_minutes WHERE minute > start ORDER BY minute LIMIT 1)
            FROM each WHERE start IS NOT NULL
        ) SELECT start FROM each WHERE start IS NOT NULL""",
        since,
    )
    which = "namespace = $1 AND $2 = '' AND minute = ANY($3) AND $4 = ''"
    return sql(f"FROM fissile_minutes WHERE {which}", namespace, "", [row[0] for row in rows if row[0] < until], "")


def _add_up(chosen: Statement, step: int) -> Steps[list[Statistics]]:
    buckets = ", ".join(f"CAST(sum({name}) AS BIGINT)" for name in _BUCKETS)
    # The step comes first, or the primary key's order would tempt the planner to read the namespace's whole week.
    rows = yield sql(
        f"""SELECT minute / $5, namespace, function, min(minute), CAST(sum(errors) AS BIGINT), sum(seconds), {buckets}
        {chosen.text} GROUP BY 1, 2, 3""",
        *(*chosen.values, step or _FOR_EVER),
    )
    found = [
        Statistics(
            namespace=namespace,
            function=function,
            minute=number * step if step else first,
            errors=errors,
            seconds=seconds,
            buckets=rest,
        )
        for number, namespace, function, first, errors, seconds, *rest in rows
    ]
    return sorted(found, key=attrgetter("namespace", "function", "minute"))

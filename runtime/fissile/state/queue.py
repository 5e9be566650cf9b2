"""The operations of the queue of async calls. The time is passed in.

Invariants:
- A running call has a lease, and only the holder of that lease can extend it or settle the call.
- A call is settled in the same transaction that queues its destination.
"""

from typing import ClassVar

from msgspec import Struct

from fissile.model.schema.fields import Key
from fissile.protocol.invocations import Attempt
from fissile.state import records
from fissile.state.base import Operation, Steps, sql, sql_for_each
from fissile.state.records import SUMMARY, WHOLE, Invocation, Progress

DEDUP_SECONDS = 24 * 3600  # after a call has succeeded
RESCUED_AT_ONCE = 500

_OF_FUNCTION = "namespace = $1 AND function = $2 AND kind = 'async'"


class Accept(Operation[None]):
    """Stores calls that have no dedup key."""

    is_one_statement: ClassVar[bool] = True
    calls: list[Invocation]

    def steps(self) -> Steps[None]:
        yield sql_for_each(records.INSERT, [records.to_insert(call) for call in self.calls])


class AcceptOnce(Operation[Invocation]):
    """Stores a call unless another has its dedup key. Gives the one that has the key."""

    call: Invocation

    def steps(self) -> Steps[Invocation]:
        call, with_key = self.call, "namespace = $1 AND function = $2 AND dedup = $3"
        yield sql(
            f"UPDATE fissile_invocations SET dedup = NULL WHERE {with_key} AND state = 'succeeded' AND due < $4",
            *(*call.key, call.dedup, call.terms.created - DEDUP_SECONDS),
        )
        while True:  # the other call may let go of the key between the two statements
            yield sql(f"{records.INSERT} ON CONFLICT DO NOTHING", *records.to_insert(call))
            if rows := (
                yield sql(f"SELECT {SUMMARY} FROM fissile_invocations WHERE {with_key}", *call.key, call.dedup)
            ):
                return records.from_row(rows[0])


class Settlement(Struct):
    call: Invocation  # as it is to be stored
    lease: str  # under which it ran
    destination: Invocation | None = None


class ClaimRequest(Struct):
    function: Key
    count: int
    limit: int  # of its calls that may run at once, counting those of other dispatchers


class Claim(Struct):
    calls: list[Invocation]
    next_due: float | None  # of the calls that are still queued
    is_at_limit: bool = False


class Exchanged(Struct):
    settled: list[str]  # the ids whose leases still held
    claims: list[Claim]  # one for each ClaimRequest


class Exchange(Operation[Exchanged]):
    """Settles the calls that have ended, and leases the next ones, the longest due first."""

    settlements: list[Settlement]
    requests: list[ClaimRequest]
    lease: str
    now: float
    until: float

    def steps(self) -> Steps[Exchanged]:
        result = Exchanged((yield from self._settle()) if self.settlements else [], [])
        for request in self.requests:
            result.claims.append((yield from self._claim(request)))
        return result

    def _settle(self) -> Steps[list[str]]:
        ids = [each.call.id for each in self.settlements]
        rows = yield sql("SELECT id, lease FROM fissile_invocations WHERE id = ANY($1) ORDER BY id FOR UPDATE", ids)
        leases = {row[0]: row[1] for row in rows}
        held = [each for each in self.settlements if leases.get(each.call.id) == each.lease]
        if held:
            yield sql_for_each(records.UPDATE, [records.to_update(each.call) for each in held])
        if destinations := [records.to_insert(each.destination) for each in held if each.destination]:
            yield sql_for_each(records.INSERT, destinations)
        return [each.call.id for each in held]

    def _claim(self, request: ClaimRequest) -> Steps[Claim]:
        queued = f"FROM fissile_invocations WHERE {_OF_FUNCTION} AND state = 'queued'"
        ((running,),) = yield sql(
            f"SELECT CAST(sum(total) AS BIGINT) FROM fissile_counts WHERE {_OF_FUNCTION} AND state = 'running'",
            *request.function,
        )
        room = request.limit - (running or 0)
        if room <= 0:
            return Claim([], self.now, is_at_limit=True)
        count = min(request.count, room)
        rows = yield sql(
            f"SELECT {WHOLE} {queued} AND due <= $3 ORDER BY due LIMIT $4 FOR UPDATE SKIP LOCKED",
            *(*request.function, self.now, count),
        )
        calls = [records.from_row(row) for row in rows]
        for call in calls:
            call.state, call.lease, call.started, call.due = "running", self.lease, self.now, self.until
        if calls:
            yield sql(
                """UPDATE fissile_invocations SET state = 'running', lease = $2, started = $3, due = $4
                WHERE id = ANY($1)""",
                *([call.id for call in calls], self.lease, self.now, self.until),
            )
        if len(calls) == count:
            return Claim(calls, self.now)
        rows = yield sql(f"SELECT due {queued} ORDER BY due LIMIT 1", *request.function)
        return Claim(calls, rows[0][0] if rows else None)


class Renew(Operation[list[str]]):
    """Gives the ids whose leases are lost. The others last `until` then, if that is given."""

    leases: dict[str, str]  # by id
    until: float | None

    def steps(self) -> Steps[list[str]]:
        if self.until is not None:
            rows = [(id_, lease, self.until) for id_, lease in sorted(self.leases.items())]
            yield sql_for_each("UPDATE fissile_invocations SET due = $3 WHERE id = $1 AND lease = $2", rows)
        found = yield sql("SELECT id, lease FROM fissile_invocations WHERE id = ANY($1)", list(self.leases))
        return sorted(self.leases.keys() - {row[0] for row in found if self.leases[row[0]] == row[1]})


class Rescue(Operation[int]):
    """Queues again some of a function's calls whose leases ended `before` then. Gives how many."""

    function: Key
    before: float
    now: float

    def steps(self) -> Steps[int]:
        rows = yield sql(
            f"""SELECT {WHOLE} FROM fissile_invocations WHERE {_OF_FUNCTION} AND state = 'running' AND due < $3
            LIMIT {RESCUED_AT_ONCE} FOR UPDATE SKIP LOCKED""",
            *(*self.function, self.before),
        )
        calls = [records.from_row(row) for row in rows]
        for call in calls:
            interrupt(call, self.now)
        if calls:
            yield sql_for_each(records.UPDATE, [records.to_update(call) for call in calls])
        return len(calls)


def interrupt(call: Invocation, now: float) -> None:
    """Queues a running call again, ahead of those that came after it."""
    progress = call.progress
    progress.error = "its router stopped during the attempt"
    progress.add(
        Attempt(started_at=call.started, seconds=max(min(call.due, now) - call.started, 0), error=progress.error)
    )
    progress.interruptions += 1
    call.state, call.lease, call.due = "queued", "", call.terms.created


class Backlog(Struct):
    """A function's calls that are queued, or those that run."""

    function: Key
    is_running: bool
    calls: int
    bytes: int
    first_due: float | None


class ListBacklogs(Operation[list[Backlog]]):
    is_one_statement: ClassVar[bool] = True
    writes: ClassVar[bool] = False

    def steps(self) -> Steps[list[Backlog]]:
        rows = yield sql(
            """SELECT namespace, function, state, CAST(sum(total) AS BIGINT), CAST(sum(bytes) AS BIGINT), (
                SELECT due FROM fissile_invocations i WHERE i.namespace = c.namespace AND i.function = c.function
                AND i.kind = 'async' AND i.state = c.state ORDER BY due LIMIT 1
            ) FROM fissile_counts c WHERE kind = 'async' AND state IN ('queued', 'running')
            GROUP BY namespace, function, state HAVING sum(total) > 0"""
        )
        return [Backlog((row[0], row[1]), row[2] == "running", row[3], row[4], row[5]) for row in rows]


class FindNamed(Operation[list[str]]):
    """Those of a function's versions that a waiting call, a running one or a dead letter names."""

    writes: ClassVar[bool] = False
    function: Key
    versions: list[str]

    def steps(self) -> Steps[list[str]]:
        named = []
        for version in self.versions:
            rows = yield sql(
                """SELECT qualifier FROM fissile_invocations
                WHERE namespace = $1 AND function = $2 AND qualifier = $3 AND qualifier <> '' LIMIT 1""",
                *(*self.function, version),
            )
            named += [row[0] for row in rows]
        return named


class Changed(Struct):
    call: Invocation
    was_changed: bool
    unused_payloads: list[str] = []


class Cancel(Operation[Changed | None]):
    """A finished call stays as it is. The dispatcher of a running one finds its lease lost."""

    id: str
    now: float

    def steps(self) -> Steps[Changed | None]:
        call = yield from _lock(self.id)
        if call is None or call.is_finished:
            return Changed(call, False) if call else None
        if call.state == "running":
            seconds = max(self.now - call.started, 0)
            call.progress.add(Attempt(started_at=call.started, seconds=seconds, error="it was cancelled"))
        payloads, call.response, call.progress.error = call.payloads, None, ""
        call.finish("cancelled", self.now)
        yield sql(records.UPDATE, *records.to_update(call))
        return Changed(call, True, payloads)


class Redrive(Operation[Changed | None]):
    """Queues a dead letter again, with its attempts and its age as new. Any other call stays as it is."""

    id: str
    now: float

    def steps(self) -> Steps[Changed | None]:
        call = yield from _lock(self.id)
        if call is None:
            return None
        if (changed := _redrive(call, self.now)).was_changed:
            yield sql(records.UPDATE, *records.to_update(call))
        return changed


class Redriven(Struct):
    sizes: list[tuple[Key, int]]  # of each call that was queued, with its function
    unused_payloads: list[str]


class RedriveEach(Operation[Redriven]):
    """As Redrive, for several."""

    ids: list[str]
    now: float

    def steps(self) -> Steps[Redriven]:
        rows = yield sql(f"SELECT {WHOLE} FROM fissile_invocations WHERE id = ANY($1) ORDER BY id FOR UPDATE", self.ids)
        changes = [changed for row in rows if (changed := _redrive(records.from_row(row), self.now)).was_changed]
        if changes:
            yield sql_for_each(records.UPDATE, [records.to_update(each.call) for each in changes])
        payloads = [name for each in changes for name in each.unused_payloads]
        return Redriven([(each.call.key, each.call.size) for each in changes], payloads)


def _redrive(call: Invocation, now: float) -> Changed:
    if call.state != "failed" or not (call.request and (policy := call.terms.policy)):
        return Changed(call, False)
    payloads = [name for name in call.payloads if name != call.request.body.payload]
    call.state, call.due, call.response = "queued", now, None
    call.progress = Progress(deadline=now + policy.max_age, history=call.progress.history)
    return Changed(call, True, payloads)


def _lock(id_: str) -> Steps[Invocation | None]:
    rows = yield sql(f"SELECT {WHOLE} FROM fissile_invocations WHERE id = $1 FOR UPDATE", id_)
    return records.from_row(rows[0]) if rows else None

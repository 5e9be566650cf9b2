"""Writes the history of the calls that are not stored anyway: timers' runs, and synchronous calls that failed.

No call waits for it. Records are buffered, and under a flood or a long outage the ones beyond the bounds are dropped.
"""

import asyncio
import hashlib
import time
from collections import Counter
from contextlib import suppress
from typing import NoReturn

from fissile.model.schema.fields import Key
from fissile.protocol.invocations import Kind
from fissile.services.router.balancing.call import Call
from fissile.services.router.invocations.acceptor import shown_path
from fissile.services.router.invocations.attempts import attempt_of, responded
from fissile.services.router.invocations.database import Database
from fissile.state.base import StateUnavailable
from fissile.state.history import Record
from fissile.state.records import Invocation, Progress, Terms, new_id

FAILURES_PER_WINDOW, WINDOW_SECONDS = 200, 10  # of one function, in each router
BUFFERED_FAILURES, BUFFERED_RUNS = 2000, 5000
WRITTEN_AT_ONCE = 250
WRITE_SECONDS = 0.25


def run_id(function: Key, source: str, run: str) -> str:
    """The same for each attempt of one run of a timer. `run` is an `invoking.run_name`."""
    due = run.partition("-")[0]
    is_time = due.isascii() and due.isdigit() and len(due) <= 11
    return new_id(int(due) if is_time else 0, " ".join((*function, source, run)))


def failure_id(namespace: str, log_id: str) -> str:
    """Of a request's first call, if that is synchronous and fails. The calls that it makes can so name it before."""
    return hashlib.sha256(f"{namespace} {log_id}".encode()).hexdigest()[:32]


class History:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._buffer: list[Invocation] = []
        self._filled, self._writing = asyncio.Event(), asyncio.Lock()
        self._failures: Counter[Key] = Counter()
        self._window_ends = 0.0

    def add_failure(self, call: Call, invocation_id: str = "", parent: str = "") -> None:
        now, key = time.monotonic(), call.route_target.backend.key
        if now >= self._window_ends:
            self._failures, self._window_ends = Counter(), now + WINDOW_SECONDS
        if self._failures[key] < FAILURES_PER_WINDOW and len(self._buffer) < BUFFERED_FAILURES:
            self._failures[key] += 1
            self.add(_record(call, invocation_id or failure_id(key[0], call.id.decode()), "sync", "", parent))

    def follow_run(self, call: Call, source: str, invocation_id: str) -> None:
        call.is_recorded = True
        # Its attempts share a log ID, as an async call's do, so that any of their lines leads to the run.
        call.continue_request(call.id[:-16] + invocation_id[-16:].encode())
        call.at_end(lambda: self.add(_record(call, invocation_id, "timer", source)))

    def add(self, record: Invocation) -> None:
        if self._database.settings.enabled and len(self._buffer) < BUFFERED_RUNS:
            self._buffer.append(record)
            self._filled.set()

    async def flush(self) -> None:
        """Raises StateUnavailable."""
        async with self._writing:
            while batch := self._buffer[:WRITTEN_AT_ONCE]:
                await self._database.state.run(Record(batch))
                del self._buffer[: len(batch)]
            self._filled.clear()

    async def run(self) -> NoReturn:
        while True:
            await self._filled.wait()
            await asyncio.sleep(WRITE_SECONDS)
            with suppress(StateUnavailable):  # the dispatcher reports it
                await self.flush()


def _record(call: Call, invocation_id: str, kind: Kind, source: str, parent: str = "") -> Invocation:
    attempt, has_succeeded = attempt_of(call), 200 <= call.status < 300 and not call.failure
    namespace, function = call.route_target.backend.key
    error = "" if has_succeeded else call.failure.message if call.failure else responded(call.status)
    method, request_id = call.request.method.decode(), call.id.decode()
    attempt.request_id = request_id
    return Invocation(
        id=invocation_id,
        namespace=namespace,
        function=function,
        kind=kind,
        state="succeeded" if has_succeeded else "failed",
        due=attempt.started_at + attempt.seconds,
        source=source,
        terms=Terms(
            created=attempt.started_at,
            request_id=request_id,
            method=method,
            path=shown_path(call),
            parent=parent,
            qualifier=call.route_target.qualifier,
        ),
        progress=Progress(attempts=1, history=[attempt], error=error),
    )

"""State in SQLite. One thread writes, and commits all the operations that wait together. Another reads reports."""

import asyncio
import json
import os
import queue
import re
import sqlite3
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from fissile.state import schema
from fissile.state.base import Operation, Row, StateUnavailable, Steps, T

APPLICATION_ID = 0x46534C49  # "FSLI"
OPERATIONS_PER_COMMIT = 64
MAX_LOG_BYTES = 64 * 1024 * 1024  # of the write-ahead log
_STEPS = (32, 16, 8, 4, 2, 1)  # rows of one statement. They are few, so that all stay prepared

_Job = tuple[Operation[Any], asyncio.Future[Any]]
_Result = tuple[Any, Exception | None]


class _Connection(sqlite3.Connection):
    views: dict[str, str]  # by the statement that each runs. A rollback would drop new ones, and closes the connection


@lru_cache(256)
def translate(text: str) -> str:
    """SQLite has one writer, so it needs no row locks. It has no arrays, so a list is passed as JSON."""
    text = re.sub(r'FOR UPDATE( SKIP LOCKED)?|COLLATE "C"', "", text).replace("BYTEA", "BLOB")
    return re.sub(r"= ANY\((\$\d+)\)", r"IN (SELECT value FROM json_each(\1))", text).replace("$", "?")


def connect(path: Path, migrations: Sequence[schema.Migration] = schema.MIGRATIONS) -> _Connection:
    """Blocks. Raises OSError, sqlite3.Error or StateUnavailable."""
    if not path.exists():
        # It holds callers' credentials. SQLite gives its side files the same mode.
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    connection = sqlite3.connect(path, isolation_level=None, factory=_Connection)
    connection.views = {}
    try:
        is_empty = not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        if not is_empty and connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise StateUnavailable("it is another program's database")
        # On macOS, fsync alone stops at the drive's cache.
        for setting in (
            "journal_mode = WAL",
            f"journal_size_limit = {MAX_LOG_BYTES}",
            "synchronous = FULL",
            "fullfsync = ON",
            "secure_delete = ON",
            "temp_store = MEMORY",
        ):
            connection.execute(f"PRAGMA {setting}")
        connection.execute("BEGIN IMMEDIATE")
        if is_empty:
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        _follow(connection, schema.migrate("sqlite", migrations))
        connection.execute("COMMIT")
    except BaseException:
        connection.close()
        raise
    return connection


class SqliteState:
    """An async context manager. The file is opened on first use, and again after an error."""

    def __init__(self, path: Path, migrations: Sequence[schema.Migration] = schema.MIGRATIONS) -> None:
        self._path, self._migrations = path, migrations
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._connection: _Connection | None = None
        self._thread = threading.Thread(target=self._work, name="state", daemon=True)
        self._reader = ThreadPoolExecutor(1, "state-reports")

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._thread.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._reader.shutdown)
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join)

    async def run(self, operation: Operation[T]) -> T:
        if operation.is_report and self._may_read_apart():
            return await self._loop.run_in_executor(self._reader, self._report, operation)
        done: asyncio.Future[T] = self._loop.create_future()
        self._jobs.put((operation, done))
        return await done

    def _may_read_apart(self) -> bool:
        """The writer must have migrated the file. And it can only restart its log while nobody else reads."""
        try:
            return self._connection is not None and Path(f"{self._path}-wal").stat().st_size <= MAX_LOG_BYTES
        except OSError:
            return False

    def _report(self, operation: Operation[T]) -> T:
        uri = f"{self._path.absolute().as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(uri, uri=True, isolation_level=None, factory=_Connection)) as db:
                db.execute("PRAGMA temp_store = MEMORY")
                db.execute("BEGIN")
                return _follow(db, operation.steps())
        except sqlite3.Error as error:
            raise StateUnavailable(f"{self._path}: {error}") from error

    def _work(self) -> None:
        while job := self._jobs.get():
            jobs = [job]
            while len(jobs) < OPERATIONS_PER_COMMIT and not self._jobs.empty():
                if (job := self._jobs.get()) is None:
                    self._jobs.put(None)
                    break
                jobs.append(job)
            results = self._commit([operation for operation, _ in jobs])
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(_deliver, jobs, results)
        self._close()

    def _commit(self, operations: list[Operation[Any]]) -> list[_Result]:
        try:
            db = self._connection = self._connection or connect(self._path, self._migrations)
            db.execute("BEGIN IMMEDIATE" if any(operation.writes for operation in operations) else "BEGIN")
            results: list[_Result] = [(_follow(db, operation.steps()), None) for operation in operations]
            db.execute("COMMIT")
        except Exception as error:
            self._close()  # which rolls back
            if len(operations) > 1:  # a full disk must not fail the reads, nor one bad operation the others
                return [self._commit([operation])[0] for operation in operations]
            if isinstance(error, sqlite3.Error | OSError | StateUnavailable):
                return [(None, StateUnavailable(f"{self._path}: {error}"))]
            return [(None, error)]
        return results

    def _close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


def _follow(connection: _Connection, steps: Steps[T]) -> T:
    try:
        statement = next(steps)
        while True:
            text, values, is_many = statement
            if is_many:
                _run_for_each(connection, text, values)
                statement = steps.send(())
            else:
                bound = [json.dumps(value) if type(value) is list else value for value in values]
                statement = steps.send(connection.execute(translate(text), bound).fetchall())
    except StopIteration as end:
        result: T = end.value
        return result


def _run_for_each(connection: _Connection, text: str, rows: Sequence[Row]) -> None:
    """`executemany` would trade the GIL with the event loop for each row. A view's trigger takes many in one step."""
    if len(rows) < 2:
        connection.executemany(translate(text), rows)
        return
    columns = range(1, len(rows[0]) + 1)
    if (view := connection.views.get(text)) is None:
        view = connection.views[text] = f"each{len(connection.views)}"
        body = re.sub(r"\?(\d+)", r"NEW.c\1", translate(text))
        connection.execute(f"CREATE TEMP VIEW {view} AS SELECT {', '.join(f'0 AS c{n}' for n in columns)}")
        connection.execute(f"CREATE TEMP TRIGGER {view}_run INSTEAD OF INSERT ON {view} BEGIN {body}; END")
    while rows:
        count = next(size for size in _STEPS if size <= len(rows))
        places = ",".join([f"({','.join('?' for _ in columns)})"] * count)
        connection.execute(f"INSERT INTO {view} VALUES {places}", [value for row in rows[:count] for value in row])
        rows = rows[count:]


def _deliver(jobs: list[_Job], results: list[_Result]) -> None:
    for (_, done), (result, error) in zip(jobs, results, strict=True):
        if done.cancelled():
            continue
        if error:
            done.set_exception(error)
        else:
            done.set_result(result)

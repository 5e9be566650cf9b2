"""State in PostgreSQL, over a few connections that are opened as they are needed."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Self

import asyncpg

from fissile.base.errors import UserError
from fissile.base.text import read_text
from fissile.state import schema
from fissile.state.base import Operation, StateUnavailable, Steps, T

CONNECTIONS = 4
REPORTS_AT_ONCE = 2  # so that calls always have connections
CONNECT_SECONDS = 3
OPERATION_SECONDS = 8  # with the wait for a connection
_MIGRATION_LOCK = 0x46534C49
_SESSION = (
    # A queue is empty when its plans are made and long when they are used, so every plan must go by an index.
    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;"
    # A router that is lost in a transaction must not keep its locks, nor a migration make others wait behind it.
    "SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '5s';"
    "SET default_transaction_isolation = 'read committed';"
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)
# Where the statistics are stale, a group seems to have one row, and a plan would sort a million to give a page.
_BEGIN_REPORT = "BEGIN; SET LOCAL enable_sort = off"
ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


class PostgresState:
    """An async context manager. `url_file` is read for each connection, so a new password needs no restart."""

    def __init__(self, url_file: Path, migrations: Sequence[schema.Migration] = schema.MIGRATIONS) -> None:
        self._url_file, self._migrations = url_file, migrations
        self._turns, self._reports = asyncio.Semaphore(CONNECTIONS), asyncio.Semaphore(REPORTS_AT_ONCE)
        self._idle: list[asyncpg.Connection] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._close_idle()

    async def run(self, operation: Operation[T]) -> T:
        share = self._reports if operation.is_report else nullcontext()
        try:
            async with asyncio.timeout(OPERATION_SECONDS), share, self._turns:
                while True:
                    try:
                        return await self._try(operation)
                    except asyncpg.DeadlockDetectedError:
                        continue  # it was rolled back, and the other transaction has gone on
        except ERRORS as error:
            self._close_idle()  # after a failover they lead to the old server
            cause = f"no reply in {OPERATION_SECONDS} s" if isinstance(error, TimeoutError) else error
            raise StateUnavailable(f"PostgreSQL: {cause}") from error

    async def _try(self, operation: Operation[T]) -> T:
        while self._idle and self._idle[-1].is_closed():
            self._idle.pop()
        connection = self._idle.pop() if self._idle else await self.connect()
        try:
            if not operation.is_one_statement:
                await connection.execute(_BEGIN_REPORT if operation.is_report else "BEGIN")
            result = await _follow(connection, operation.steps())
            if not operation.is_one_statement:
                await connection.execute("COMMIT")
        except BaseException:
            connection.terminate()  # which rolls back
            raise
        self._idle.append(connection)
        return result

    async def connect(self) -> asyncpg.Connection:
        """To a database that has been migrated. The caller closes it."""
        try:
            connection = await asyncpg.connect(self._url(), timeout=CONNECT_SECONDS)
        except ValueError:  # its text may quote the password
            raise StateUnavailable(
                f"{self._url_file} must hold a URL such as postgresql://USER:PASSWORD@HOST/NAME"
            ) from None
        try:
            await connection.execute(_SESSION)
            # Each time, as the server may have been replaced or restored.
            await connection.execute(f"BEGIN; SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            await _follow(connection, schema.migrate("postgres", self._migrations))
            await connection.execute("COMMIT")
        except BaseException:
            connection.terminate()
            raise
        return connection

    def _url(self) -> str:
        try:
            url = read_text(self._url_file).strip()
        except (OSError, UserError) as error:
            raise StateUnavailable(f"the URL of PostgreSQL cannot be read: {error}") from None
        if not url:  # which asyncpg would take for a server on this machine
            raise ValueError(url)
        return url

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()


async def _follow(connection: asyncpg.Connection, steps: Steps[T]) -> T:
    try:
        statement = next(steps)
        while True:
            text, values, is_many = statement
            rows = await (connection.executemany(text, values) if is_many else connection.fetch(text, *values))
            statement = steps.send(rows or ())
    except StopIteration as end:
        result: T = end.value
        return result

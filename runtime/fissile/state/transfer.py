"""Copies all data between PostgreSQL and a SQLite file, which is the form that a backup has. These calls block."""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from pathlib import Path

import asyncpg

from fissile.state import sqlite
from fissile.state.base import StateUnavailable
from fissile.state.postgres import ERRORS, PostgresState

_TABLES = ("fissile_invocations", "fissile_keyspaces", "fissile_keys", "fissile_minutes")


def save(url_file: Path, file: Path) -> None:
    """As of one moment. Raises StateUnavailable."""
    asyncio.run(_transfer(url_file, file, _TABLES, _save))  # SQLite's triggers make the counts


def load(file: Path, url_file: Path) -> None:
    """All or nothing, into a database that has no data. Raises StateUnavailable."""
    asyncio.run(_transfer(url_file, file, (*_TABLES, "fissile_counts"), _load))


async def _transfer(
    url_file: Path,
    file: Path,
    tables: Sequence[str],
    copy: Callable[[asyncpg.Connection, sqlite3.Connection, str, list[str]], Awaitable[None]],
) -> None:
    try:
        server = await PostgresState(url_file).connect()
        try:
            await server.execute("SET idle_in_transaction_session_timeout = 0; BEGIN ISOLATION LEVEL REPEATABLE READ")
            with closing(sqlite.connect(file)) as local:
                local.execute("BEGIN")
                for table in tables:
                    await copy(server, local, table, [row[1] for row in local.execute(f"PRAGMA table_info({table})")])
                local.execute("COMMIT")
            await server.execute("COMMIT")
        finally:
            server.terminate()
    except ERRORS as error:
        raise StateUnavailable(f"PostgreSQL: {error}") from error


async def _save(server: asyncpg.Connection, local: sqlite3.Connection, table: str, columns: list[str]) -> None:
    async for row in server.cursor(f"SELECT {', '.join(columns)} FROM {table}", prefetch=500):
        local.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", tuple(row))


async def _load(server: asyncpg.Connection, local: sqlite3.Connection, table: str, columns: list[str]) -> None:
    if table not in _TABLES:  # rows that count nothing may be left
        await server.execute(f"DELETE FROM {table}")
    elif await server.fetch(f"SELECT 1 FROM {table} LIMIT 1"):
        raise StateUnavailable("PostgreSQL has data already, so name an empty database")
    # A count's row gets a new version for each row that is counted, so the triggers would take quadratic time here.
    await server.execute(f"ALTER TABLE {table} DISABLE TRIGGER USER")
    await server.copy_records_to_table(table, records=local.execute(f"SELECT * FROM {table}"), columns=columns)
    await server.execute(f"ALTER TABLE {table} ENABLE TRIGGER USER")

"""The tables, as a list of migrations.

Pods of the release before go on running while a migration is applied, and after a rollback. So a migration only adds:
tables, indexes, and columns that have a default. Every statement elsewhere names its columns. A migration that cannot
keep to that raises `oldest_reader`, and older releases then refuse the database.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from fissile.state.base import StateUnavailable, Steps, sql

Engine = Literal["sqlite", "postgres"]


class Migration(NamedTuple):
    both: Sequence[str]
    sqlite: Sequence[str] = ()
    postgres: Sequence[str] = ()
    oldest_reader: int = 1


_COUNTS_KEY = "namespace, function, kind, state, shard"
# For each table that is counted: the values of `function`, `kind`, `state` and `bytes` for one of its rows.
_COUNTED = {
    "fissile_invocations": "{row}.function, {row}.kind, {row}.state, {sign}{row}.bytes",
    "fissile_keys": "{row}.keyspace, 'keys', '', {sign}{row}.bytes",
}
_COUNTED_COLUMNS = {"fissile_invocations": "state, bytes", "fissile_keys": "bytes"}


def _count(table: str, row: str, shard: str) -> str:
    sign = "-" if row == "OLD" else ""
    return f"""INSERT INTO fissile_counts (namespace, function, kind, state, bytes, total, shard)
        VALUES ({row}.namespace, {_COUNTED[table].format(row=row, sign=sign)}, {sign}1, {shard})
        ON CONFLICT ({_COUNTS_KEY}) DO UPDATE
        SET total = fissile_counts.total + excluded.total, bytes = fissile_counts.bytes + excluded.bytes;"""


def _sqlite_triggers(table: str) -> list[str]:
    old, new = _count(table, "OLD", "0"), _count(table, "NEW", "0")
    return [
        f"CREATE TRIGGER {table}_insert AFTER INSERT ON {table} BEGIN {new} END",
        f"CREATE TRIGGER {table}_update AFTER UPDATE OF {_COUNTED_COLUMNS[table]} ON {table} BEGIN {old} {new} END",
        f"CREATE TRIGGER {table}_delete AFTER DELETE ON {table} BEGIN {old} END",
    ]


def _postgres_triggers(table: str) -> list[str]:
    """Each connection counts in rows of its own, so no transaction waits for another's count."""
    old, new = _count(table, "OLD", "pg_backend_pid()"), _count(table, "NEW", "pg_backend_pid()")
    return [
        f"""CREATE FUNCTION {table}_count() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF TG_OP <> 'INSERT' THEN {old} END IF;
            IF TG_OP <> 'DELETE' THEN {new} END IF;
            RETURN NULL;
        END $$""",
        f"""CREATE TRIGGER {table}_count AFTER INSERT OR DELETE OR UPDATE OF {_COUNTED_COLUMNS[table]} ON {table}
            FOR EACH ROW EXECUTE FUNCTION {table}_count()""",
    ]


_TEXT = 'TEXT COLLATE "C" NOT NULL'  # sorted by its bytes, as in SQLite
# The columns that lists are filtered by, and the rows that each one's index has. A query must repeat that condition.
INDEXED_WHERE = {"parent": "parent <> ''", "log_mark": "log_mark <> 0", "source": "substr(source, 1, 6) = 'timer/'"}
_BUCKET_COLUMNS = ", ".join(f"bucket{index} BIGINT NOT NULL" for index in range(16))

MIGRATIONS: Sequence[Migration] = (
    Migration(
        both=(
            f"""CREATE TABLE fissile_invocations (
                id {_TEXT} PRIMARY KEY, namespace {_TEXT}, function {_TEXT}, kind {_TEXT}, state {_TEXT},
                due DOUBLE PRECISION NOT NULL, started DOUBLE PRECISION NOT NULL, lease {_TEXT}, source {_TEXT},
                dedup TEXT COLLATE "C", bytes BIGINT NOT NULL,
                terms BYTEA NOT NULL, progress BYTEA NOT NULL, request BYTEA, credentials BYTEA, response BYTEA
            )""",
            "CREATE INDEX fissile_invocations_due ON fissile_invocations (namespace, function, kind, state, due)",
            """CREATE UNIQUE INDEX fissile_invocations_dedup ON fissile_invocations (namespace, function, dedup)
                WHERE dedup IS NOT NULL""",
            f"""CREATE TABLE fissile_keyspaces (
                namespace {_TEXT}, keyspace {_TEXT}, last_deleted BIGINT NOT NULL, retained BIGINT NOT NULL,
                orphaned DOUBLE PRECISION, PRIMARY KEY (namespace, keyspace)
            )""",
            f"""CREATE TABLE fissile_keys (
                namespace {_TEXT}, keyspace {_TEXT}, name {_TEXT}, version BIGINT NOT NULL, expires DOUBLE PRECISION,
                bytes BIGINT NOT NULL, value BYTEA NOT NULL, PRIMARY KEY (namespace, keyspace, name)
            )""",
            """CREATE INDEX fissile_keys_expires ON fissile_keys (namespace, keyspace, expires)
                WHERE expires IS NOT NULL""",
            f"""CREATE TABLE fissile_counts (
                namespace {_TEXT}, function {_TEXT}, kind {_TEXT}, state {_TEXT}, shard BIGINT NOT NULL,
                total BIGINT NOT NULL, bytes BIGINT NOT NULL, PRIMARY KEY ({_COUNTS_KEY})
            )""",
            f"""CREATE TABLE fissile_minutes (
                namespace {_TEXT}, function {_TEXT}, minute BIGINT NOT NULL, router {_TEXT}, errors BIGINT NOT NULL,
                seconds DOUBLE PRECISION NOT NULL, {_BUCKET_COLUMNS}, PRIMARY KEY (namespace, function, minute, router)
            )""",
            "CREATE INDEX fissile_minutes_minute ON fissile_minutes (minute, namespace)",
        ),
        sqlite=[trigger for table in _COUNTED for trigger in _sqlite_triggers(table)],
        postgres=[
            *(trigger for table in _COUNTED for trigger in _postgres_triggers(table)),
            # By default a large queue would be vacuumed only once a fifth of it was dead.
            "ALTER TABLE fissile_invocations SET (autovacuum_vacuum_scale_factor = 0.02)",
        ],
    ),
    Migration(
        both=(
            """CREATE TABLE fissile_rates (
                slot BIGINT PRIMARY KEY, bucket BIGINT NOT NULL,
                full_at DOUBLE PRECISION NOT NULL, spent DOUBLE PRECISION NOT NULL
            )""",
            f"ALTER TABLE fissile_invocations ADD COLUMN qualifier {_TEXT} DEFAULT ''",
            """CREATE INDEX fissile_invocations_qualifier ON fissile_invocations (namespace, function, qualifier)
                WHERE qualifier <> ''""",
        )
    ),
    Migration(
        both=(
            f"ALTER TABLE fissile_invocations ADD COLUMN parent {_TEXT} DEFAULT ''",
            "ALTER TABLE fissile_invocations ADD COLUMN log_mark BIGINT NOT NULL DEFAULT 0",
            *(
                f"""CREATE INDEX fissile_invocations_{column} ON fissile_invocations
                (namespace, function, kind, state, {column}, due) WHERE {INDEXED_WHERE[column]}"""
                for column in ("parent", "log_mark", "source")
            ),
        )
    ),
)


def migrate(engine: Engine, migrations: Sequence[Migration] = MIGRATIONS) -> Steps[None]:
    """One transaction. The caller holds a lock that keeps other processes from doing the same."""
    yield sql("CREATE TABLE IF NOT EXISTS fissile_schema (version BIGINT PRIMARY KEY, oldest_reader BIGINT NOT NULL)")
    ((version, oldest_reader),) = yield sql("SELECT max(version), max(oldest_reader) FROM fissile_schema")
    if (oldest_reader or 0) > len(migrations):
        raise StateUnavailable(f"it has format {version}, and this Fissile reads {len(migrations)}; upgrade Fissile")
    for number, migration in list(enumerate(migrations, 1))[version or 0 :]:
        for text in (*migration.both, *getattr(migration, engine)):
            yield sql(text)
        yield sql(
            "INSERT INTO fissile_schema (version, oldest_reader) VALUES ($1, $2)", number, migration.oldest_reader
        )

"""Backs up and restores a node's databases, archives and keys as one tar file. Everything here blocks."""

import hashlib
import os
import re
import shutil
import sqlite3
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from fissile.base.errors import UserError, extra_hint, os_errors, with_full_stop
from fissile.model.archives import ArchiveId
from fissile.model.kinds import LEASE
from fissile.model.schema.rules import quoted
from fissile.node.state import lock_home
from fissile.settings.home import INVOCATIONS_FILE, Home
from fissile.settings.invocations import InvocationSettings
from fissile.state import sqlite
from fissile.state.base import StateUnavailable
from fissile.store import database

DATABASE, ARCHIVES, KEYS = "resources.db", "archives", ("token", "secret")
MAX_MEMBERS = 1_000_000
_MEMBER = re.compile(
    rf"{'|'.join(map(re.escape, (DATABASE, INVOCATIONS_FILE, *KEYS)))}|{ARCHIVES}(/[\w-][\w.-]{{0,199}}){{1,2}}",
    re.ASCII,
)


class Contents(NamedTuple):
    objects: int
    archives: int


def backup(home: Home, file: Path) -> Contents:
    """The node may be running. The file appears whole or not at all, and only its owner can read it.

    The databases are copied first, each as of one moment. The archives that they name cannot change, and one that
    falls out of use is pruned only long afterwards. A payload goes at once, but only as its call ends.
    """
    if not home.database.is_file():
        raise UserError(f"{home.root} holds no database.", "Run this on the api node, with its FISSILE_HOME.")
    if file.resolve().is_relative_to(home.root.resolve()) or file.is_dir():
        raise UserError(f"Cannot write the backup to {file}.", f"Name a file outside {home.root}.")
    try:
        with tempfile.TemporaryDirectory(prefix=".fissile-backup-", dir=file.parent) as folder:
            copy, draft = Path(folder, DATABASE), Path(folder, "draft")
            with _snapshot(source := home.database, copy) as snapshot:
                objects, archives = _count_objects(snapshot), 0
            if url_file := _postgres():
                from fissile.state import transfer

                transfer.save(url_file, Path(folder, INVOCATIONS_FILE))
            elif (source := home.invocations).is_file():
                with _snapshot(source, Path(folder, INVOCATIONS_FILE)):
                    pass
            kept = _files_to_keep(home)
            with open(draft, "wb", opener=_private_opener) as output:
                with tarfile.open(fileobj=output, mode="w") as tar:
                    for name in kept:
                        archives += _add(tar, home.root / name, name)
                    _add(tar, Path(folder, INVOCATIONS_FILE), INVOCATIONS_FILE)
                    # Last, so that a file that was cut short lacks it.
                    _add(tar, copy, DATABASE)
                output.flush()
                os.fsync(output.fileno())
            draft.replace(file)
    except sqlite3.Error as error:
        raise UserError(f"Cannot copy {source}: {error}.", f"Check it, and the free space beside {file}.") from None
    except StateUnavailable as error:
        raise UserError(f"Cannot copy the invocations: {with_full_stop(str(error))}", "Check the database.") from None
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error.strerror}.", "Choose a folder of yours with room.") from None
    return Contents(objects, archives)


def restore(home: Home, file: Path, *, replace: bool) -> tuple[Contents, Path | None]:
    """Nothing changes unless the whole file is good. What is replaced is moved to the folder that is returned."""
    with lock_home(home):
        if home.database.exists() and not replace:
            raise UserError(f"{home.root} already has a database.", "Add --force to move it aside, or use a new home.")
        errors = os_errors(f"Cannot restore {file} into {home.root}", "Check both.")
        with errors, tempfile.TemporaryDirectory(prefix=".restoring-", dir=home.root) as folder:
            archives = _unpack(file, Path(folder))
            objects = _prepare_database(Path(folder, DATABASE), file)
            _prepare_invocations(Path(folder, INVOCATIONS_FILE), file)
            aside = _move_aside(home)
            # The database comes last: until it is there, the restore can simply be run again.
            for path in sorted(Path(folder).iterdir(), key=lambda path: path.name == DATABASE):
                path.rename(home.root / path.name)
    return Contents(objects, archives), aside


@contextmanager
def _snapshot(source: Path, copy: Path) -> Iterator[sqlite3.Connection]:
    reading = f"{source.resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(reading, uri=True)) as live, closing(sqlite3.connect(copy)) as target:
        live.backup(target)
        target.execute("PRAGMA journal_mode = DELETE")
        _check(target)
        yield target


def _check(connection: sqlite3.Connection) -> None:
    if (verdict := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(verdict)


def _postgres() -> Path | None:
    """The file with its URL, if the node's settings name one."""
    url_file = InvocationSettings.load().postgres_url_file
    if url_file and not find_spec("asyncpg"):
        raise UserError("PostgreSQL needs asyncpg.", f"{extra_hint('postgres')}.")
    return Path(url_file) if url_file else None


def _prepare_invocations(path: Path, file: Path) -> None:
    if not path.exists():  # the node had never stored any
        return
    try:
        with closing(sqlite.connect(path)) as connection:
            _check(connection)
    except (sqlite3.Error, StateUnavailable) as error:
        raise _not_a_backup(file, f"its {INVOCATIONS_FILE} cannot be used ({error})") from None
    if url_file := _postgres():
        from fissile.state import transfer

        try:
            transfer.load(path, url_file)
        except StateUnavailable as error:
            raise UserError(
                f"{file} cannot be restored: {with_full_stop(str(error))}", "Nothing was changed."
            ) from None
        path.unlink()


def _count_objects(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT count(*) FROM objects WHERE kind != ?", (LEASE.name,)).fetchone()[0])


def _files_to_keep(home: Home) -> list[str]:
    """All but the database. More than a restore would take are refused now, while the node still has them."""
    stored = [*sorted(home.root.glob(f"{ARCHIVES}/*")), *sorted(home.root.glob(f"{ARCHIVES}/*/*"))]
    names = [*KEYS, *(path.relative_to(home.root).as_posix() for path in stored)]
    kept = [name for name in names if _MEMBER.fullmatch(name) and (home.root / name).is_file()]
    if len(kept) + 1 > MAX_MEMBERS:
        raise UserError(f"A backup of {home.root} would hold over {MAX_MEMBERS} files.", "Delete unused archives.")
    return kept


def _add(tar: tarfile.TarFile, path: Path, name: str) -> bool:
    """Whether it was an archive. One may be pruned meanwhile."""
    with suppress(FileNotFoundError), path.open("rb") as content:
        member, facts = tarfile.TarInfo(name), os.fstat(content.fileno())
        member.size, member.mtime, member.mode = facts.st_size, int(facts.st_mtime), 0o600
        tar.addfile(member, content)
        return _archive_in(name) is not None
    return False


def _archive_in(name: str) -> ArchiveId | None:
    return ArchiveId.parse(name.removeprefix(f"{ARCHIVES}/"))


def _unpack(file: Path, folder: Path) -> int:
    """It may have been compressed since."""
    archives, room = 0, shutil.disk_usage(folder).free
    try:
        with tarfile.open(file, "r|*") as tar:
            for index, member in enumerate(tar):
                if index >= MAX_MEMBERS:
                    raise _not_a_backup(file, f"it holds over {MAX_MEMBERS} files")
                content = tar.extractfile(member) if member.isfile() else None
                if content is None or not _MEMBER.fullmatch(member.name):
                    raise _not_a_backup(file, f"it holds {quoted(member.name)}")
                if (room := room - member.size) < 0:
                    raise UserError(f"{file} holds more than the disk of {folder.parent} has room for.", "Free some.")
                (target := folder / member.name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with open(target, "w+b", opener=_private_opener) as output:
                    shutil.copyfileobj(content, output)
                    output.seek(0)
                    if archive := _archive_in(member.name):
                        archives += 1
                        if hashlib.file_digest(output, "sha256").hexdigest() != archive.sha256:
                            raise _not_a_backup(file, f"{member.name} is damaged")
                    os.fsync(output.fileno())
    except (tarfile.TarError, EOFError) as error:
        raise _not_a_backup(file, str(error)) from None
    return archives


def _prepare_database(path: Path, file: Path) -> int:
    """Load balancers that ran on have seen later resource versions. None may come again, so the clock leaps ahead."""
    if not path.exists() or not path.stat().st_size:
        raise _not_a_backup(file, "it has no database")
    try:
        with closing(database.connect(path, shown_as="in it")) as connection:
            _check(connection)
            objects = _count_objects(connection)
            connection.execute("DELETE FROM objects WHERE kind = ?", (LEASE.name,))
            connection.execute("UPDATE clock SET version = max(version + 1, ?)", (time.time_ns() // 1000,))
    except sqlite3.Error as error:
        raise _not_a_backup(file, f"its database is damaged ({error})") from None
    except UserError as error:
        raise _not_a_backup(file, error.message) from None
    return objects


def _move_aside(home: Home) -> Path | None:
    databases = (name + end for name in (DATABASE, INVOCATIONS_FILE) for end in ("", "-wal", "-shm", "-journal"))
    names = (*databases, ARCHIVES, *KEYS)
    if not (present := [path for name in names if (path := home.root / name).exists()]):
        return None
    aside = Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-"), dir=home.root))
    for path in present:
        path.rename(aside / path.name)
    return aside


def _not_a_backup(file: Path, why: str) -> UserError:
    return UserError(
        f"{file} cannot be restored: {with_full_stop(why)} Nothing was changed.",
        "Give a whole file from `fissile backup`.",
    )


def _private_opener(name: str, flags: int) -> int:
    """An `opener` for a file that only its owner can read."""
    return os.open(name, flags, 0o600)

import asyncio
import gzip
import hashlib
import io
import tarfile

import pytest

from fissile.base.errors import UserError
from fissile.model.kinds import CONFIG_MAP
from fissile.node import backup
from fissile.node.state import lock_home
from fissile.settings.home import Home
from fissile.store.sqlite import SqliteStore
from tests.limits.table import amount

CODE = b"some code" * 100
ARCHIVE = f"archives/default/{hashlib.sha256(CODE).hexdigest()}"


async def write(store, name):
    return await store.create(CONFIG_MAP, CONFIG_MAP.manifest("default", name))


@pytest.fixture
async def saved(tmp_path):
    home = Home(tmp_path / "home")
    async with SqliteStore(home.database) as store:
        await write(store, "kept")
    for name, content in {ARCHIVE: CODE, f"{ARCHIVE}.by-node": b"", "archives/.staging/a": b"", "token": b"t"}.items():
        (home.root / name).parent.mkdir(parents=True, exist_ok=True)
        (home.root / name).write_bytes(content)
    file = tmp_path / "saved.tar"
    assert backup.backup(home, file) == (1, 1)
    return home, file


async def test_a_backup_under_writes_is_of_one_moment_and_no_later_version_comes_again(saved, tmp_path):
    home, file = saved
    async with SqliteStore(home.database) as store:
        saving, count = asyncio.create_task(asyncio.to_thread(backup.backup, home, file)), 0
        while not saving.done():
            await write(store, f"n{(count := count + 1)}")
        last = await write(store, "too-late")
    assert file.stat().st_mode & 0o777 == 0o600

    (packed := tmp_path / "saved.tar.gz").write_bytes(gzip.compress(file.read_bytes()))
    other = Home(tmp_path / "other")
    assert backup.restore(other, packed, replace=False) == (await saving, None)
    assert ((other.root / ARCHIVE).read_bytes(), other.token.read_text()) == (CODE, "t")
    async with SqliteStore(other.database) as store:
        names = {raw["metadata"]["name"] for raw in (await store.list(CONFIG_MAP)).items}
        assert names == {"kept", *(f"n{n}" for n in range(1, len(names)))}
        assert int((await write(store, "new"))["metadata"]["resourceVersion"]) > int(
            last["metadata"]["resourceVersion"]
        )


async def test_a_restore_loses_nothing_and_leaves_a_running_node_alone(saved, monkeypatch):
    home, file = saved
    monkeypatch.setattr("fissile.node.state.LOCK_TIMEOUT_SECONDS", 0)
    with lock_home(home), pytest.raises(UserError, match="Another node is running"):
        backup.restore(home, file, replace=True)
    with pytest.raises(UserError, match="--force"):
        backup.restore(home, file, replace=False)
    home.token.write_text("newer")
    _, aside = backup.restore(home, file, replace=True)
    assert (home.token.read_text(), (aside / "token").read_text()) == ("t", "newer")


def holding(name, content=b"", type_=tarfile.REGTYPE):
    output, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size, member.type = len(content), type_
    with tarfile.open(fileobj=output, mode="w") as tar:
        tar.addfile(member, io.BytesIO(content))
    return lambda _: output.getvalue()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda _: b"",
        lambda _: b"not a tar file" * 100,
        lambda whole: whole[:1024],
        lambda whole: whole[: len(whole) // 2],
        lambda whole: gzip.compress(whole)[:-200],
        lambda whole: whole.replace(b"some code", b"same code"),
        lambda whole: whole.replace(b"SQLite format", b"SQLite formaT"),
        holding("resources.db"),
        holding("archives/../../outside"),
        holding("token", type_=tarfile.SYMTYPE),
    ],
)
async def test_a_spoilt_file_changes_nothing(saved, spoil):
    home, file = saved
    file.write_bytes(spoil(file.read_bytes()))
    home.lock.touch()
    before = sorted(file.parent.rglob("*"))
    with pytest.raises(UserError, match=r"cannot be restored: .*Nothing was changed"):
        backup.restore(home, file, replace=True)
    assert sorted(file.parent.rglob("*")) == before


async def test_places_that_will_not_do(saved, tmp_path):
    home, _ = saved
    with pytest.raises(UserError, match="holds no database"):
        backup.backup(Home(tmp_path / "empty"), tmp_path / "new.tar")
    with pytest.raises(UserError, match="Name a file outside"):
        backup.backup(home, home.database)
    with pytest.raises(UserError, match="Cannot write"):
        backup.backup(home, tmp_path / "no" / "new.tar")
    with pytest.raises(UserError, match="No such file"):
        backup.restore(home, tmp_path / "none.tar", replace=True)


async def test_no_backup_is_written_that_has_too_many_files_to_restore(saved, tmp_path, monkeypatch):
    home, file = saved
    assert amount("Files in a backup") == backup.MAX_MEMBERS
    monkeypatch.setattr(backup, "MAX_MEMBERS", 4)  # the archive, its mark, the token and the database
    backup.backup(home, file)
    backup.restore(Home(tmp_path / "other"), file, replace=False)

    monkeypatch.setattr(backup, "MAX_MEMBERS", 3)
    before = file.read_bytes()
    with pytest.raises(UserError, match="would hold over 3 files"):
        backup.backup(home, file)
    assert file.read_bytes() == before
    with pytest.raises(UserError, match=r"it holds over 3 files\. Nothing was changed"):
        backup.restore(home, file, replace=True)

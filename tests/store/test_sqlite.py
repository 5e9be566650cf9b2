import asyncio
import hashlib
import sqlite3
import sys
import threading
from contextlib import closing, suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fissile.base.errors import UserError
from fissile.kube.errors import Expired, Invalid, NotFound, Unavailable
from fissile.model.kinds import CONFIG_MAP, POD, SECRET, TIME_TRIGGER
from fissile.store import history
from fissile.store.database import SCHEMA_VERSION
from fissile.store.sqlite import SqliteStore
from tests.support.stores import config_map, is_gone, take, timer, version

WRITER = """
import asyncio, itertools, sys
from fissile.model.kinds import CONFIG_MAP
from fissile.store.sqlite import SqliteStore

async def main():
    async with SqliteStore(sys.argv[1]) as store:
        for n in itertools.count():
            raw = CONFIG_MAP.manifest("team", f"{sys.argv[2]}-{n}", data={"k": "x" * 9000})
            raw = await store.create(CONFIG_MAP, raw)
            print(raw["metadata"]["name"], raw["metadata"]["resourceVersion"], flush=True)

asyncio.run(main())
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a folder?#" / "store.db"


async def test_every_acknowledged_write_survives_kill_9(path):
    acknowledged = {}
    for run in ("first", "second"):
        writer = await asyncio.create_subprocess_exec(
            sys.executable, "-c", WRITER, path, run, stdout=asyncio.subprocess.PIPE
        )
        try:
            lines = [await writer.stdout.readline() for _ in range(30)]
        finally:
            writer.kill()
        lines += (await writer.communicate())[0].splitlines(keepends=True)
        acknowledged |= dict(line.decode().split() for line in lines if line.endswith(b"\n"))
    async with SqliteStore(path) as store:
        kept = {raw["metadata"]["name"]: version(raw) for raw in (await store.list(CONFIG_MAP)).items}
        later = await store.create(CONFIG_MAP, config_map("team"))
    assert len(acknowledged) >= 60
    assert acknowledged.items() <= kept.items()
    assert len(set(kept.values())) == len(kept)
    assert int(version(later)) > max(map(int, kept.values()))


async def test_ownership_survives_a_restart_and_watches_do_not(path):
    async with SqliteStore(path) as store:
        owner = await store.create(TIME_TRIGGER, timer("team"))
        reference = TIME_TRIGGER.owner_reference(TIME_TRIGGER.parse(owner).metadata)
        owned = await store.create(CONFIG_MAP, config_map("team", ownerReferences=[reference]))
    async with SqliteStore(path) as store:
        for since in (version(owner), "999"):
            with pytest.raises(Expired):
                await take(store.watch(CONFIG_MAP, None, since), 1)
        await store.delete(TIME_TRIGGER, "team", "tick")
        assert (await take(store.watch(CONFIG_MAP, None, version(owned)), 1))[0].type == "DELETED"


async def test_the_files_are_private_and_in_wal_mode(path):
    async with SqliteStore(path) as store:
        await store.create(SECRET, SECRET.manifest("team", "login", stringData={"password": "x"}))
        modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    assert modes == dict.fromkeys(("store.db", "store.db-wal", "store.db-shm"), 0o600)


def _sql(*statements):
    def change(path):
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            for statement in statements:
                db.execute(statement)

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_sql(f"PRAGMA user_version = {SCHEMA_VERSION + 1}"), "Upgrade Fissile"),
        (_sql("PRAGMA application_id = 0", "PRAGMA journal_mode = DELETE"), "another program's database"),
        (lambda path: path.write_bytes(b"not a database" * 100), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
    ],
)
async def test_a_file_that_is_not_ours_to_write_is_refused_untouched(path, change, message):
    async with SqliteStore(path) as store:
        await store.create(CONFIG_MAP, config_map("team"))
    change(path)
    before = hashlib.sha256(path.read_bytes()).digest()
    with pytest.raises(UserError, match=message):
        async with SqliteStore(path):
            pass
    assert hashlib.sha256(path.read_bytes()).digest() == before


async def test_a_full_disk_refuses_the_write_and_loses_nothing(path):
    async with SqliteStore(path) as store:
        kept = await store.create(CONFIG_MAP, config_map("team"))
        await store._run(CONFIG_MAP, lambda _: store._connection.execute("PRAGMA max_page_count = 20").fetchall())
        with pytest.raises(Unavailable, match="full"):
            await store.create(CONFIG_MAP, config_map("team", "large", {"k": "x" * 500_000}))
        small = await store.create(CONFIG_MAP, config_map("team", "small"))
        assert (await store.list(CONFIG_MAP)).items == [kept, small]
        assert (await take(store.watch(CONFIG_MAP, None, version(kept)), 1))[0].object == small


async def test_the_loop_runs_during_a_write_and_a_cancelled_writer_loses_no_event(path):
    async with SqliteStore(path) as store:
        since = (await store.list(CONFIG_MAP)).resource_version
        begun, go_on = threading.Event(), threading.Event()

        def slow_disk(_new, _old):
            begun.set()
            assert go_on.wait(60)

        writing = asyncio.create_task(store.create(CONFIG_MAP, config_map("team"), admit=slow_disk))
        await asyncio.to_thread(begun.wait, 60)
        writing.cancel()
        go_on.set()
        (event,) = await take(store.watch(CONFIG_MAP, None, since), 1)
        assert event.object == await store.get(CONFIG_MAP, "team", "settings")


async def test_bookmarks_keep_a_quiet_watch_able_to_resume(path):
    async with SqliteStore(path, history=8) as store:
        first = since = (await store.list(SECRET)).resource_version
        for batch in range(4):
            for n in range(3):
                await store.create(CONFIG_MAP, config_map("team", f"c{batch}-{n}"))
            event = await asyncio.wait_for(anext(store.watch(SECRET, None, since)), 60)
            assert event.type == "BOOKMARK"
            since = version(event.object)
        with pytest.raises(Expired):
            await anext(store.watch(SECRET, None, first))


async def test_history_is_bounded_in_bytes_too(path, monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 25_000)
    async with SqliteStore(path) as store:
        made = [await store.create(CONFIG_MAP, config_map("team", name, {"k": "x" * 10_000})) for name in "abcd"]
        assert len(await take(store.watch(CONFIG_MAP, None, version(made[1])), 2)) == 2
        with pytest.raises(Expired):
            await take(store.watch(CONFIG_MAP, None, version(made[0])), 1)


async def test_what_it_cannot_hold_is_refused_in_words(path):
    deep = {}
    for _ in range(5000):
        deep = {"in": deep}
    async with SqliteStore(path) as store:
        with pytest.raises(NotFound, match="need a Kubernetes cluster"):
            await store.list(POD)
        for extra, message in ((deep, "nested"), ("\udcff", "not valid JSON"), (object(), "not valid JSON")):
            with pytest.raises(Invalid, match=message):
                await store.create(TIME_TRIGGER, timer("team") | {"extra": extra})
        assert await is_gone(store, TIME_TRIGGER, "team", "tick")
        waiting = asyncio.create_task(take(store.watch(SECRET, None, "1"), 1))
        await asyncio.sleep(0)
    for call in (waiting, store.list(SECRET)):
        with pytest.raises(Unavailable, match="closed"):
            await call


_STEP = st.tuples(
    st.sampled_from(["create", "create", "label", "adopt", "hold", "release", "delete"]), *[st.sampled_from("abcd")] * 2
)


async def _take_step(store, verb, name, other):
    if verb == "create" and await is_gone(store, CONFIG_MAP, "team", name):
        await store.create(CONFIG_MAP, config_map("team", name, labels={"tier": other}))
    elif verb == "delete":
        await store.delete(CONFIG_MAP, "team", name)
    elif verb == "adopt":
        owner = CONFIG_MAP.parse(await store.get(CONFIG_MAP, "team", other)).metadata
        await store.patch(
            CONFIG_MAP, "team", name, {"metadata": {"ownerReferences": [CONFIG_MAP.owner_reference(owner)]}}
        )
    else:
        changes = {"hold": {"finalizers": ["example.com/hold"]}, "release": {"finalizers": None}}
        await store.patch(CONFIG_MAP, "team", name, {"metadata": changes.get(verb, {"labels": {"tier": other}})})


@settings(max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(_STEP, min_size=15, max_size=30), st.sampled_from([None, {"tier": "a"}]))
def test_replaying_a_watch_gives_the_list_and_no_orphan_is_left(tmp_path_factory, steps, labels):
    async def check():
        async with SqliteStore(tmp_path_factory.mktemp("store") / "store.db") as store:
            for step in steps:
                with suppress(NotFound, Invalid):
                    await _take_step(store, *step)
            await store.create(CONFIG_MAP, config_map("team", "last", labels={"tier": "a"}))
            seen = {}
            async for event in store.watch(CONFIG_MAP, None, "1", labels):
                name = event.object["metadata"]["name"]
                assert (seen.pop(name, None) is None) == (event.type == "ADDED")
                seen |= {} if event.type == "DELETED" else {name: event.object}
                if name == "last":
                    break
            assert [seen[name] for name in sorted(seen)] == (await store.list(CONFIG_MAP, None, labels)).items
            live = [CONFIG_MAP.parse(raw).metadata for raw in (await store.list(CONFIG_MAP)).items]
            owners = {owner.uid for each in live if not each.deletion_timestamp for owner in each.owner_references}
            assert owners <= {each.uid for each in live}

    asyncio.run(check())

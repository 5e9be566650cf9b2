"""What State promises, on SQLite, on PostgreSQL, and through the statestore."""

import asyncio
import random
import signal
import threading
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import product

import aiohttp
import pytest
from aiohttp import web
from msgspec.structs import asdict

from fissile.auth.keys import Keyring
from fissile.http.web import listening
from fissile.protocol.invocations import BUCKETS, Attempt, Statistics
from fissile.protocol.peer import Peer, PeerAddress
from fissile.services.router.invocations.retries import policy_of
from fissile.state import history, keys, queue, rates, records, remote, schema, sqlite, transfer, upkeep
from fissile.state.base import Operation, StateUnavailable, sql
from fissile.state.keys import Quota, Write
from fissile.state.postgres import PostgresState
from fissile.state.queue import Accept, ClaimRequest, Exchange, Settlement
from fissile.state.records import Body, Invocation, Progress, StoredRequest, StoredResponse, Terms, new_id
from fissile.state.sqlite import SqliteState
from tests.support.nodes import free_ports

ONE, OTHER = ("shop", "orders"), ("bank", "orders")
KEYS = Keyring(b"k" * 32)
POSTGRES = pytest.param("postgres", marks=pytest.mark.full)


@pytest.fixture
def engine(request, tmp_path):
    """Opens the one database, as many times as there are pods."""
    if request.param == "postgres":
        file = request.getfixturevalue("postgres").url_file()
        return lambda *migrations: PostgresState(file, *migrations)
    if request.param == "sqlite":
        return lambda *migrations: SqliteState(tmp_path / "invocations.db", *migrations)
    return lambda: served(SqliteState(tmp_path / "invocations.db"), KEYS)


@asynccontextmanager
async def served(local, client_keys):
    app, (port,) = web.Application(), free_ports(1)
    async with local as state, aiohttp.ClientSession() as session:
        app.add_routes([remote.route(state, KEYS)])
        async with listening(app, "127.0.0.1", port):
            yield remote.RemoteState(Peer(session, lambda: PeerAddress(f"http://127.0.0.1:{port}"), client_keys))


@pytest.fixture
async def run(engine):
    async with engine() as state:
        yield state.run


def call(key=ONE, due=10.0, **fields):
    made = {
        "id": new_id(due),
        "kind": "async",
        "state": "queued",
        "terms": Terms(created=due, policy=policy_of(None)),
        "progress": Progress(deadline=due + 100),
        "request": StoredRequest(url=b"/", target=b"/", body=Body(b"\0\xff", size=2)),
        "credentials": b"Cookie: a\r\n",
    }
    return Invocation(namespace=key[0], function=key[1], due=due, **made | fields)


def minute(at, calls, key=("shop", "a")):
    buckets = [calls] + [0] * len(BUCKETS)
    return Statistics(namespace=key[0], function=key[1], minute=at, errors=1, seconds=0.5, buckets=buckets)


async def claim(run, lease="a", count=100, limit=1000, now=20.0, key=ONE):
    return (await run(Exchange([], [ClaimRequest(key, count, limit)], lease, now, now + 30))).claims[0]


async def settle(run, one, state="succeeded", destination=None, now=25.0):
    lease, one.response = one.lease, StoredResponse(status=200, body=Body(b"done", size=4))
    one.finish(state, now)
    return (await run(Exchange([Settlement(one, lease, destination)], [], "", now, now))).settled


async def backlog(run):
    return {(one.function, one.is_running): one.calls for one in await run(queue.ListBacklogs())}


def write(*changes, now=10.0, keyspace=ONE, most_keys=100, most_bytes=10**6):
    return keys.WriteKeys(keyspace, list(changes), Quota(keys=most_keys, namespace_bytes=most_bytes), now)


@pytest.mark.parametrize("engine", ["sqlite", "remote", POSTGRES], indirect=True)
class TestContract:
    async def test_routers_spend_from_one_bucket_and_the_table_has_a_fixed_size(self, run):
        big = 3 * 2**56 - 1
        assert await run(rates.Spend(100.0, {1: 6.0, big: 1.0})) == {1: 6, big: 1}
        assert await run(rates.Spend(102.0, {1: 12.0, big: 1.0})) == {1: 16, big: 1}
        await asyncio.gather(*(run(rates.Spend(102.0, dict.fromkeys(order, 1.0))) for order in [(1, 2), (2, 1)] * 5))
        assert await run(rates.Spend(102.0, {1: 0.0})) == {1: 26}
        assert await run(rates.Spend(102.0, {1 + rates.SLOTS: 1.0})) == {1 + rates.SLOTS: 1}
        assert await run(rates.Spend(102.0, {1: 1.0})) == {1: 1}

    async def test_calls_are_claimed_when_due_oldest_first_and_within_the_limit(self, run):
        calls = [call(due=due) for due in (3.0, 1.0, 2.0, 50.0)]
        await run(Accept([*calls, call(OTHER)]))
        assert await run(history.Get(calls[0].id)) == calls[0]
        assert [one.id for one in (await claim(run, limit=2)).calls] == [calls[1].id, calls[2].id]
        assert (await claim(run, limit=2)).is_at_limit
        last = await claim(run)
        assert ([one.id for one in last.calls], last.next_due) == ([calls[0].id], 50)
        assert await backlog(run) == {(ONE, True): 3, (ONE, False): 1, (OTHER, False): 1}

    async def test_dispatchers_never_claim_one_call_twice(self, run):
        await run(Accept([call() for _ in range(200)]))
        claims = await asyncio.gather(*(claim(run, f"lease-{number}", count=13) for number in range(30)))
        ids = [one.id for each in claims for one in each.calls]
        assert len(ids) == len(set(ids)) == 200

    async def test_only_the_lease_settles_and_the_destination_comes_with_that(self, run):
        await run(Accept([call()]))
        (stale,) = (await claim(run, "stale")).calls
        assert await run(queue.Renew({stale.id: "stale"}, 60.0)) == []
        assert [await run(queue.Rescue(ONE, before, 70.0)) for before in (55.0, 65.0)] == [0, 1]
        (fresh,) = (await claim(run, "fresh", now=70.0)).calls
        assert (fresh.progress.interruptions, await run(queue.Renew({stale.id: "stale"}, 99.0))) == (1, [stale.id])
        assert await settle(run, stale, destination=call(OTHER)) == []
        assert await backlog(run) == {(ONE, True): 1}
        assert await settle(run, fresh, destination=call(OTHER)) == [fresh.id]
        assert await backlog(run) == {(OTHER, False): 1}
        done = await run(history.Get(fresh.id))
        assert (done.state, done.credentials, done.response.body.data) == ("succeeded", None, b"done")

    async def test_a_dedup_key_stores_one_call_of_its_function_and_outlasts_a_success(self, run):
        stored = await asyncio.gather(*(run(queue.AcceptOnce(call(dedup="k"))) for _ in range(10)))
        (first,) = {one.id for one in stored}
        assert (await run(queue.AcceptOnce(call(OTHER, dedup="k")))).id != first
        await settle(run, *(await claim(run)).calls)
        assert (await run(queue.AcceptOnce(call(due=1000.0, dedup="k")))).id == first
        assert (await run(queue.AcceptOnce(call(due=30.0 + queue.DEDUP_SECONDS, dedup="k")))).id != first

    async def test_a_cancel_takes_the_lease_and_a_redrive_renews_the_age(self, run):
        await run(Accept([call(due=1.0), call(due=2.0)]))
        cancelled, dead = (await claim(run)).calls
        assert (await run(queue.Cancel(cancelled.id, 21.0))).was_changed
        assert (await settle(run, cancelled), await settle(run, dead, "failed")) == ([], [dead.id])
        assert not (await run(queue.Redrive(cancelled.id, 900.0))).was_changed
        again = (await run(queue.Redrive(dead.id, 900.0))).call
        assert (again.state, again.progress.deadline, again.credentials) == ("queued", 900 + 6 * 3600, None)
        assert [await run(operation("none", 0.0)) for operation in (queue.Cancel, queue.Redrive)] == [None, None]

    async def test_history_is_listed_in_pages_and_deleted_oldest_first(self, run):
        draw = random.Random(1)
        kept = [
            call(
                (draw.choice(["shop", "bank"]), draw.choice("abcdefgh")),
                float(draw.randrange(20)),
                kind=draw.choice(["sync", "timer"]),
                state=draw.choice(["failed", "succeeded"]),
                source=draw.choice(["", "timer/s", "timer/t"]),
                terms=Terms(created=0, parent=draw.choice(["", "p", "q"]), request_id=draw.choice(["", "r", "s"])),
            )
            for _ in range(200)
        ]
        await run(history.Record(kept))
        facts = {one.id: asdict(one) | {"parent": one.terms.parent, "log_id": one.terms.request_id} for one in kept}
        plain = {}, {"function": "a"}, {"state": "failed", "kind": "timer"}
        marked = {"source": "timer/t"}, {"parent": "p"}, {"parent": "q", "state": "failed"}, {"log_id": "r"}
        for filters, limit in product((*plain, *marked, {"log_id": "none"}), (7, 60)):
            listed, page = [], {}
            while found := await run(history.List(namespace="shop", limit=limit, since=5.0, **filters, **page)):
                listed, page = [*listed, *found], {"before": (found[-1].due, found[-1].id)}
            wanted = [one for one in kept if facts[one.id].items() >= filters.items()]
            wanted = sorted((one.due, one.id) for one in wanted if one.namespace == "shop" and one.due >= 5)
            assert [(one.due, one.id) for one in listed] == wanted[::-1]
        for group in await run(upkeep.ListGroups()):
            await run(upkeep.DeleteOldest(group, 10.0))
        await run(upkeep.FoldCounts())
        left = [one for one in kept if one.due >= 10]
        groups = await run(upkeep.ListGroups())
        assert (sum(one.calls for one in groups), sum(one.bytes for one in groups)) == (
            len(left),
            sum(x.size for x in left),
        )

    async def test_a_runs_attempts_are_merged_and_a_repeated_write_changes_nothing(self, run):
        def attempt(at, state):
            progress = Progress(attempts=1, history=[Attempt(started_at=at)])
            return call(due=at, id="a" * 32, kind="timer", state=state, progress=progress)

        for calls in ([attempt(1.0, "failed")], [attempt(2.0, "succeeded")], [attempt(1.0, "failed")]):
            await run(history.Record(calls))
        found = await run(history.Get("a" * 32))
        assert (found.state, found.progress.attempts) == ("succeeded", 2)

    async def test_minutes_add_up_over_routers_and_expire(self, run):
        for router, minutes in (("r", [minute(60, 1)]), ("r", [minute(60, 2), minute(120, 4)]), ("s", [minute(60, 8)])):
            await run(history.PutMinutes(router, minutes))
        reading = history.ReadMinutes(namespace="shop", function="a", since=0, by_minute=True)
        assert [(one.minute, one.calls, one.errors) for one in await run(reading)] == [(60, 10, 2), (120, 4, 1)]
        assert [await run(upkeep.DeleteMinutes(100)) for _ in range(2)] == [True, False]
        assert [one.calls for one in await run(history.ReadMinutes(namespace="", since=0))] == [4]
        assert await run(history.ReadMinutes(namespace="bank", since=0)) == []

    async def test_steps_are_aligned_and_whole_and_too_many_are_refused(self, run):
        keys = [("shop", "a"), ("shop", "b"), ("bank", "a")]
        for router in "rs":
            await run(history.PutMinutes(router, [minute(at, 1, key) for at in (120, 180, 300, 720) for key in keys]))

        async def read(**options):
            found = await run(history.ReadSteps(**{"namespace": "shop", "since": 310, "step": 180} | options))
            return found and [(one.function, one.minute, one.calls) for one in found]

        whole = [("a", 180, 4), ("a", 720, 2), ("b", 180, 4), ("b", 720, 2)]
        assert [await read(), await read(most_rows=4, most_minutes=12)] == [whole, whole]
        assert [await read(until=730), await read(until=730, function="b")] == [whole[::2], whole[2:3]]
        assert [await read(most_rows=3), await read(most_minutes=11)] == [None, None]
        assert [await read(function="b"), await read(since=900), len(await read(namespace=""))] == [whole[2:], [], 6]

    async def test_counts_follow_the_calls_and_a_finished_one_keeps_the_start_of_its_request(self, run):
        fields, body = b"X-Own: 1\r\nContent-Type: a/b\r\n", Body(b"x" * 9000, "payload", 10**6)
        await run(Accept([call(request=StoredRequest(url=b"/", target=b"/?a", fields=fields, body=body)), call(OTHER)]))
        await run(write(Write(name="no call", value=b"")))
        (done,) = (await claim(run)).calls
        await settle(run, done)
        kept = await run(history.Get(done.id))
        assert (kept.request.fields, kept.request.body) == (b"Content-Type: a/b\r\n", Body(b"x" * 4096, "", 10**6))
        (count,) = await run(history.ReadCounts("shop"))
        assert (count.state, count.calls, 4096 < count.bytes < 5000) == ("succeeded", 1, True)
        assert [(one.namespace, one.latest) for one in await run(history.ReadCounts(""))] == [("bank", 0), ("shop", 25)]
        assert not (await run(queue.Redrive(done.id, 30.0))).was_changed

    async def test_only_dead_letters_are_redriven_together(self, run):
        await run(Accept([call() for _ in range(3)]))
        calls = (await claim(run)).calls
        for one, state in zip(calls, ("failed", "failed", "succeeded"), strict=True):
            await settle(run, one, state)
        redrives = (run(queue.RedriveEach([one.id for one in calls], 30.0)) for _ in range(3))
        assert sum(len(each.sizes) for each in await asyncio.gather(*redrives)) == 2
        assert await backlog(run) == {(ONE, False): 2}

    async def test_increments_and_swaps_are_atomic(self, run):
        counted = await asyncio.gather(*(run(write(Write(name="n", add=1))) for _ in range(50)))
        assert sorted(int(one.entries[0].value) for one in counted) == list(range(1, 51))
        swaps = await asyncio.gather(*(run(write(Write(name="lock", value=b"", expect=0))) for _ in range(20)))
        assert sorted(one.refusal for one in swaps) == [""] + ["version_conflict"] * 19
        refused = await run(write(Write(name="n", add=1), Write(name="lock", add=1)))
        assert (refused.refusal, (await run(keys.ReadKeys(ONE, ["n"], 10.0)))[0].value) == ("not_an_integer", b"50")

    async def test_quotas_hold_under_a_race_and_expired_keys_make_room(self, run):
        writes = (write(Write(name=f"é{number}", value=b"x", expires=20.0), most_keys=5) for number in range(20))
        assert [one.refusal for one in await asyncio.gather(*map(run, writes))].count("") == 5
        assert len(await run(keys.ListKeys(keyspace=ONE, prefix="é", after="", limit=9, now=10.0))) == 5
        assert not (await run(write(Write(name="later", value=b""), most_keys=5, now=30.0))).refusal
        big = Write(name="big", value=b"x" * 1000)
        assert (await run(write(big, keyspace=("shop", "other"), most_bytes=1100))).refusal == "quota_bytes"
        assert not (await run(write(big, keyspace=OTHER, most_bytes=1100))).refusal

    async def test_keys_behave_as_a_dict_whose_versions_never_repeat(self, run):
        draw, model, seen = random.Random(7), {}, dict.fromkeys("abc", 0)
        for now in map(float, range(300)):
            name, action = draw.choice("abc"), draw.choice(["put", "brief", "delete", "sweep"])
            if action == "sweep":
                await run(keys.ExpireKeys(ONE, now))
            elif action == "delete":
                await run(write(Write(name=name), now=now))
                model.pop(name, None)
            else:
                model[name] = b"%d" % now, now + 3 if action == "brief" else None
                (entry,) = (
                    await run(write(Write(name=name, value=model[name][0], expires=model[name][1]), now=now))
                ).entries
                assert entry.version > seen[name]
                seen[name] = entry.version
            live = {key: value for key, (value, expires) in model.items() if expires is None or expires > now}
            assert {one.name: one.value for one in await run(keys.ReadKeys(ONE, list("abc"), now))} == live


class CountNotes(Operation[int]):
    def steps(self):
        return (yield sql("SELECT count(*) FROM fissile_invocations WHERE note = 'none'"))[0][0]


@pytest.mark.parametrize("engine", ["sqlite", POSTGRES], indirect=True)
async def test_old_pods_go_on_through_a_migration_and_refuse_one_that_they_cannot_read(engine):
    adding = schema.Migration(["ALTER TABLE fissile_invocations ADD COLUMN note TEXT NOT NULL DEFAULT 'none'"])
    async with AsyncExitStack() as stack:
        old = await stack.enter_async_context(engine())
        await old.run(Accept([call()]))
        await claim(old.run)
        new = [await stack.enter_async_context(engine([*schema.MIGRATIONS, adding])) for _ in range(3)]
        await asyncio.gather(*(pod.run(Accept([call()])) for pod in (*new, old)))
        rolled_back = await stack.enter_async_context(engine())
        assert [len((await claim(pod.run, count=2)).calls) for pod in (old, rolled_back)] == [2, 2]
        assert await new[0].run(CountNotes()) == 5

        breaking = [*schema.MIGRATIONS, adding, schema.Migration([], oldest_reader=len(schema.MIGRATIONS) + 1)]
        await (await stack.enter_async_context(engine(breaking))).run(queue.ListBacklogs())
        with pytest.raises(StateUnavailable, match="upgrade Fissile"):
            await (await stack.enter_async_context(engine())).run(queue.ListBacklogs())


class AcceptAsBefore(Operation[None]):
    call: Invocation

    def steps(self):
        places = ", ".join(f"${number}" for number in range(1, 18))
        text = f"INSERT INTO fissile_invocations ({records.WHOLE}, bytes) VALUES ({places})"
        yield sql(text, *records.to_insert(self.call)[:17])


@pytest.mark.parametrize("engine", ["sqlite", POSTGRES], indirect=True)
async def test_calls_from_before_the_indexes_of_lists_are_listed(engine):
    async with engine(schema.MIGRATIONS[:2]) as old, engine() as new:
        for count in (1, 2):  # the second is stored after the migration
            await old.run(AcceptAsBefore(call(source="timer/t")))
            assert len(await new.run(history.List(namespace="shop", source="timer/t", limit=9))) == count


@pytest.mark.full
async def test_a_backup_of_postgres_keeps_what_lists_go_by(postgres, tmp_path):
    source, target, saved = postgres.url_file(), postgres.url_file(), tmp_path / "saved.db"
    async with PostgresState(source) as state:
        await state.run(Accept([call(terms=Terms(created=0, parent="p", request_id="r")), call()]))
    await asyncio.to_thread(transfer.save, source, saved)
    await asyncio.to_thread(transfer.load, saved, target)
    async with PostgresState(target) as state:
        for filters in ({"parent": "p"}, {"log_id": "r"}):
            assert len(await state.run(history.List(namespace="shop", limit=9, **filters))) == 1


class SlowReport(Operation[int]):
    is_report = True
    began: threading.Event
    may_end: threading.Event

    def steps(self):
        yield sql("SELECT count(*) FROM fissile_invocations")
        self.began.set()
        assert self.may_end.wait(60)
        return (yield sql("SELECT count(*) FROM fissile_invocations"))[0][0]


async def test_sqlite_commits_during_a_report_and_its_log_shrinks_again(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "MAX_LOG_BYTES", 5_000_000)
    report, log = SlowReport(threading.Event(), threading.Event()), tmp_path / "a #?%.db-wal"
    large = StoredRequest(url=b"/", target=b"/", body=Body(bytes(6_000_000)))
    async with SqliteState(tmp_path / "a #?%.db") as state:
        await state.run(Accept([call()]))
        reading = asyncio.create_task(state.run(report))
        await asyncio.to_thread(report.began.wait, 60)
        await state.run(Accept([call(request=large)]))
        assert log.stat().st_size > 6_000_000
        assert len(await state.run(history.List(namespace="shop", limit=9))) == 2  # by the writer, at that size
        report.may_end.set()
        assert await reading == 1
        for _ in range(2):
            await state.run(Accept([call()]))
        assert log.stat().st_size <= 5_000_000
    assert not log.exists()


@pytest.mark.full
async def test_postgres_is_reached_again_after_a_crash_with_all_that_it_acknowledged(postgres):
    async with PostgresState(postgres.url_file()) as state:
        await state.run(Accept([call()]))
        await asyncio.to_thread(postgres.stop, signal.SIGQUIT)
        with pytest.raises(StateUnavailable):
            await state.run(Accept([call()]))
        await asyncio.to_thread(postgres.start)
        assert await backlog(state.run) == {(ONE, False): 1}


@pytest.mark.full
@pytest.mark.parametrize("text", ["\ufeff{}\r\n", "{}\n"])
async def test_a_url_as_editors_save_it_is_read(postgres, tmp_path, text):
    (tmp_path / "url").write_text(text.format(postgres.database()))
    async with PostgresState(tmp_path / "url") as state:
        assert await backlog(state.run) == {}


@pytest.mark.parametrize("text", ["", "mysql://me:hush@db/name", "postgresql://me:hush/x@db/name", "password=hush"])
async def test_a_bad_url_is_named_without_its_password(tmp_path, text):
    (tmp_path / "url").write_text(text)
    with pytest.raises(StateUnavailable, match="must hold a URL") as raised:
        await PostgresState(tmp_path / "url").run(queue.ListBacklogs())
    assert "hush" not in str(raised.value)


async def test_the_statestore_refuses_another_key(tmp_path):
    async with served(SqliteState(tmp_path / "invocations.db"), Keyring(b"x" * 32)) as state:
        with pytest.raises(StateUnavailable, match="401"):
            await state.run(queue.ListBacklogs())


async def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (file := tmp_path / "invocations.db").write_text("notes " * 100)
    async with SqliteState(file) as state:
        with pytest.raises(StateUnavailable, match="not a database"):
            await state.run(queue.ListBacklogs())
    assert file.read_text() == "notes " * 100

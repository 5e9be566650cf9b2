"""What State promises, on SQLite, on PostgreSQL, and through the statestore."""

import asyncio
import random
import signal
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from fissile.auth.keys import Keyring
from fissile.http.web import listening
from fissile.protocol.invocations import BUCKETS, Attempt, Statistics
from fissile.protocol.peer import Peer, PeerAddress
from fissile.services.router.invocations.retries import policy_of
from fissile.state import history, keys, queue, rates, remote, schema, upkeep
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
async def served(sqlite, client_keys):
    app, (port,) = web.Application(), free_ports(1)
    async with sqlite as state, aiohttp.ClientSession() as session:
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
        assert (done.state, done.credentials, done.request, done.response.body.data) == (
            "succeeded",
            None,
            None,
            b"done",
        )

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
                (draw.choice(["shop", "bank"]), draw.choice("abc")),
                float(draw.randrange(20)),
                kind=draw.choice(["sync", "timer"]),
                state=draw.choice(["failed", "succeeded"]),
                source=draw.choice(["", "timer/t"]),
            )
            for _ in range(200)
        ]
        await run(history.Record(kept))
        for filters in ({}, {"function": "a"}, {"state": "failed", "kind": "timer"}, {"source": "timer/t"}):
            listed, page = [], {}
            while found := await run(history.List(namespace="shop", limit=7, since=5.0, **filters, **page)):
                listed, page = [*listed, *found], {"before": (found[-1].due, found[-1].id)}
            wanted = [one for one in kept if all(getattr(one, key) == value for key, value in filters.items())]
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

        for records in ([attempt(1.0, "failed")], [attempt(2.0, "succeeded")], [attempt(1.0, "failed")]):
            await run(history.Record(records))
        found = await run(history.Get("a" * 32))
        assert (found.state, found.progress.attempts) == ("succeeded", 2)

    async def test_minutes_add_up_over_routers_and_expire(self, run):
        def minute(at, calls):
            buckets = [calls] + [0] * len(BUCKETS)
            return Statistics(namespace="shop", function="a", minute=at, errors=1, seconds=0.5, buckets=buckets)

        for router, minutes in (("r", [minute(60, 1)]), ("r", [minute(60, 2), minute(120, 4)]), ("s", [minute(60, 8)])):
            await run(history.PutMinutes(router, minutes))
        reading = history.ReadMinutes(namespace="shop", function="a", since=0, by_minute=True)
        assert [(one.minute, one.calls, one.errors) for one in await run(reading)] == [(60, 10, 2), (120, 4, 1)]
        assert [await run(upkeep.DeleteMinutes(100)) for _ in range(2)] == [True, False]
        assert [one.calls for one in await run(history.ReadMinutes(namespace="", since=0))] == [4]
        assert await run(history.ReadMinutes(namespace="bank", since=0)) == []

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

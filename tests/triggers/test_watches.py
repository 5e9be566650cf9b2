"""The watcher over a real store, with ConfigMaps for what a cluster has. tests/cluster/test_events.py has those."""

import pytest

from fissile.dispatch import dispatcher
from fissile.model.kinds import CONFIG_MAP, WATCH_TRIGGER
from fissile.services.watcher import watch
from fissile.services.watcher.checkpoint import Checkpoint
from fissile.store.sqlite import SqliteStore
from tests.support.waiting import eventually
from tests.triggers.watching import World

HISTORY = 40


@pytest.fixture
async def world(tmp_path):
    async with SqliteStore(tmp_path / "store.db", history=HISTORY) as store:
        yield World(store)


async def test_the_selector_applies_and_a_slow_function_stalls_only_its_own_watch(world):
    await world.trigger("another", "slow")
    await world.trigger(labelselector={"app": "a"})
    await world.add("before", app="a")
    async with world.watcher():
        await world.sees("ADDED before")
        await world.add("other", app="b")
        await world.add("foreign", namespace="elsewhere", app="a")
        await world.change("before", "1")
        await world.store.delete(CONFIG_MAP, "team", "before")
        await world.sees("MODIFIED before", "DELETED before")


@pytest.mark.parametrize("expired", [False, True])
async def test_a_restart_tells_only_of_what_happened_meanwhile(world, expired):
    await world.trigger()
    await world.add("same", "changed", "gone")
    async with world.watcher():
        await world.sees("ADDED same", "ADDED changed", "ADDED gone")
    await world.change("changed", "1")
    await world.change("changed", "2")
    await world.store.delete(CONFIG_MAP, "team", "gone")
    await world.add("new")
    await world.add(*(f"noise-{n}" for n in range(HISTORY if expired else 0)), namespace="elsewhere")
    async with world.watcher():
        await world.sees(*["MODIFIED changed"] * (1 if expired else 2), "DELETED gone", "ADDED new")
    assert world.bodies["changed"]["data"] == {"value": "2"}


async def test_a_failing_object_holds_up_no_other_and_its_final_state_arrives(world):
    await world.trigger()
    world.failing = {"bad"}
    async with world.watcher():
        await world.reports("Ready", "Subscribed")
        await world.add("bad")
        await world.change("bad", "final")
        await world.add("good")
        await world.sees("ADDED good")
        await world.reports("Delivered", "Retrying")
        world.failing = set()
        await world.sees("ADDED bad")
        await world.reports("Delivered", "Delivered")
    assert world.bodies["bad"]["data"] == {"value": "final"}
    skipped = (await world.status()).skipped
    assert (skipped.total, skipped.last_reason) == (1, "Merged")


@pytest.mark.parametrize(
    ("failure", "retries", "calls"), [("failed", 0, 1), ("failed", 2, 3), ("refused", 1, 2), ("interrupted", 0, 4)]
)
async def test_an_event_is_given_up_when_its_retries_are_used_and_stays_counted(
    world, monkeypatch, failure, retries, calls
):
    monkeypatch.setattr(dispatcher, "backoff", lambda *_, **__: 0.001)
    await world.trigger(metadata={"annotations": {"fissile.dev/max-retries": str(retries)}})
    world.failing, world.failure = {"first", "second"}, failure
    for name in sorted(world.failing):
        await world.add(name)
        async with world.watcher():
            await eventually(lambda name=name: world.failed.count(name) >= calls, "the attempts")
    skipped = (await world.status()).skipped
    assert (len(world.failed), skipped.total, skipped.last_reason) == (2 * calls, 2, failure.capitalize())


async def test_a_watch_that_cannot_be_followed_as_written_sends_nothing(world):
    await world.trigger(metadata={"annotations": {"fissile.dev/max-retries": "many"}})
    await world.add("one")
    async with world.watcher():
        await world.reports("Ready", "InvalidRetries")
    assert world.seen == []


@pytest.mark.parametrize(("named", "called"), [({"alias": "prod"}, "fn:prod"), ({"version": "fn-v1"}, "fn:fn-v1")])
async def test_a_watch_calls_the_alias_or_version_that_it_names(world, named, called):
    await world.trigger(functionref={"type": "name", "name": "fn", **named})
    await world.add("one")
    async with world.watcher():
        await world.sees("ADDED one")
    assert world.called == {called}


async def test_what_has_failed_outlives_a_kill(world):
    await world.trigger()
    world.failing = {"bad", "brief"}
    await world.add("bad", "brief", "good")
    async with world.watcher(drain=False):
        await world.sees("ADDED good")
        await world.reports("Delivered", "Retrying")
    world.failing = set()
    await world.store.delete(CONFIG_MAP, "team", "brief")
    async with world.watcher():
        await world.sees("ADDED bad", "DELETED brief")


async def test_with_no_room_for_more_failures_the_watch_waits_and_loses_nothing(world, monkeypatch):
    monkeypatch.setattr(watch, "MAX_PENDING", 1)
    await world.trigger()
    world.failing = {"a", "b"}
    await world.add("a", "b", "c")
    async with world.watcher():
        await world.reports("Delivered", "Retrying")
        assert world.seen == []
        world.failing = set()
        await world.sees("ADDED a", "ADDED b", "ADDED c")


async def test_an_edit_replays_nothing_and_invents_no_deletion(world):
    await world.trigger(labelselector={"app": "a"})
    await world.add("both", app="a", tier="x")
    await world.add("former", app="a")
    await world.add("latter", tier="x")
    async with world.watcher():
        await world.sees("ADDED both", "ADDED former")
        change = {"spec": {"labelselector": {"app": None, "tier": "x"}}}
        await world.store.patch(WATCH_TRIGGER, "team", "watch", change)
        await world.sees("ADDED latter")


async def test_too_many_objects_are_refused(world, monkeypatch):
    monkeypatch.setattr(watch, "MAX_OBJECTS", 1)
    await world.trigger()
    await world.add("a", "b")
    async with world.watcher():
        await world.reports("Ready", "TooManyObjects")
    assert world.seen == []


async def test_another_namespace_is_refused_though_no_webhook_saw_it(world):
    await world.trigger(namespace="elsewhere")
    async with world.watcher():
        await world.reports("Ready", "WatchStartFailed")


@pytest.mark.parametrize("checkpoint", ["", "!", "AAAA", "\u00e9", Checkpoint("Job", {}, position="7").pack()])
def test_an_unusable_checkpoint_starts_afresh(checkpoint):
    assert Checkpoint.unpack(checkpoint, "Pod", {"a": "b"}) == Checkpoint("Pod", {"a": "b"})

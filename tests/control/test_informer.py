import asyncio
from contextlib import asynccontextmanager

import pytest
from yarl import URL

from fissile.base.tasks import running
from fissile.control import informer as informer_module
from fissile.control.informer import FixedScope, Informer
from fissile.kube.errors import Forbidden
from fissile.model.kinds import CONFIG_MAP
from fissile.store.rest import RestStore
from fissile.store.sqlite import SqliteStore
from tests.support.stores import TOKEN, config_map, served
from tests.support.tcp_relay import TcpRelay
from tests.support.waiting import eventually


@asynccontextmanager
async def informed(store, *namespaces, **options):
    """A synced informer, and the (old, new) values that it reports from then on."""
    informer, changes = Informer(store, CONFIG_MAP, FixedScope(*namespaces), **options), []
    async with running({"informer": informer.run()}):
        await informer.synced()
        informer.subscribe(lambda *pair: changes.append(tuple(each and each.data["key"] for each in pair)))
        changes.clear()
        yield informer, changes


async def put(store, name, value, namespace="team", **metadata):
    raw = config_map(namespace, name, {"key": value}, **metadata)
    exists = any(item["metadata"]["name"] == name for item in (await store.list(CONFIG_MAP, namespace)).items)
    await (store.replace if exists else store.create)(CONFIG_MAP, raw)


async def test_it_lists_and_then_reports_each_change_in_its_scope(store):
    await put(store, "a", "a1")
    async with informed(store, "team") as (informer, changes):
        assert informer.get("team", "a").data == {"key": "a1"}
        await put(store, "a", "elsewhere", "other")
        await put(store, "a", "a2")
        await put(store, "b", "b1")
        await store.delete(CONFIG_MAP, "team", "a")
        await eventually(lambda: changes == [("a1", "a2"), (None, "b1"), ("a2", None)])
        assert [each.key for each in informer.all()] == [("team", "b")]


async def test_an_index_follows_changes(store):
    await put(store, "a", "red")
    async with informed(store, None) as (informer, changes):
        having = informer.index(lambda each: [("team", each.data["key"])] * 2)
        assert [each.key[1] for each in having(("team", "red"))] == ["a"]
        await put(store, "a", "blue")
        await eventually(lambda: changes)
        assert (having(("team", "red")), len(having(("team", "blue")))) == ([], 1)


async def test_a_handler_may_fail_subscribe_or_leave_without_harm(store):
    async with informed(store, "team") as (informer, changes):
        late = []

        def once(_old, _new):
            leave()
            informer.subscribe(lambda _old, new: late.append(new.data["key"]))
            raise ValueError("broken")

        leave = informer.subscribe(once)
        await put(store, "a", "a1")
        await put(store, "a", "a2")
        await eventually(lambda: len(changes) == 2)
        assert late == ["a1", "a2"]


async def test_an_object_that_cannot_be_read_costs_no_other(store):
    def spoil(raw):
        return raw | {"data": 1} if raw["metadata"]["name"] == "bad" else raw

    await put(store, "bad", "1")
    await put(store, "good", "1")
    async with informed(store, "team", trim=spoil) as (informer, _):
        assert [each.key[1] for each in informer.all()] == ["good"]


async def test_a_watch_that_goes_silent_resumes_without_a_new_list(store):
    await put(store, "a", "a1")
    async with (
        served(store) as url,
        TcpRelay(URL(url).port) as wire,
        RestStore(wire.url, TOKEN, watch_seconds=1, timeout=2) as client,
        informed(client, "team") as (_, changes),
    ):
        await eventually(lambda: b"watch=true" in wire.sent)
        wire.freeze()
        await put(store, "a", "a2")
        await put(store, "a", "a3")
        await eventually(lambda: changes == [("a1", "a2"), ("a2", "a3")])


async def test_after_410_it_lists_again_and_reports_only_the_difference(tmp_path):
    async with (
        SqliteStore(tmp_path / "store.db", history=2) as store,
        served(store) as url,
        TcpRelay(URL(url).port) as wire,
        RestStore(wire.url, TOKEN) as client,
    ):
        for name in ("same", "edited", "gone"):
            await put(store, name, name)
        async with informed(client, "team") as (informer, changes):
            wire.cut()
            await store.delete(CONFIG_MAP, "team", "gone")
            await put(store, "edited", "missed")
            await put(store, "edited", "latest")
            await put(store, "new", "new")
            assert informer.get("team", "gone")
            wire.restore()
            await eventually(lambda: changes == [("gone", None), ("edited", "latest"), (None, "new")])


async def test_a_forbidden_namespace_delays_nobody_and_hurries_nobody(store, monkeypatch):
    monkeypatch.setattr(informer_module, "backoff", lambda failures, longest: 0.001)
    listed, refusals, granted, slow = store.list, [], False, asyncio.Event()

    async def list_(kind, namespace, labels=None):
        if namespace == "closed" and not granted:
            refusals.append(namespace)
            raise Forbidden("no rights")
        await slow.wait()
        return await listed(kind, namespace, labels)

    monkeypatch.setattr(store, "list", list_)
    informer = Informer(store, CONFIG_MAP, FixedScope("closed", "slow"))
    async with running({"informer": informer.run()}):
        await eventually(lambda: len(refusals) > 10)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(informer.synced(), 0.01)
        slow.set()
        await informer.synced()
        assert (informer.covers("slow"), informer.covers("closed")) == (True, False)
        granted = True
        await eventually(lambda: informer.covers("closed"))

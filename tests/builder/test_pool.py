"""The rules for builder pods, on local builders."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from fissile.base.tasks import running
from fissile.client import manifests
from fissile.control.informer import FixedScope, Informer
from fissile.model.kinds import ENVIRONMENT
from fissile.services.builder import pool as module
from fissile.services.builder.plan import BuilderConfig, builder_of, plan_for
from fissile.services.builder.pool import BuilderPool
from fissile.services.builder.reconciler import BuilderReconciler
from fissile.settings.builder import BuilderSettings
from fissile.settings.workers import WorkerSettings
from fissile.store.sqlite import SqliteStore
from fissile.workers.local.builders import LocalBuilders
from tests.builder.test_decisions import environment, package
from tests.support.waiting import eventually


def group_of(**builder):
    return plan_for(package(), environment(**builder), BuilderConfig(BuilderSettings(), None)).group


def nobody(_key):
    return False


@asynccontextmanager
async def running_pool(home, **settings):
    async with SqliteStore(home / "database") as store:
        builders = LocalBuilders(home, store, sandbox=False)
        pool = BuilderPool(builders, BuilderConfig(BuilderSettings(**settings), WorkerSettings()))
        async with running({"builders": builders.run(), "sweeper": pool.sweeper.run()}):
            yield pool


async def use(pool, group):
    async with pool.take(group, "", nobody) as taken:
        return await pool.worker(taken, pytest.fail)


async def test_a_builder_is_used_again_until_its_environment_changes(tmp_path):
    async with running_pool(tmp_path) as pool:
        first = await use(pool, group_of())
        assert await use(pool, group_of()) == first
        other = await use(pool, group_of(container={"env": [{"name": "A", "value": "b"}]}))
        await eventually(lambda: list(pool.builders.all()) == [other], "the outdated builder to go")


async def test_an_unused_builder_is_removed(tmp_path):
    async with running_pool(tmp_path, idle_seconds=0) as pool:
        await use(pool, group_of())
        await eventually(lambda: not pool.builders.all() and not pool.builders.groups(), "the builder to go")


async def test_an_environments_first_builder_stays_however_long_it_is_unused(tmp_path):
    config = BuilderConfig(BuilderSettings(idle_seconds=0), WorkerSettings())
    async with SqliteStore(tmp_path / "database") as store:
        spec = manifests.builtin_environment("python")
        made = ENVIRONMENT.parse(await store.create(ENVIRONMENT, ENVIRONMENT.manifest("a", "python", spec=spec)))
        environments, group = Informer(store, ENVIRONMENT, FixedScope(None)), builder_of(made, config)
        pool = BuilderPool(builders := LocalBuilders(tmp_path, store, sandbox=False), config)
        loops = {"builders": builders.run(), "sweeper": pool.sweeper.run(), "environments": environments.run()}
        async with running(loops | {"reconciler": BuilderReconciler(store, environments, pool, config).run()}):
            first = await eventually(lambda: pool.ready(("a", f"{group.name}-0")), "a builder before any build")
            assert await use(pool, group) == first
            async with pool.take(group, f"{group.name}-1", nobody) as second:
                await pool.worker(second, pytest.fail)
            await eventually(lambda: list(builders.all()) == [first], "only the second to go")
            await store.delete(ENVIRONMENT, "a", "python")
            await eventually(lambda: not builders.all(), "the first to go with its Environment")


async def test_builds_wait_at_the_limit_and_leave_a_builder_to_the_build_that_had_it(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "FIRST_BUILDER_SECONDS", 0)
    group = group_of()
    async with running_pool(tmp_path, builds_per_namespace=2) as pool, AsyncExitStack() as held:
        newcomer = await held.enter_async_context(pool.take(group, "", lambda key: key[1].endswith("-0")))
        adopted = await held.enter_async_context(pool.take(group, f"{group.name}-0", nobody))
        assert (newcomer.name[-1], adopted.name[-1]) == ("1", "0")
        third = asyncio.create_task(use(pool, group_of(container={"workingDir": "/"})))
        await asyncio.wait([third], timeout=0.3)
        assert not third.done() and not pool.builders.groups()
        await held.aclose()
        assert (await third).ready


@pytest.mark.parametrize("turns", range(4))
async def test_a_waiting_build_can_be_cancelled_just_as_it_is_woken(tmp_path, turns):
    looked = asyncio.Event()

    def is_reserved(_key):
        looked.set()
        return True

    async with running_pool(tmp_path) as pool, AsyncExitStack() as held:
        waiting = asyncio.create_task(held.enter_async_context(pool.take(group_of(), "", is_reserved)))
        await looked.wait()
        pool.changed.notify()
        for _ in range(turns):
            await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.wait([waiting], timeout=5)
        assert waiting.cancelled()

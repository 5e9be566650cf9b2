"""The Function reconciler on a real store and a real fleet, with scripted workers."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from fissile.base.tasks import run_together
from fissile.client import manifests
from fissile.client.packaging.archives import literal_of
from fissile.control.queue import WorkQueue
from fissile.kube.errors import Unavailable
from fissile.model import names
from fissile.model.kinds import ENVIRONMENT, FUNCTION, PACKAGE, REVISION
from fissile.services.executor.reconcilers.cache import InformerCache
from fissile.services.executor.reconcilers.functions import FunctionReconciler
from fissile.services.executor.scaling.fleet import Fleet
from fissile.settings.executor import ExecutorSettings
from fissile.store.sqlite import SqliteStore
from tests.executor.scripted_workers import ScriptedWorkers
from tests.support.routing import Site, function_spec
from tests.support.waiting import eventually

KEY = "default", "hello"
BROKEN = literal_of(b"broken")


class Rig:
    def __init__(self, context):
        self.store, self.workers = context.store, ScriptedWorkers()
        self.workers.broken = lambda request: request["code"]["literal"] == BROKEN["literal"]
        self.context, self.cache, settings = context, InformerCache(context), ExecutorSettings()
        self.fleet = Fleet(self.workers, settings, self.cache.owner_gone, self.cache.enqueue)
        self.reconciler = FunctionReconciler(context, settings, self.cache, self.fleet)
        self.queue = WorkQueue("functions", self.reconciler.reconcile)
        self.cache.on_function = self.queue.add

    async def run(self):
        loops = {name: getattr(self, name).run() for name in ("context", "cache", "fleet", "queue")}
        await run_together(loops)

    async def deploy(self, **spec):
        environment = ENVIRONMENT.manifest("default", "python", spec=manifests.builtin_environment("python"))
        package = {"environment": manifests.reference("default", "python"), "deployment": literal_of(b"one")}
        await self.store.create(ENVIRONMENT, environment)
        await self.store.create(PACKAGE, PACKAGE.manifest(*KEY, spec=package))
        await self.store.create(FUNCTION, FUNCTION.manifest(*KEY, spec=function_spec(*KEY, **spec)))

    async def reaches(self, type_, reason):
        def status():
            function = self.cache.functions.get(*KEY)
            found = function and function.status.condition(type_)
            return found and found.reason == reason and function.status

        return await eventually(status, f"{type_} to be {reason}")

    async def settled(self):
        """The last writes add the finalizer, and make the loaded revision the newest."""
        status = await self.reaches("Ready", "Available")
        await eventually(lambda: self.cache.functions.get(*KEY).metadata.finalizers, "its finalizer")
        await eventually(lambda: any(each.sequence for each in self.cache.revisions.all()), "its sequence")
        return status


@pytest.fixture
async def rig(tmp_path):
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(SqliteStore(tmp_path / "store.db"))
        rig = Rig(Site(tmp_path, stack, store, None, None).context("executor"))
        task = asyncio.create_task(rig.run())
        stack.push_async_callback(asyncio.wait, [task])
        stack.callback(task.cancel)
        await rig.cache.synced()
        yield rig


async def test_a_new_function_gets_a_revision_a_trial_and_a_finalizer(rig):
    await rig.deploy()
    status = await rig.settled()
    (revision,) = rig.cache.revisions.all()
    assert {status.latest_revision, status.serving_revision, status.loaded_revision} == {revision.metadata.name}
    assert rig.workers.loaded() == [revision.metadata.name]
    assert names.FINALIZER in rig.cache.functions.get(*KEY).metadata.finalizers


async def test_a_settled_function_causes_no_write(rig, monkeypatch):
    await rig.deploy()
    await rig.settled()
    writes = []
    for verb in ("create", "replace", "patch", "delete"):
        monkeypatch.setattr(rig.store, verb, lambda *arguments, **_: writes.append(arguments))
    assert [await rig.reconciler.reconcile(KEY), await rig.reconciler.follow(KEY), writes] == [None, None, []]


@pytest.mark.parametrize(("verb", "failing"), [("create", REVISION), ("patch", FUNCTION), ("patch", REVISION)])
async def test_a_failed_write_is_retried(rig, monkeypatch, verb, failing):
    write, errors = getattr(rig.store, verb), [Unavailable("down") for _ in range(3)]

    async def flaky(kind, *arguments, **options):
        if kind is failing and errors:
            raise errors.pop()
        return await write(kind, *arguments, **options)

    monkeypatch.setattr(rig.store, verb, flaky)
    await rig.deploy()
    await rig.settled()
    assert not errors


async def test_a_broken_update_is_reported_and_the_old_revision_serves_on(rig):
    await rig.deploy()
    old = (await rig.settled()).serving_revision
    await rig.store.patch(PACKAGE, *KEY, {"spec": {"deployment": BROKEN}})
    status = await rig.reaches("Loaded", "LoadFailed")
    assert (status.serving_revision, status.condition("Ready").status) == (old, "True")
    assert (status.load_error.revision, status.load_error.type) == (status.latest_revision, "SyntaxError")


async def test_a_missing_secret_blocks_it(rig):
    await rig.deploy(secrets=[{"namespace": "default", "name": "db"}])
    await rig.reaches("Ready", "SecretNotFound")
    assert not rig.cache.revisions.all()


async def test_a_deleted_function_stays_until_its_workers_are_retired(rig):
    await rig.deploy()
    await rig.settled()
    await rig.store.delete(FUNCTION, *KEY)
    await eventually(lambda: rig.cache.functions.get(*KEY) is None, "the finalizer to be removed")
    assert not rig.workers.loaded()

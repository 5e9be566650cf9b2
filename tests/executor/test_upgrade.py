"""Outdated workers, with the real executor and real Python workers."""

from dataclasses import replace

import pytest

from fissile.services.executor.scaling import fleet
from fissile.workers.local.worker import LocalWorker
from tests.router.test_with_executor import deploy, hold, open_calls, site  # noqa: F401
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def outdated(monkeypatch):
    """The first worker that is given code counts as one of an earlier version."""
    monkeypatch.setattr(fleet, "UPGRADE_DELAY_SECONDS", 0)
    monkeypatch.setattr(fleet, "UPGRADE_INTERVAL_SECONDS", 0.05)
    view, first = LocalWorker.view, []

    def view_with_age(worker):
        first.extend([worker] if worker.revisions and not first else [])
        return replace(view(worker), outdated=worker in first)

    monkeypatch.setattr(LocalWorker, "view", view_with_age)


async def test_its_successor_takes_the_calls_while_it_finishes_its_own(site, monkeypatch):  # noqa: F811
    router = await site.start_router()
    with monkeypatch.context() as not_yet:
        not_yet.setattr(fleet, "UPGRADE_SHARE", 0)
        await deploy(site, requestsPerPod=5, concurrency=1)
        held, finish = hold(site, router)
        await eventually(lambda: open_calls(site) == [1], "a call on the old worker")
        old = (await router.ask("/hello")).json["worker"]

    async def another_responds():
        return (await router.ask("/hello")).json["worker"] != old

    await eventually(another_responds, timeout=90)
    finish.set()
    assert (await held).json["worker"] == old
    await eventually(lambda: [one.outdated for one in site.directory.all() if one.claimed] == [False], "it to go")

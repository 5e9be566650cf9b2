import asyncio
import logging

import pytest
import uvloop

from fissile.base.tasks import running
from fissile.control import queue as queue_module
from fissile.control.queue import WorkQueue
from fissile.kube.errors import Conflict
from tests.support.waiting import eventually


class Passes:
    """A reconciler that records its passes, holds them while `gate` is shut, and ends them as `outcomes` says."""

    def __init__(self, *outcomes, at_once=4):
        self.keys, self._outcomes, self.gate = [], list(outcomes), asyncio.Event()
        self.gate.set()
        self.queue = WorkQueue("test", self._reconcile, at_once)

    async def _reconcile(self, key):
        self.keys.append(key)
        await self.gate.wait()
        outcome = self._outcomes.pop(0) if self._outcomes else None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def running(self):
        return running({"queue": self.queue.run()})

    async def reach(self, keys):
        await eventually(lambda: self.keys == list(keys), f"passes for {keys}")


async def test_a_key_added_again_while_it_waits_runs_once():
    passes = Passes(at_once=1)
    for key in "abaabc":
        passes.queue.add(key)
    async with passes.running():
        await passes.reach("abc")


async def test_a_key_added_during_its_pass_runs_once_more_after_it():
    passes = Passes()
    passes.gate.clear()
    async with passes.running():
        passes.queue.add("a")
        await passes.reach("a")
        for key in "aab":
            passes.queue.add(key)
        await passes.reach("ab")
        passes.gate.set()
        await passes.reach("aba")


async def test_only_so_many_passes_run_at_once():
    passes = Passes(at_once=2)
    passes.gate.clear()
    for key in "abc":
        passes.queue.add(key)
    async with passes.running():
        await passes.reach("ab")
        passes.gate.set()
        await passes.reach("abc")


async def test_the_sooner_of_two_delays_wins():
    passes = Passes(3600, 0.01, at_once=1)
    async with passes.running():
        passes.queue.add("a")
        await passes.reach("a")
        passes.queue.add_after("a", 0.01)
        passes.queue.add_after("a", 3600)
        await passes.reach("aaa")


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_delay_that_is_already_over_can_be_compared_with_the_next(run):
    """For such a delay uvloop returns a handle that has no time."""

    async def check():
        passes = Passes()
        passes.queue.add_after("a", 0)
        passes.queue.add_after("a", 3600)
        async with passes.running():
            await passes.reach("a")

    run(check())


async def test_failures_back_off_until_a_pass_succeeds(monkeypatch, caplog):
    counts = []
    monkeypatch.setattr(queue_module, "backoff", lambda failures, longest: counts.append(failures) or 0)
    passes = Passes(ValueError("bug"), Conflict("stale cache"), 0, ValueError("bug"))
    async with passes.running():
        passes.queue.add("a")
        await passes.reach("aaaaa")
    assert counts == [1, 2, 1]
    assert [record.error for record in caplog.records if record.levelno >= logging.WARNING] == ["bug", "bug"]


@pytest.mark.parametrize("added_again", [False, True])
async def test_a_pass_cut_short_by_a_stop_runs_in_the_next_term(added_again):
    passes = Passes()
    passes.gate.clear()
    async with passes.running():
        passes.queue.add("a")
        await passes.reach("a")
        if added_again:
            passes.queue.add("a")
    async with passes.running():
        await passes.reach("aa")


async def test_a_key_that_was_put_off_runs_in_the_next_term():
    passes = Passes(3600)
    async with passes.running():
        passes.queue.add("a")
        await passes.reach("a")
    async with passes.running():
        await passes.reach("aa")

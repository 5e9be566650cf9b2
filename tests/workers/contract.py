"""What every Workers implementation does. A subclass supplies the fixture `site`."""

import asyncio
from dataclasses import replace

import pytest

from fissile.protocol.agent import AgentUnreachable
from fissile.workers.base import Autoscaling, Unrunnable
from tests.support.workers import PYTHON, order


class WorkersContract:
    async def test_a_claimed_worker_serves_and_outlives_its_group(self, site):
        group, changes, states = site.group(), [], []
        site.workers.subscribe(lambda old, new: changes.append((old, new)))
        site.workers.subscribe_groups(states.append)
        assert await site.workers.ensure(group) == []
        (warm,) = await site.filled(group)
        assert (warm.namespace, warm.owner_uid, warm.revisions) == (site.namespace, site.owner["uid"], frozenset())
        assert (site.state(group).size, site.state(group).error) == (1, "")

        worker = await site.serving(group)
        assert (worker.name, worker.revisions, worker.ready) == (warm.name, {"hello-1"}, True)
        (refill,) = await site.filled(group)
        assert refill.name != worker.name

        states.clear()
        await site.workers.remove(site.namespace, group.name)
        await site.workers.remove(site.namespace, group.name)
        await site.until(lambda: site.workers.all() == [worker] and not site.workers.groups())
        assert group.name in {state.name for state in states}
        assert await site.evaluate(worker, "6 * 7") == 42

        await site.workers.stop(worker)
        await site.until(lambda: not site.workers.all())
        await site.workers.stop(worker)
        await site.workers.assign(worker, ["hello-2"], claim=True)
        assert not site.workers.all()
        with pytest.raises(AgentUnreachable):
            await site.workers.agent(replace(worker, address="")).state()
        # Each change starts from where the last one ended.
        history = [change for change in changes if (change[0] or change[1]).key == worker.key]
        assert [old for old, _ in history] == [None, *(new for _, new in history[:-1])]
        assert history[-1][1] is None

    async def test_a_new_template_replaces_warm_workers_and_spares_claimed_ones(self, site):
        group = site.group()
        claimed = await site.serving(group)
        variables = ({"name": "COLOUR", "value": "blue"},)
        group = replace(group, version="v2", template=replace(PYTHON, variables=variables))
        await site.workers.ensure(group)
        (worker,) = await site.filled(group)
        await site.specialize(worker, order())
        await site.workers.assign(worker, ["hello-1"], claim=False)
        assert await site.evaluate(worker, "os.environ['COLOUR']") == "blue"
        assert await site.evaluate(claimed, "os.environ.get('COLOUR')") is None
        assert site.latest(claimed).version == "v1"
        await site.until(lambda: site.members(group) == [replace(worker, revisions={"hello-1"})])

    async def test_an_autoscaling_group_is_ready_once_loaded_and_goes_to_zero(self, site):
        group = site.group(size=None, autoscaling=Autoscaling(minimum=1, maximum=1, metrics=()))
        await site.workers.ensure(group)
        (worker,) = await site.filled(group, having=lambda worker: worker.address)
        assert not worker.ready
        await site.specialize(worker, order())
        await site.filled(group)

        await site.workers.ensure(replace(group, size=0))
        await site.workers.ensure(group)
        await site.until(lambda: not site.workers.all() and site.state(group).size == 0)
        await site.workers.ensure(replace(group, size=1))
        await site.filled(group, having=lambda worker: worker.address)

    async def test_stopping_lets_an_open_call_finish_though_the_grace_period_is_zero(self, site):
        worker = await site.serving(site.group())
        agent = site.workers.agent(worker)
        # Longer than the two seconds that a kubelet grants in any case.
        call = asyncio.create_task(site.evaluate(worker, "time.sleep(3) or 'done'"))

        async def is_open():
            return call.done() or (await agent.state())["loads"][0]["calls"]

        await site.until(is_open)
        await site.workers.stop(worker)
        await site.until(lambda: not (now := site.latest(worker)) or (now.stopping and not now.ready))
        assert await call == "done"
        await site.until(lambda: not site.latest(worker))

    async def test_a_crashed_worker_stays_listed_and_says_why(self, site):
        worker = await site.serving(site.group())
        assert (await site.call(worker, "os._exit(7)"))[0] == 502
        await site.until(lambda: "exited with code 7" in (now := site.latest(worker)).error and not now.ready)
        await site.workers.stop(worker)
        await site.until(lambda: not site.latest(worker))

    async def test_a_worker_over_its_memory_is_ended_and_says_why(self, site):
        worker = await site.serving(site.group(template=replace(PYTHON, resources={"limits": {"memory": "100Mi"}})))
        assert (await site.call(worker, "[b'x' * (150 << 20), time.sleep(60)]"))[0] == 502
        await site.until(lambda: "out of memory" in (error := site.latest(worker).error) and "100Mi" in error)

    async def test_a_variable_from_a_missing_secret_is_a_problem(self, site):
        variable = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "a"}}}
        group = site.group(template=replace(PYTHON, variables=(variable,)))
        await site.workers.ensure(group)
        await site.until(lambda: any("absent" in one.error for one in [*site.workers.groups(), *site.workers.all()]))

    @pytest.mark.parametrize(
        ("changes", "reason", "cause"),
        [
            ({"podspecs": ({"hostNetwork": True},)}, "UnsafePodSpec", "hostNetwork"),
            ({"variables_from": ({"secretRef": {"name": "fission-internal-auth"}},)}, "UnsafePodSpec", "platform's"),
            ({"podspecs": ({"containers": [{"name": "typo"}]},)}, "InvalidPodSpec", "name it 'python'"),
            ({"resources": {"limits": {"memory": "lots"}}}, "InvalidPodSpec", "quantit"),
            ({"image": "builtin:cobol"}, "InvalidImage", "builtin:python"),
        ],
    )
    async def test_an_unrunnable_group_is_refused(self, site, changes, reason, cause):
        with pytest.raises(Unrunnable, match=cause) as refusal:
            await site.workers.ensure(site.group(template=replace(PYTHON, **changes)))
        assert refusal.value.reason == reason
        assert not site.workers.groups()

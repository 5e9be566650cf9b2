"""From this commit to an earlier one and forward again, with the real engine."""

import itertools
import time

import pytest

from fissile.model import names
from fissile.model.kinds import DEPLOYMENT
from tests.faults.earlier import Earlier
from tests.faults.functions import deploy_steady
from tests.faults.pods import await_gone, evict, name_of, ready_since
from tests.faults.traffic import Traffic, echo
from tests.support.waiting import wait_for

LEAST_CALLS = 10_000


def agent_of(pod):
    return pod["spec"]["containers"][-1]["image"]


class Upgrades:
    @pytest.mark.long
    @pytest.mark.timeout(1800, func_only=True)
    def test_a_rollback_and_an_upgrade_fail_no_call_and_renew_the_workers(self, prod, images, site, tmp_path):
        earlier = Earlier(tmp_path)
        (old, _), new = earlier.push(images, "platform", "python"), images.reference("platform")
        assert old != new, f"{earlier.commit} has the same services as this commit; name another"
        steady = deploy_steady(site)
        # With one worker each, whose loss would show as a cold start.
        singles = [site.deploy(steady.env, echo(), requestsPerPod=8, concurrency=1) for _ in range(3)]

        def workers(*functions):
            return [pod for name in functions for pod in prod.workers(site.namespace, **{names.FUNCTION_NAME: name})]

        def move_to(image):
            """Gives when each warm worker answered its last call, counted from the first new executor."""
            warm, began = {name: name_of(*workers(name)) for name in singles}, time.monotonic()
            prod.stack.up()
            print(f"`pulumi up` took {time.monotonic() - began:.0f} s; so far {traffic.summary()}", flush=True)
            services = prod.api.items(DEPLOYMENT.path(prod.namespace))
            assert {one["spec"]["template"]["spec"]["containers"][0]["image"] for one in services} == {image}
            started = min(map(ready_since, prod.pods("executor")))
            traffic.flows()

            def last_calls():
                calls = (reversed(traffic.answered(name)) for name in singles)
                last = (next(call for call in each if call.answer["pod"] == warm[call.name]) for each in calls)
                return sorted(call.began - started for call in last)

            assert min(last_calls()) > 0, "a warm worker did not outlive the old executors"
            return last_calls

        def all_run(image):
            pods = prod.workers(site.namespace, **{names.ENVIRONMENT_NAME: steady.env})
            assert set(map(agent_of, pods)) == {image}, [(name_of(pod), agent_of(pod)) for pod in pods]
            return True

        with Traffic(prod.url, [*steady.names, *singles], callers=6, pause=0.06) as traffic:
            with earlier.checked_out(prod.stack):
                move_to(old)
            # The earlier commit may not replace workers itself, and the upgrade must find only its own.
            pool = {names.ENVIRONMENT_NAME: steady.env, names.MANAGED: "true"}
            site.until(lambda: set(map(agent_of, prod.workers(site.namespace, **pool))) == {old}, "an earlier pool")
            for pod in (ours := [pod for pod in workers(steady.pooled, *singles) if agent_of(pod) == new]):
                evict(prod, pod)
            await_gone(prod, ours)
            site.until(lambda: all_run(old) and all(map(workers, singles)), "the earlier commit's workers")
            traffic.flows()

            last_calls = move_to(new)
            wait_for(lambda: all_run(new), "the old agents to be replaced", 300)
            wait_for(lambda: len(traffic.calls) >= LEAST_CALLS, f"{LEAST_CALLS} calls", 300)
        print(f"with {earlier.commit}: {traffic.summary()}")
        print("old workers left", [round(left) for left in last_calls()], "s after the first new executor was ready")
        assert traffic.failures == []
        assert min(later - sooner for sooner, later in itertools.pairwise(last_calls())) > 1

import sys

import pytest

from tests.serving.by_need import APP, COMPUTES, CORES, ByNeed, busy_callers
from tests.support import nodes
from tests.support.site import Site

pytestmark = pytest.mark.skipif(sys.platform != "linux" or CORES < 2, reason="it takes Linux's counters and two cores")


class TestEmbedded(ByNeed):
    def test_a_deployment_grows_with_the_cores_that_it_uses(self, site, env):
        name = site.deploy(env, COMPUTES, strategy={"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 2})
        with busy_callers(site, name, 4) as workers:
            site.until(lambda: len(workers) >= 2, "a second worker to answer")
        assert len(site.workers(name)) == 2

    def test_only_further_workers_are_forked_even_if_a_call_overtakes_the_trial(self, site):
        name = site.deploy(env := site.environment(poolsize=0), wait=False)
        site.call(name)
        assert {env in worker for worker in site.until(lambda: site.workers(name))} == {True}
        with site.gate() as gate:
            gate.send(name, 8)
            assert len(set(gate.wait_for(8))) == 8
            site.until(lambda: sum(name in worker for worker in site.workers(name)) >= 6, "the forks to be listed")


@pytest.mark.long
@pytest.mark.parametrize("style", ["handler", "app"])
def test_a_function_spills_to_another_runner_once_the_cores_of_one_are_full(tmp_path, style):
    with nodes.on_loopback(tmp_path, {}, runners=2) as platform, Site(platform.api.api, [platform.lb.url]) as site:
        env = site.environment(poolsize=2)
        name = site.deploy(env, APP, style="app") if style == "app" else site.deploy(env, COMPUTES)
        with busy_callers(site, name, 8 * CORES) as workers:
            site.until(lambda: len(workers) > 2 * CORES - 1, "workers for the cores of both runners")
        assert len(workers) <= 4 * CORES

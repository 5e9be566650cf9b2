import json
import signal

import pytest

from tests.serving.provisioned import Provisioned, provisioned, window
from tests.support import nodes
from tests.support.site import Site


class TestEmbedded(Provisioned):
    pass


def test_an_open_window_holds_after_a_kill(start_node):
    node = start_node()
    with Site(node.api, [node.url]) as site:
        name = site.deploy(site.environment(), provisionedConcurrency={"windows": [window(-3600, 7200, 2)]})
        before = provisioned(site, name, 2)
        node.stop(signal.SIGKILL)
        node.start()
        site.api = node.api
        assert not provisioned(site, name, 2) & before


@pytest.mark.long
def test_the_workers_of_a_lost_runner_start_on_another(tmp_path):
    with nodes.on_loopback(tmp_path, {}, runners=2) as platform, Site(platform.api.api, [platform.lb.url]) as site:
        name = site.deploy(site.environment(), idletimeout=1, provisionedConcurrency={"target": 3})
        site.reports(name, "Provisioned", "True", "ProvisionedSatisfied")
        site.until(lambda: len(site.workers(name)) == 3, "three workers in all")
        for runner in platform.runners:
            before = site.workers(name)
            runner.stop(signal.SIGKILL)
            site.until(lambda: len(site.workers(name)) == 3 and site.holds(name, "Provisioned"), "three again")
            runner.launch().ready()
            if site.workers(name) != before:
                break
        else:
            pytest.fail("neither runner held its workers")


def test_the_limits_of_a_function_and_of_its_namespace(start_node):
    limits = {"provisionedPerFunction": 2, "provisionedPerNamespace": 2}
    node = start_node(variables={"FISSILE_EXECUTOR_SETTINGS": json.dumps(limits)})
    with Site(node.api, [node.url]) as site:
        large = site.deploy(env := site.environment(), provisionedConcurrency={"target": 9})
        assert "provisionedPerFunction" in site.reports(large, "Provisioned", "True", "ProvisionedClamped").message
        provisioned(site, large, 2)
        provisioned(site, site.deploy(env, provisionedConcurrency={"target": 1}), 1)
        provisioned(site, large, 1)
        assert "provisionedPerNamespace" in site.holds(large, "Provisioned").message

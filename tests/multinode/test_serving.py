"""What holds for functions on one node and on a cluster holds through a load balancer, here with no secret given."""

import pytest

from fissile.model.kinds import ENVIRONMENT, FUNCTION, PACKAGE
from tests.serving.scenarios import OwnWorkers, Revisions
from tests.support import nodes
from tests.support.command_server import SOURCE
from tests.support.site import Site
from tests.support.waiting import wait_for

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    # One runner, as `concurrency` counts for each.
    with nodes.on_loopback(tmp_path_factory.mktemp("nodes"), {}, runners=1) as platform:
        yield platform


@pytest.fixture
def site(platform):
    with Site(platform.api.api, [platform.lb.url]) as site:
        yield site


@pytest.fixture
def env(site):
    return site.environment(poolsize=2)


class TestThroughABalancer(Revisions, OwnWorkers):
    def test_an_idle_function_meets_its_changed_environment_on_the_next_call(self, site):
        """Here it is tried at once."""
        env = site.environment()
        name = site.deploy(env, idletimeout=1)
        site.idle_out(name)
        container = {"name": env, "env": [{"name": "EDITION", "value": "second"}]}
        site.patch(ENVIRONMENT, env, spec={"runtime": {"container": container}})
        site.loaded(name)
        assert site.call(name)["variables"]["EDITION"] == "second"


def test_the_api_node_builds_and_the_balancer_keeps_time(platform, tmp_path):
    (tmp_path / "main.py").write_text("def main(): print('built and called', flush=True); return ''")
    (tmp_path / "requirements.txt").write_text("")
    platform.api.cli("deploy", tmp_path, "--name", "ticks", "--build")
    assert platform.api.read(PACKAGE, platform.api.read(FUNCTION, "ticks").spec.package.ref.name).status.build_log
    platform.api.cli("timer", "create", "--name", "often", "--function", "ticks", "--cron", "@every 1s")
    wait_for(lambda: "built and called" in platform.api.cli("fn", "log", "--name", "ticks").stdout, "a tick", 60)
    platform.api.cli("timer", "delete", "--name", "often")
    platform.api.cli("fn", "test", "--name", "ticks")
    platform.api.cli("check")


@pytest.mark.long
def test_a_runner_runs_a_command_and_stops_it_in_order(platform, tmp_path):
    (tmp_path / "server.py").write_text(SOURCE)
    platform.api.cli("deploy", tmp_path / "server.py", "--name", "served", "--command", "python server.py")
    reply = wait_for(lambda: (one := platform.lb.call("/served/cart")).status == 200 and one)
    assert (reply.json()["path"], reply.json()["host"]) == ("/cart", platform.lb.url.removeprefix("http://"))
    platform.api.cli("fn", "update", "--name", "served", "--fntimeout", "30")
    wait_for(lambda: "stopped in order" in platform.api.cli("fn", "log", "--name", "served").stdout, "a stop", 60)

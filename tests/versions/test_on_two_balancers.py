"""Releases through two load balancers, of which one leads, and a runner."""

import signal

import pytest

from fissile.model.kinds import FUNCTION_ALIAS
from tests.support import nodes
from tests.support.site import Site
from tests.support.waiting import wait_for
from tests.versions import scenarios
from tests.versions.scenarios import shop  # noqa: F401

pytestmark = [pytest.mark.full, pytest.mark.long]


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    with nodes.on_loopback(tmp_path_factory.mktemp("nodes"), {}, runners=1) as platform:
        port, metrics_port = nodes.free_ports(2)
        variables = platform.lb.variables | {"FN_PORT": str(port), "FISSILE_METRICS_PORT": str(metrics_port)}
        variables["FISSILE_HOME"] = str(home := platform.folder / "second")
        second = nodes.Member(home, variables, f"http://127.0.0.1:{port}", f"http://127.0.0.1:{metrics_port}")
        try:
            platform.second = second.launch().ready()
            wait_for(lambda: second.figure("fissile_runner_up") == 1, "the runner")
            yield platform
        finally:
            nodes.stop_all([second])


@pytest.fixture
def site(platform, fissile, monkeypatch):
    monkeypatch.setenv("FISSILE_HOME", str(platform.api.home.root))
    with Site(platform.api.api, [platform.lb.url, platform.second.url]) as site:
        yield site


@pytest.fixture
def env(site):
    return site.environment(poolsize=2)


class TestOnTwoBalancers(scenarios.UnderLoad, scenarios.Versions, scenarios.OwnWorkers):
    pass


def test_a_move_is_not_over_while_one_router_lags(platform, site, shop):  # noqa: F811
    for code in ("one", "two"):
        shop.publish(code)
    shop("alias create --function SHOP --name prod --version v1")
    prod = shop.expose()
    platform.second.process.send_signal(signal.SIGSTOP)
    try:
        shop("alias update --function SHOP --name prod --version v2 --wait=false")
        site.until(lambda: site.call(prod)["code"] == "two", "the first router to move")
        assert "Moving" in shop.refuses("alias wait --function SHOP --name prod --for condition=Ready --timeout 1s")
    finally:
        platform.second.process.send_signal(signal.SIGCONT)
    site.reports(f"{shop.name}.prod", "Ready", "True", kind=FUNCTION_ALIAS)
    assert site.call(prod, router=1)["code"] == "two"

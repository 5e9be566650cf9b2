"""The scenarios with an api node that has the database, a load balancer and a runner."""

import pytest

from tests.invocations import scenarios
from tests.support import nodes
from tests.support.site import Site

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    with nodes.on_loopback(tmp_path_factory.mktemp("nodes"), {}, runners=1) as platform:
        yield platform


@pytest.fixture
def site(platform):
    with Site(platform.api.api, [platform.lb.url]) as site:
        yield site


@pytest.fixture(scope="module")
def env(platform):
    with Site(platform.api.api, [platform.lb.url]) as site:
        yield site.environment(poolsize=2)


class TestThroughABalancer(scenarios.Delivery, scenarios.Sdk, scenarios.History):
    pass

"""The scenarios on the embedded node, with no setting."""

import pytest

from tests.invocations import scenarios
from tests.support.site import Site


@pytest.fixture
def site(node):
    with Site(node.api, [node.url]) as site:
        yield site


@pytest.fixture
def neighbour(node):
    with Site(node.api, [node.url], namespace="neighbour") as site:
        yield site


@pytest.fixture(scope="module")
def env(node):
    with Site(node.api, [node.url]) as site:
        yield site.environment(poolsize=2)


class TestAsyncCalls(scenarios.Delivery, scenarios.Queueing, scenarios.History, scenarios.Tenants):
    pass


class TestSdk(scenarios.Sdk, scenarios.Recursion, scenarios.FissionState):
    pass

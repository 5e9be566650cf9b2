import pytest

from tests.support.site import Site


@pytest.fixture
def site(node):
    with Site(node.api, [node.url]) as site:
        yield site


@pytest.fixture
def env(site):
    return site.environment(poolsize=2)

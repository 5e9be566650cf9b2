import pytest

from tests.serving.scenarios import Scenarios
from tests.support.site import Site


@pytest.fixture
def site(node):
    site = Site(node.api, [node.url])
    yield site
    site.close()


@pytest.fixture
def env(site):
    return site.environment(poolsize=2)


class TestEmbedded(Scenarios):
    pass

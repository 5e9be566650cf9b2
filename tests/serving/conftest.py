import pytest


@pytest.fixture
def env(site):
    return site.environment(poolsize=2)

import pytest

from tests.support.stores import LOCAL_STORES, local_store


@pytest.fixture(params=LOCAL_STORES)
async def store(request, tmp_path):
    async with local_store(request.param, tmp_path) as store:
        yield store


@pytest.fixture
def namespace():
    return "team"


@pytest.fixture
def other_namespace():
    return "other-team"

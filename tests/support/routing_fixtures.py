"""For the conftest of a folder whose tests run a router in their own process. This `site` replaces the node's."""

import pytest
import uvloop

from tests.support.routing import scripted_site


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def site(tmp_path):
    async with scripted_site(tmp_path) as site:
        yield site


@pytest.fixture
async def router(site):
    return await site.start_router()

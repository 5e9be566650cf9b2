from tests.support.routing_fixtures import pytest_asyncio_loop_factories, router, site  # noqa: F401

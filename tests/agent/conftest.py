import pytest
import uvloop

from fissile.environments.catalog import BUILTINS
from fissile.environments.conformance.server import Server


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
def python():
    """The real Python environment, on its Unix sockets."""
    with Server(BUILTINS["python"].server_command()) as server:
        yield server

import pytest

from tests.logs.nodes import Node


@pytest.fixture
def host(tmp_path):
    yield (node := Node(tmp_path))
    node.collector.close()

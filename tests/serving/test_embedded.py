import signal

import pytest

from fissile.base.errors import UserError
from fissile.model.kinds import FUNCTION
from tests.serving.scenarios import BROKEN, Scenarios
from tests.support.site import Site


@pytest.fixture
def neighbour(node):
    with Site(node.api, [node.url], namespace="other") as site:
        yield site


class TestEmbedded(Scenarios):
    pass


def test_the_last_good_revision_cold_starts_after_a_failed_update_and_a_kill(start_node):
    node = start_node()
    path = node.function("hello", "def main(): return 'good'")
    with pytest.raises(UserError, match="no such setting"):
        node.function("hello", BROKEN)
    failed = node.read(FUNCTION, "hello")
    node.stop(signal.SIGKILL)
    node.start()
    assert node.call(path).text == "good"
    # A new trial would have cleared the error and written it again.
    node.function("later", "def main(): return 'later'")
    assert node.read(FUNCTION, "hello") == failed

from pathlib import Path

import pytest

from tests.harness import network
from tests.support.environments import server_command

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.parametrize("language", ["node", "bash", "ruby", "php"])
def test_the_single_file_answers(start_node, language):
    server_command(language)
    (source,) = (EXAMPLES / language).glob("hello.*")
    with network.outside():  # The node installs Express at its first use.
        node = start_node()
        node.cli("fn", "create", "--name", "hello", "--env", language, "--code", source, "--url", "/hello")
        assert node.call("/hello").text == "Hello, world!\n"

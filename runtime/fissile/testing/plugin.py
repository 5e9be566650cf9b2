"""The pytest plugin. It is loaded wherever Fissile is installed, so it imports nothing of ours until it is used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from fissile.testing.node import Node


@pytest.fixture(scope="session")
def fissile_node(tmp_path_factory: pytest.TempPathFactory) -> "Iterator[Node]":
    """A throwaway Fissile node: `deploy(path)` code to it, and `call(path)` that code. `fissile_sdk` reaches it too."""
    from fissile.client import sdk_socket
    from fissile.testing.node import NAMESPACE, Node

    with (
        Node(tmp_path_factory.mktemp("fissile")) as node,
        sdk_socket.serving(node.api, NAMESPACE) as variables,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in variables.items():
            patch.setenv(name, value)
        yield node

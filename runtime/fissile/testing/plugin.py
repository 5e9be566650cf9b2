"""The pytest plugin. It is loaded wherever Fissile is installed, so it imports nothing of ours until it is used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from fissile.testing.node import Node


@pytest.fixture(scope="session")
def fissile_node(tmp_path_factory: pytest.TempPathFactory) -> "Iterator[Node]":
    """A throwaway Fissile node: `deploy(path)` code to it, and `call(path)` that code."""
    from fissile.testing.node import Node

    with Node(tmp_path_factory.mktemp("fissile")) as node:
        yield node

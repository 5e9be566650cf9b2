from tests.support.node import node, start_node  # noqa: F401

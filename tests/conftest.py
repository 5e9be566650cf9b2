import signal

from tests.support.node import node, start_node  # noqa: F401

# A run in the background inherits an ignored SIGINT, and would pass that on to the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

import gc
import signal

from tests.support.node import node, start_node  # noqa: F401
from tests.support.postgres import postgres  # noqa: F401
from tests.support.registry import registry  # noqa: F401
from tests.support.shell import fissile  # noqa: F401
from tests.support.site import site  # noqa: F401

# A run in the background inherits an ignored SIGINT, and would pass that on to the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked `long`")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("long") and (long := [item for item in items if item.get_closest_marker("long")]):
        items[:] = [item for item in items if item not in long]
        config.hook.pytest_deselected(items=long)


def pytest_collection_finish():
    # A full garbage collection would scan every test and module. On a busy machine that stalls an event loop for long
    # enough to trip the product's own timeouts.
    gc.collect()
    gc.freeze()

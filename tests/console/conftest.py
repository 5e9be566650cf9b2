import pytest

from tests.support.console import Console, chromium, inaccessible, signed_in


@pytest.fixture(scope="module")
def console(node):
    with Console(node.variables) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, console):
    """Whatever it shows at the test's end must be accessible."""
    with signed_in(browser, console) as opened:
        yield opened
        assert inaccessible(opened) == []

"""Every screen, with something on it, in both themes and at both widths."""

import pytest

from tests.console.screenshots import each_screen
from tests.console.shop import shop
from tests.support.console import Console, inaccessible


@pytest.mark.full
@pytest.mark.long
@pytest.mark.timeout(600)
def test_each_is_accessible_and_fits_its_width(browser, tmp_path):
    with shop(tmp_path) as (node, screens), Console(node.variables) as console:
        for name, page in each_screen(browser, console, screens):
            assert inaccessible(page) == [], name
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
            if name.startswith("triggers"):
                cells = page.get_by_role("table", name="Queues").get_by_role("cell").all_text_contents()
                assert (cells[2], "503" in cells[4]) == ("40", True)

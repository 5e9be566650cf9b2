"""`python -m tests.console.screenshots FOLDER`: every screen of the sample shop, in both themes and at both widths."""

import sys
import tempfile
from itertools import product
from pathlib import Path

from tests.console.shop import shop
from tests.support.console import DESKTOP, PHONE, Console, chromium, has_loaded, signed_in


def each_screen(browser, console, screens):
    """Gives a name for each view, and the page while it shows that."""
    for theme, viewport in product(("light", "dark"), (DESKTOP, PHONE)):
        with signed_in(browser, console, color_scheme=theme, viewport=viewport) as page:
            for name, path in screens.items():
                page.goto(f"/n/default{path}")
                has_loaded(page)
                if name == "test":
                    page.get_by_label("Path and query").fill("/products/teapot")
                    page.get_by_role("button", name="Send").click()
                    page.get_by_text("looking up teapot").wait_for()
                yield f"{name}-{theme}-{viewport['width']}", page


def main(out):
    with (
        tempfile.TemporaryDirectory() as folder,
        shop(Path(folder)) as (node, screens),
        Console(node.variables) as console,
        chromium() as browser,
    ):
        for name, page in each_screen(browser, console, screens):
            page.screenshot(path=Path(out, f"{name}.png"), full_page=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The generated pages say what the source does."""

import pytest

from tools import reference


@pytest.mark.parametrize("name", reference.names())
def test_the_reference_is_current(name):
    assert (reference.FOLDER / f"{name}.md").read_text(encoding="utf-8") == reference.generate(name), "run: make docs"

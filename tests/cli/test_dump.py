import zipfile
from pathlib import Path

import pytest


@pytest.mark.long
def test_a_dump_holds_no_short_or_escaped_value_that_an_error_repeats(fissile, live):
    Path("hi.py").write_text("import os\nraise ValueError([os.environ['PIN'], os.environ['KEY']])\n")
    failed = fissile.run(r"fn create --name hi --env python --code hi.py --env-var PIN=k9x2 --env-var 'KEY=back\slash'")
    assert "ValueError" in failed.err
    with zipfile.ZipFile(fissile("support dump").out.strip()) as dump:
        functions = dump.read("functions.yaml").decode()
    assert [text in functions for text in ("ValueError", "k9x2", "slash")] == [True, False, False]

"""`make docs`, or `python -m tools.reference [PAGE...]`."""

import sys

from tools.reference import FOLDER, generate, names

for name in sys.argv[1:] or names():
    (FOLDER / f"{name}.md").write_text(generate(name), encoding="utf-8")

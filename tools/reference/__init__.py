"""The generated pages of docs/reference. Each module here has `page()`, which gives the page of its name."""

import importlib
import pkgutil
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
NOTICE = "<!-- Generated. To update: make docs -->"


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def generate(name: str) -> str:
    return str(importlib.import_module(f"{__name__}.{name}").page())

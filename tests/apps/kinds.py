"""The kinds of project in `projects/`. Each module has `LANGUAGE`, `create(folder)` and `check(browser, url)`."""

import importlib
from pathlib import Path

import pytest

NAMES = sorted(path.stem for path in Path(__file__).with_name("projects").glob("[a-z]*.py"))


def load(name):
    return importlib.import_module(f"tests.apps.projects.{name}")


def parameters(*quick):
    """Every kind. Only these run without `--long`."""

    def marks(name):
        return [pytest.mark.long] * (name not in quick) + [pytest.mark.full] * (load(name).LANGUAGE != "python")

    return [pytest.param(name, marks=marks(name)) for name in NAMES]

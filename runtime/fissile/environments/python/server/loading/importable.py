"""Lets another Python process import a function's module by the name that it has here.

Pickle refers to functions and classes by that name, so `spawn`, `forkserver` and the like need it. They pass on
`sys.path`, which therefore gets a folder with a stub for each module that is not found under its own name.
"""

import contextlib
import functools
import os
import sys
import tempfile
from pathlib import Path

_SERVE = str(Path(__file__).parents[2] / "serve.py")


def publish_file(name: str, file: Path) -> None:
    _publish(name, f"{_part('loading.sourcefile')}.run({_path(file)}, globals())\n")


def publish_package(name: str, folder: Path, private: set[str]) -> None:
    _publish(name, f"{_part('loading.importing')}.PrivatePackage(__name__, {_path(folder)}, {private!r})\n")


def _part(name: str) -> str:
    return f"__import__('runpy').run_path({_SERVE!r})['import_part']({name!r})"


def _path(path: Path) -> str:
    return f"__import__('pathlib').Path({str(path)!r})"


def _publish(name: str, source: str) -> None:
    with contextlib.suppress(OSError):  # With nowhere to write, a function that spawns nothing still loads.
        (_folder() / f"{name}.py").write_text(source, "utf-8")


@functools.cache
def _folder() -> Path:
    folder = tempfile.mkdtemp(prefix="modules-", dir=os.environ.get("FISSILE_SOCKET_DIR"))
    sys.path.append(folder)
    return Path(folder)

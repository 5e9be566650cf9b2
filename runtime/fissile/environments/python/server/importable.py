"""Lets another Python process import a function's module by the name that it has here.

Pickle refers to functions and classes by that name, so `spawn`, `forkserver` and the like need it. They pass on
`sys.path`, which therefore gets a folder with a stand-in for each module that is not found under its own name.
"""

import contextlib
import functools
import os
import sys
import tempfile
from pathlib import Path

_FILE = """\
__file__ = {file!r}
exec(compile(__import__("pathlib").Path(__file__).read_bytes(), __file__, "exec", dont_inherit=True))
"""

_PACKAGE = """\
import pathlib, runpy
importing = runpy.run_path({serve!r})["import_part"]("importing")
importing.PrivatePackage(__name__, pathlib.Path({folder!r}), set({private!r}))
"""


def publish_file(name: str, file: Path) -> None:
    _publish(name, _FILE.format(file=str(file)))


def publish_package(name: str, folder: Path, private: set[str]) -> None:
    serve = Path(__file__).parent.with_name("serve.py")
    _publish(name, _PACKAGE.format(serve=str(serve), folder=str(folder), private=sorted(private)))


def _publish(name: str, source: str) -> None:
    with contextlib.suppress(OSError):  # With nowhere to write, a function that spawns nothing still loads.
        (_folder() / f"{name}.py").write_text(source, "utf-8")


@functools.cache
def _folder() -> Path:
    folder = tempfile.mkdtemp(prefix="modules-", dir=os.environ.get("FISSILE_SOCKET_DIR"))
    sys.path.append(folder)
    return Path(folder)

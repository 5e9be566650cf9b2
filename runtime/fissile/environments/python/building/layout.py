"""Where installed packages go in the result: beside the source, as Fission's runtimes expect.

What would share a name with the source goes to a folder later on the path, so that Python chooses between the two as
it does in a virtual environment.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

SCRIPTS, DISPLACED, PATH_FILE = ".fissile/bin", ".fissile/site-packages", "_fissile.pth"

_PYTHON_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*python.*\n")
_SHEBANG = b"#!/usr/bin/env python3\n"
_FINDS_CODE = b"""\
import os.path, site, sys
sys.path.insert(1, os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__)))))
site.addsitedir(sys.path[1])
"""
# These differ from one build to the next.
_INSTALLERS_OWN = ("uv_cache.json", "uv_build.json", "direct_url.json")


def make_relocatable(target: Path) -> None:
    """Makes the scripts run wherever the archive is unpacked, and removes what names the folders of this build."""
    (target / ".lock").unlink(missing_ok=True)
    for script in sorted(target.glob("bin/*")):
        if script.is_file() and (shebang := _PYTHON_SHEBANG.match(content := script.read_bytes())):
            preamble = b"" if b"__future__" in content else _FINDS_CODE  # nothing may come before that import
            script.write_bytes(_SHEBANG + preamble + content[shebang.end() :])
    if (target / "bin").is_dir():
        (target / SCRIPTS).parent.mkdir()
        (target / "bin").rename(target / SCRIPTS)
    for record in target.glob("*.dist-info/RECORD"):
        for name in _INSTALLERS_OWN:
            record.with_name(name).unlink(missing_ok=True)
        rows = []
        for row in record.read_text("utf-8").splitlines():
            path = row.rsplit(",", 2)[0]
            if path.startswith("bin/"):
                rows.append(f"{SCRIPTS}/{path.removeprefix('bin/')},,\n")
            elif path.rpartition(".dist-info/")[2] not in _INSTALLERS_OWN:
                rows.append(f"{path},,\n" if re.fullmatch(r"[^/]*\.pth|_[^/]*\.py", path) else f"{row}\n")
        record.write_text("".join(rows), "utf-8")


def remove_backports(target: Path, stdlib: Collection[str]) -> None:
    """In a virtual environment the standard library hides these. On PYTHONPATH they would hide it."""
    for path in list(target.iterdir()):
        if _module(path) in stdlib:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def displace(installed: Path, deploy: Path) -> list[str]:
    """The names in `installed` that `deploy` has too. It puts their folder on the path."""
    own = {_module(path) for path in deploy.iterdir()} - {""}
    names = [
        path.name
        for path in sorted(installed.iterdir())
        if path.name != ".fissile" and (_module(path) in own or os.path.lexists(deploy / path.name))
    ]
    if modules := sorted({_module(installed / name) for name in names} - {"", "__pycache__"}):
        print(f"the project and a dependency both have {', '.join(modules)}: the dependency's is in {DISPLACED}")
    if names:
        (deploy / PATH_FILE).write_text(f"{DISPLACED}\n", encoding="utf-8")
        names += [name for tops in _with_libraries(installed) if not tops.isdisjoint(names) for name in tops]
    return sorted(set(names))


def _with_libraries(installed: Path) -> Iterator[set[str]]:
    """A wheel's modules find its shared libraries by a relative path, as `PIL` does `pillow.libs`."""
    for record in installed.glob("*.dist-info/RECORD"):
        tops = {re.split("[/,]", row)[0] for row in record.read_text("utf-8").splitlines()}
        if libraries := {top for top in tops if top.endswith(".libs")}:
            yield libraries | {top for top in tops if _module(installed / top)}


def copy(installed: Path, destination: Path, displaced: Collection[str]) -> None:
    for path in installed.iterdir():
        folder = destination / DISPLACED if path.name in displaced else destination
        folder.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            shutil.copytree(path, folder / path.name, copy_function=shutil.copy, dirs_exist_ok=True)
        else:
            shutil.copy(path, folder)


def _module(path: Path) -> str:
    """What it is imported as."""
    name = path.name.partition(".")[0]
    is_code = path.suffix in (".py", ".so") or (path.is_dir() and not path.suffix)
    return name if is_code and name.isidentifier() else ""

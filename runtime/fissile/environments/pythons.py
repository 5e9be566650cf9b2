"""The Python interpreters on this machine, and the libraries that a server gets with each. These calls block."""

import functools
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PROBE = (
    "import os, sys, sysconfig, ssl, zlib; assert not sysconfig.get_config_var('Py_GIL_DISABLED'); "
    "assert sys.implementation.name == 'cpython'; "
    "print(*sys.version_info[:3]); print(os.path.realpath(sys.executable))"
)
PROBE_SECONDS = 10


class Interpreter(NamedTuple):
    release: tuple[int, ...]
    path: Path


def find(minor: str) -> Interpreter | None:
    """The newest release of a version such as `3.12`, on PATH or of pyenv, uv, asdf or mise."""
    found = []
    for path in _candidates(f"python{minor}"):
        with suppress(OSError, subprocess.TimeoutExpired):  # these are not cached, as they may pass
            found.append(_probe(real := path.resolve(), real.stat().st_mtime_ns))
    fitting = (one for one in found if one and ".".join(map(str, one.release[:2])) == minor)
    return max(fitting, key=lambda one: one.release, default=None)


def _candidates(name: str) -> Iterator[Path]:
    def folder(variable: str, default: str | Path) -> Path:
        return Path(os.path.expanduser(os.environ.get(variable) or default))  # noqa: PTH111 (this never raises)

    # A shim's version depends on the working folder.
    yield from (path / name for path in map(Path, os.get_exec_path()) if path.is_absolute() and path.name != "shims")
    yield Path(sys.base_prefix, "bin", name)
    data = folder("XDG_DATA_HOME", "~/.local/share")
    for versions in (
        folder("PYENV_ROOT", "~/.pyenv") / "versions",
        folder("UV_PYTHON_INSTALL_DIR", data / "uv/python"),
        folder("ASDF_DATA_DIR", "~/.asdf") / "installs/python",
        folder("MISE_DATA_DIR", data / "mise") / "installs/python",
    ):
        with suppress(OSError):
            yield from sorted(versions.glob(f"*/bin/{name}"))


@functools.cache
def _probe(path: Path, _modified: int) -> Interpreter | None:
    done = subprocess.run(
        [path, "-I", "-S", "-c", _PROBE], stdin=subprocess.DEVNULL, capture_output=True, timeout=PROBE_SECONDS
    )
    try:
        release, executable = os.fsdecode(done.stdout).splitlines()
        return Interpreter(tuple(map(int, release.split())), Path(executable))
    except ValueError:
        return None


def own_libraries(requirements: str) -> dict[str, str]:
    """Where this process has the listed distributions and what they need, by their paths in a site-packages."""
    from importlib import metadata

    links: dict[str, str] = {}
    wanted, seen = re.findall(r"^[\w.-]+", requirements, re.MULTILINE), set()
    while wanted:
        if (name := re.sub(r"[-_.]+", "-", wanted.pop()).lower()) in seen:
            continue
        seen.add(name)
        with suppress(metadata.PackageNotFoundError):
            found = metadata.distribution(name)
            # Parsing every description as an e-mail would take longer than all the rest.
            headers = (found.read_text("METADATA") or "").partition("\n\n")[0]
            wanted += re.findall(r"^Requires-Dist: ([\w.-]+)[^;\n]*$", headers, re.MULTILINE)
            files = [row.partition(",")[0] for row in (found.read_text("RECORD") or "").splitlines()]
            for top in _tops(files or (found.read_text("top_level.txt") or name).split()):
                links[top] = str(found.locate_file(top))
    return dict(sorted(links.items()))


def _tops(files: list[str]) -> set[str]:
    """Its outermost packages and files. A namespace package is not one, as other distributions share it."""
    packages = {file.removesuffix("/__init__.py") for file in files if file.endswith("/__init__.py")}
    tops = set()
    for parts in (file.split("/") for file in files):
        if parts[0] not in ("..", "") and "__pycache__" not in parts:
            folders = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
            whole = (folder for folder in folders if folder in packages or folder.endswith(".dist-info"))
            tops.add(next(whole, "/".join(parts)))
    return tops


def link_environment(folder: Path, links: dict[str, str]) -> None:
    """Makes a virtual environment of this interpreter that has only these libraries. It needs no index."""
    import compileall
    import venv

    with tempfile.TemporaryDirectory() as scratch:  # venv refuses a path with a colon, which a home may have
        venv.EnvBuilder(symlinks=True).create(scratch)
        shutil.copytree(scratch, folder, symlinks=True, dirs_exist_ok=True)
    folder.chmod(0o755)
    libraries = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for name, place in links.items():
        (libraries / name).parent.mkdir(parents=True, exist_ok=True)
        (libraries / name).symlink_to(place)
        # A lone module's bytecode is looked for beside the link, where a worker cannot write it.
        compileall.compile_file(libraries / name, quiet=2)

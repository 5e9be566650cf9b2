"""The cache of installed dependencies.

Invariants:
- A set appears whole or not at all, as builds may run at once. It never changes, so its name stands for its content.
- A set holds none of the project's own code. It lists the folders of the source that each build installs anew.
"""

import hashlib
import json
import os
import re
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from . import installers, layout, local
from . import tools as running
from .files import BuildError, read_text
from .local import LocalPackage
from .manifests import Manifest
from .tools import Tools

KEPT_SETS = 20
_MANIFESTS = {"pyproject.toml", "setup.py", "setup.cfg", "uv.lock", "uv.toml", "poetry.lock", "pipfile", "pipfile.lock"}
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".zip")


class DependencySet(NamedTuple):
    folder: Path

    @property
    def files(self) -> Path:
        return self.folder / "files"

    @property
    def local_packages(self) -> list[LocalPackage]:
        return [LocalPackage(*one) for one in json.loads((self.folder / "local.json").read_bytes())]


def fingerprint(manifest: Manifest, source: Path, tools: Tools) -> str:
    indexes = [os.environ.get(name) for name in running.INDEX_VARIABLES]
    settings = (tools.python, tools.version, sysconfig.get_platform(), indexes, manifest.file.name)
    digest = hashlib.sha256(repr(settings).encode())
    paths = {file for file in source.rglob("*") if file.name.lower() in _MANIFESTS or file.name.endswith(_ARCHIVES)}
    if manifest.kind == "requirements":
        paths |= {path.resolve() for path in _named_by(manifest.file, source, set())}
    elif manifest.export:
        paths.add(manifest.export)
    for file in sorted(path for path in paths if path.is_relative_to(source) and os.path.isfile(path)):  # noqa: PTH113
        digest.update(b"%b\0%d\0" % (bytes(file.relative_to(source)), file.stat().st_size))
        with file.open("rb") as content:
            while block := content.read(1024**2):
                digest.update(block)
    return digest.hexdigest()[:32]


def _named_by(requirements: Path, source: Path, seen: set[Path]) -> Iterator[Path]:
    """The file, those that it includes, and whatever else in them may be a path."""
    seen.add(requirements)
    yield requirements
    for line in re.sub(r"(^|\s)#.*", "", read_text(requirements)).splitlines():
        if included := re.match(r"\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)", line):
            other = (requirements.parent / included[1]).resolve()
            if other.is_file() and other not in seen:
                yield from _named_by(other, source, seen)
            continue
        for word in re.split(r"[\s=@\[;]+|file:", line):
            if 0 < len(word) < 255 and "\0" not in word and ("." in word or "/" in word):
                yield from (source / word, requirements.parent / word)


def find(sets: Path, key: str) -> DependencySet | None:
    """The newest, as a rebuild adds one."""
    if not (folders := sorted(sets.glob(f"{key}-*"))):
        return None
    try:
        os.utime(folders[-1])
    except FileNotFoundError:
        return None
    return DependencySet(folders[-1])


def make(sets: Path, key: str, manifest: Manifest, source: Path, tools: Tools) -> DependencySet:
    with tempfile.TemporaryDirectory(dir=sets, prefix=".") as scratch:
        target, draft = Path(scratch, "installed"), DependencySet(Path(scratch, "set"))
        target.mkdir()
        installers.install(manifest, source, target, tools)
        own = local.installed_in(target, source)
        uninstall = ("pip", "uninstall", "-q", "--python", tools.python, "--target", str(target), *own)
        if own and running.run(sets, *uninstall).returncode:
            raise BuildError(running.NOT_INSTALLED)
        layout.remove_backports(target, tools.stdlib)
        layout.make_relocatable(target)
        _compile(target, tools)
        draft.folder.mkdir()
        (draft.folder / "local.json").write_text(json.dumps(list(own.values())), encoding="utf-8")
        target.rename(draft.files)
        folder = draft.folder.rename(sets / f"{key}-{time.time_ns()}")
        with suppress(FileNotFoundError):  # another build has changed the folder, and the next one prunes it
            for old in sorted(sets.iterdir(), key=lambda path: -path.stat().st_mtime)[KEPT_SETS:]:
                old.rename(Path(scratch, old.name))  # so that a build that is ended leaves no part of a set
    return DependencySet(folder)


def _compile(target: Path, tools: Tools) -> None:
    # An archive does not keep exact times, so bytecode that depended on them would be redone at each cold start.
    options = ["-qq", "--invalidation-mode=checked-hash", "-x", f"^{re.escape(str(target))}/.*/tests/", "-s", target]
    subprocess.run([tools.python, "-I", "-W", "ignore", "-m", "compileall", *map(str, options), target])

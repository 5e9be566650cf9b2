"""The build: the source, with its dependencies installed beside it."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import layout, local, manifests, sets, tools, versions
from .files import BuildError, top_files
from .manifests import Manifest
from .sets import DependencySet
from .tools import Tools


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # uv writes to the same log
    source, deploy = (Path(os.environ[name]).resolve() for name in ("SRC_PKG", "DEPLOY_PKG"))
    try:
        with tempfile.TemporaryDirectory() as scratch:
            _build(source, deploy, Path(scratch), _tools())
    except BuildError as error:
        sys.exit(str(error))


def _tools() -> Tools:
    fresh = os.environ.get("FISSILE_BUILD_FRESH") == "1"
    if sys.argv[1:2] != ["--python"]:
        return Tools(sys.executable, ".".join(map(str, sys.version_info[:3])), sys.stdlib_module_names, fresh)
    script = "import sys; print('%d.%d.%d' % sys.version_info[:3], *sys.stdlib_module_names)"
    version, *stdlib = subprocess.check_output([sys.argv[2], "-ISc", script], text=True).split()
    return Tools(sys.argv[2], version, frozenset(stdlib), fresh)


def _build(source: Path, deploy: Path, scratch: Path, using: Tools) -> None:
    if source.is_file():
        shutil.copy(source, deploy)
        return
    if not versions.allows(declared := versions.declared(top_files(source)), using.version):
        raise BuildError(
            f"the project needs {versions.describe(declared)}, and this Environment has {using.version}: "
            "let `fissile deploy` choose the Environment, or name one with that version"
        )
    shutil.copytree(source, deploy, symlinks=True)
    if (manifest := manifests.find(source)) is None:
        print("no requirements.txt, pyproject.toml or Pipfile names a dependency: nothing to install")
        return
    if manifest.note:
        print(manifest.note)
    cache = Path(os.environ.get("FISSILE_BUILD_CACHE") or scratch, "python").absolute()
    (cache / "sets").mkdir(parents=True, exist_ok=True)
    tools.configure(cache)
    own = scratch / "own"
    dependencies = _install(manifest, source, deploy, own, cache / "sets", using)
    if manifests.is_installable(deploy) and all(one.path != local.ROOT for one in dependencies.local_packages):
        local.install_project(deploy, own, using)
    if own.exists():
        local.make_paths_relative(own, deploy)
        layout.make_relocatable(own)
        layout.copy(own, deploy, layout.displace(own, deploy))
    _add(dependencies, deploy)


def _install(manifest: Manifest, source: Path, deploy: Path, own: Path, cache: Path, using: Tools) -> DependencySet:
    """The packages that are part of the source go to `own`."""
    key = sets.fingerprint(manifest, source, using)
    if not using.fresh and (found := sets.find(cache, key)):
        if local.install(found.local_packages, deploy, own, using):
            print(f"the dependencies in {manifest.file.name} are unchanged: nothing to install")
            return found
        shutil.rmtree(own)
    print(f"installing the dependencies in {manifest.file.name}")
    made = sets.make(cache, key, manifest, source, using)
    local.install(made.local_packages, deploy, own, using)
    return made


def _add(dependencies: DependencySet, deploy: Path) -> None:
    """As a layer where the agent offers that, and with no copy if it holds the layer."""
    displaced = layout.displace(dependencies.files, deploy)
    if not (layer := os.environ.get("FISSILE_BUILD_LAYER")):
        layout.copy(dependencies.files, deploy, displaced)
        return
    key = hashlib.sha256(repr((dependencies.folder.name, displaced)).encode()).hexdigest()[:32]
    Path(layer, key).mkdir(parents=True)
    if key not in os.environ.get("FISSILE_BUILD_LAYERS", "").split():
        layout.copy(dependencies.files, Path(layer, key), displaced)

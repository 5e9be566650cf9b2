"""The cold start of a function that imports pandas, beside the time that Python takes to import it."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import cold
from benchmarks.figures import Figure
from benchmarks.installs import Install
from benchmarks.parts import Options
from benchmarks.processes import BenchmarkError, until
from fissile.client.packaging import archives, packing
from fissile.environments.catalog import BUILTINS
from fissile.model import kinds, names
from tests.harness import network
from tests.harness.shell import CACHE

REQUIREMENTS = "pandas==2.2.3\nnumpy==2.2.6\n"
SOURCE = """import time
import pandas

LOADED = repr(time.time())

def main():
    assert pandas.Series([1, 2, 3]).sum() == 6
    return LOADED
"""
CALLS = 5


def run(install: Install, options: Options) -> Iterator[Figure]:
    assert install.api
    folder = built(install.folder, SOURCE)
    imports = [python_seconds(folder, "import pandas") * 1000 for _ in range(CALLS)]
    yield (alone := Figure("`import pandas`", imports, "ms"))

    size = deploy(install, "heavy", folder, idletimeout=cold.IDLE_SECONDS)
    times = []
    for _ in range(CALLS):
        until(lambda: install.metric("fissile_preloaded_workers"), "a preloaded worker")
        times.append(cold.cold_start_ms(install, "heavy", 2))
    yield Figure("Cold start, preloaded", times, "ms", alone, at_most=0.1, notes=f"a zip of {size / 1e6:.0f} MB")
    until(lambda: install.metric("fissile_preloaded_workers"), "a preloaded worker")
    yield Figure("The waiting worker", [install.metric("fissile_preloaded_bytes") / 1e6], "MB", notes="resident")

    turned_off = {"metadata": {"annotations": {names.PRELOAD: "false"}}}
    install.api.patch(kinds.FUNCTION, install.namespace, "heavy", turned_off)
    yield Figure("Cold start, not preloaded", [cold.cold_start_ms(install, "heavy", 2)], "ms", alone)


def deploy(install: Install, name: str, folder: Path, **spec: object) -> int:
    """Returns the size of its zip, once it answers."""
    assert install.api
    packed = packing.pack_globs(["*"], folder)
    *rest, package, function = install.function(name, "", **spec)
    package["spec"]["deployment"] = archives.store(install.api, install.namespace, packed)
    install.create([*rest, package, function, install.route(name, name)])
    install.wait_for(f"/{name}")
    return packed.size


def built(scratch: Path, code: str) -> Path:
    """By the environment's own build script, on this machine's Python."""
    (source := scratch / "source").mkdir()
    (source / "requirements.txt").write_text(REQUIREMENTS)
    (source / "main.py").write_text(code)
    places = {"SRC_PKG": source, "DEPLOY_PKG": scratch / "built", "FISSILE_BUILD_CACHE": CACHE / "bench"}
    variables = os.environ | {name: str(path) for name, path in places.items()}
    with network.outside():
        done = subprocess.run(BUILTINS["python"].build_command(), env=variables, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"pandas could not be installed:\n{done.stdout}{done.stderr}")
    return scratch / "built"


def python_seconds(folder: Path, code: str, at_once: int = 1) -> float:
    # An ordinary install checks its bytecode by time, which is next to free, and not by hash as a build's is.
    command = [sys.executable, "--check-hash-based-pycs", "never", "-c", code]
    began = time.perf_counter()
    statuses = [process.wait() for process in [subprocess.Popen(command, cwd=folder) for _ in range(at_once)]]
    if any(statuses):
        raise BenchmarkError(f"`{code}` failed")
    return time.perf_counter() - began

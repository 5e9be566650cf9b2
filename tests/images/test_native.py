"""The modules that the platform's image compiles pass the tests of their pure versions."""

import os
import shutil
import subprocess
import sys

import pytest

from fissile.images import catalog, native
from tests.harness.shell import ROOT
from tests.support import libraries

SUITES = ["tests/http", "tests/router", "tests/agent", "tests/fuzz", "tests/fn", "tests/dispatch"]


@pytest.mark.full
@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_compiled_modules_behave_alike(tmp_path):
    for name, content in catalog.context(catalog.PLATFORM).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    tools = tmp_path / "tools"
    libraries.install(tools, "-r", tmp_path / "native/requirements.txt", "-c", tmp_path / "constraints.txt")
    shutil.copytree(catalog.PACKAGE, (compiled := tmp_path / "compiled") / "fissile")

    def python(path, *arguments):
        variables = os.environ | {"PYTHONPATH": str(path)}
        return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=variables, capture_output=True, text=True)

    built = python(tools, tmp_path / "native/build.py", tmp_path / "native/sources", compiled)
    assert not built.returncode, built.stdout + built.stderr
    assert len(list(compiled.rglob("*.so"))) == len(native.MODULES) + 1
    assert python(compiled, "-c", "from fissile.http import heads; print(heads.__file__)").stdout.endswith(".so\n")
    tested = python(compiled, "-m", "pytest", "-q", "-n2", "-m", "not full", *SUITES)
    assert not tested.returncode, tested.stdout[-20_000:]

"""Python's builds and versions, through the CLI and a node."""

import subprocess
import sys

import httpx
import pytest

from fissile.environments import pythons
from fissile.environments.catalog import BUILTINS
from fissile.model.builtins import PYTHON_VERSIONS
from fissile.model.kinds import PACKAGE
from tests.builder import index
from tests.environments.test_python_build import make_wheel
from tests.support.environments import write

MINOR = "{}.{}".format(*sys.version_info)


@pytest.mark.long
def test_a_save_reuses_the_packed_dependencies_and_a_rebuild_moves_them(node, tmp_path):
    make_wheel(tmp_path / "wheels", "1")
    project = write(tmp_path / "greeter", {"requirements.txt": "greeting"})
    layers = node.home.root / "build-caches" / "rebuilt" / "layers"

    def cli(*words):
        return node.cli(*words, "--namespace", "rebuilt", cwd=project)

    def deployed(mark):
        write(project, {"main.py": f"import greeting\ndef main(): return greeting.VERSION + {mark!r}"})
        return cli("deploy").stdout.strip()

    with index.serving(tmp_path / "wheels", "127.0.0.1") as server:
        variables = [f"--from-literal={one}" for one in ("PIP_NO_INDEX=1", f"PIP_FIND_LINKS={server.url}/")]
        cli("secret", "create", "--name", "fissile-build", *variables)
        url = deployed("a")
        packed = [(layer.name, layer.stat().st_ino) for layer in layers.iterdir()]
        make_wheel(tmp_path / "wheels", "2")
        assert httpx.get(deployed("b")).text == "1b"
        assert packed and [(layer.name, layer.stat().st_ino) for layer in layers.iterdir()] == packed
        [package] = node.api.list(PACKAGE, "rebuilt")
        cli("pkg", "rebuild", "--name", package["metadata"]["name"])
        assert httpx.get(url).text == "2b"
    assert httpx.get(deployed("c")).text == "2c"


def test_a_lone_file_keeps_its_name_through_a_build(node, tmp_path):
    source = write(tmp_path / "greet.py", "def main(): return 'hi'")
    node.cli("deploy", source, "--name", "named", "--build", "--namespace", "named")
    [package] = node.api.list(PACKAGE, "named")
    assert [package["spec"][side]["filename"] for side in ("source", "deployment")] == ["greet.py"] * 2


def test_the_nodes_own_packages_do_not_hide_a_missing_dependency(node, tmp_path):
    done = node.cli("deploy", write(tmp_path / "undeclared.py", "import yaml\ndef main(): ..."), check=False)
    assert done.returncode and "No module named 'yaml'" in done.stderr


def test_the_servers_environment_is_compiled_in_a_home_of_any_name(tmp_path):
    python = BUILTINS["python"].server_command(tmp_path / "a: b")[0]
    script = "import os, typing_extensions as module; print(os.path.exists(module.__spec__.cached))"
    assert subprocess.check_output([python, "-Bc", script], text=True, timeout=60) == "True\n"


def test_an_interpreter_is_found_where_its_manager_keeps_it(tmp_path, monkeypatch):
    for name, release in {"3.99.1": "3 99 1", "3.99.10": "3 99 10", "broken": "oops"}.items():
        write(tmp_path / "versions" / name / "bin/python3.99", f"#!/bin/sh\necho {release}; echo $0").chmod(0o755)
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))
    assert pythons.find("3.99") == ((3, 99, 10), tmp_path / "versions/3.99.10/bin/python3.99")
    assert pythons.find("3.98") is None


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("version", [one for one in PYTHON_VERSIONS if one != MINOR])
def test_a_function_follows_its_version_or_is_told_how_to_get_it(node, tmp_path, version):
    code = "import sys\ndef main(): return '%d.%d' % sys.version_info[:2]"
    project = write(tmp_path / f"on-{version}", {"main.py": code, ".python-version": version})
    done = node.cli("deploy", project, check=False, timeout=600)
    if not pythons.find(version):
        assert done.returncode and f"uv python install {version}" in done.stderr
        return
    assert done.returncode == 0, done.stderr
    assert httpx.get(url := done.stdout.strip()).text == version
    # It has an extension module, which loads only if the builder had the same version.
    write(project, {"requirements.txt": "msgspec", "main.py": f"import msgspec\n{code} + '!'"})
    node.cli("deploy", project, timeout=600)
    assert httpx.get(url).text == f"{version}!"
    write(project, {".python-version": MINOR})
    node.cli("deploy", project, timeout=600)
    assert httpx.get(url).text == f"{MINOR}!"

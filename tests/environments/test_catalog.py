import ast
import re
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fissile.environments.catalog import BUILTINS, ROOT, MissingInterpreter
from tests.support.environments import write

CONSTRAINTS = Path(__file__).parents[2] / "constraints.txt"
PYTHON = BUILTINS["python"].folder


def pins(text):
    return dict(re.findall(r"([\w.-]+)==([\w.]+)", text))


@pytest.mark.parametrize("name", ["node", "bash", "ruby", "php", "go"])
def test_a_missing_interpreter_says_what_to_install(name, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MissingInterpreter, match=f"needs `{name}` on PATH: run `apt install "):
        BUILTINS[name].server_command(tmp_path)


def test_a_failed_first_use_gives_the_cause_and_is_tried_again(monkeypatch, tmp_path):
    programs = write(tmp_path / "bin", {"node": "#!/bin/sh\necho $0", "npm": "#!/bin/sh\necho offline >&2; exit 1"})
    for program in programs.iterdir():
        program.chmod(0o755)
    monkeypatch.setenv("PATH", str(programs))
    with pytest.raises(MissingInterpreter, match=r"could not be set up .*\(offline\)"):
        BUILTINS["node"].server_command(tmp_path / "cache")
    (programs / "npm").write_text("#!/bin/sh\n: > installed")
    assert Path(BUILTINS["node"].server_command(tmp_path / "cache")[-1], "installed").exists()


def test_the_python_images_pin_what_the_project_pins():
    wanted = pins((PYTHON / "requirements.txt").read_text()) | pins((PYTHON / "Containerfile.builder").read_text())
    assert {"flask", "fastapi", "requests", "redis", "httplib2", "python-dateutil", "uv"} <= wanted.keys()
    assert wanted.items() <= pins(CONSTRAINTS.read_text()).items()


def test_the_python_image_lists_every_dependency_of_its_dependencies():
    listed = pins((PYTHON / "requirements.txt").read_text())
    installed = {canonicalize_name(found.name): found for found in metadata.distributions()}
    for name in listed.keys() & installed.keys():
        for needed in map(Requirement, installed[name].requires or ()):
            if not needed.marker or needed.marker.evaluate({"extra": ""}):
                assert canonicalize_name(needed.name) in listed, f"{name} needs {needed}"


@pytest.mark.parametrize("name", BUILTINS)
def test_a_server_and_its_builder_share_a_base_and_do_not_run_as_root(name):
    recipes = [(BUILTINS[name].folder / file).read_text() for file in ("Containerfile", "Containerfile.builder")]
    assert len({re.search(r"^ARG BASE=(\S+)$", recipe, re.MULTILINE)[1] for recipe in recipes}) == 1
    assert all("\nUSER 10001:10001\n" in recipe for recipe in recipes)


def test_no_server_imports_the_platform():
    for file in [*PYTHON.rglob("*.py"), *(ROOT / "bash").rglob("*.py")]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                # As many dots as there are folders above the file would leave the server's package.
                outside = r"\." * (len(file.relative_to(ROOT).parts) - 1)
                assert not re.match(rf"(from|import) (fissile|{outside})", ast.unparse(node)), file


def test_the_lock_file_names_no_registry():
    assert '"resolved"' not in (BUILTINS["node"].folder / "package-lock.json").read_text()

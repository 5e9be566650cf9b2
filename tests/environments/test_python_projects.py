"""What a Python build makes of installable projects, scripts and names that are taken twice."""

import itertools
import os
import shutil
import subprocess
import sys

import pytest

from fissile.environments.python.building import layout
from tests.builder.index import write_wheel
from tests.support import python_projects
from tests.support.environments import build, serving, write

BACKENDS = {
    "uv": '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n',
    "hatch": '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n',
    "setuptools": '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n',
}
PROJECT = '[project]\nname = "shop"\nversion = "1.5"\nscripts = { shop = "shop:show" }\n'
SETUP = """
from setuptools import setup
setup(name="shop", version="1.5", packages=["shop"], entry_points={"console_scripts": ["shop=shop:show"]}, %s)
"""
CODE = """
from importlib.metadata import version
def main(): return "%s " + version("shop")
def show(): print(main())
"""
long = pytest.mark.long


@pytest.fixture
def builds(tmp_path):
    """Gives the log, and the result in another place than it was built in."""
    numbers = itertools.count()
    (tmp_path / "wheels").mkdir()

    def run(files, prepare=lambda source: None, **options):
        folder = tmp_path / str(next(numbers))
        prepare(source := write(folder / "source", files))
        links = " ".join(map(str, (tmp_path / "wheels").iterdir())).replace(" ", ",")
        log = build("python", source, folder / "deploy", tmp_path / "cache", PIP_FIND_LINKS=links, **options)
        shutil.rmtree(source)
        return log, (folder / "deploy").rename(folder / "un packed") if (folder / "deploy").exists() else None

    return run


def script(deploy, name):
    path = f"{os.path.dirname(sys.executable)}:{os.defpath}"  # noqa: PTH120
    return subprocess.check_output([deploy / ".fissile/bin" / name], env={"PATH": path}, cwd="/", text=True).strip()


@pytest.mark.parametrize(
    ("folder", "files"),
    [
        ("src/shop", {"pyproject.toml": PROJECT + BACKENDS["uv"]}),
        ("src/shop", {"pyproject.toml": PROJECT + BACKENDS["uv"], "requirements.txt": "-e ."}),
        pytest.param("src/shop", {"pyproject.toml": PROJECT + BACKENDS["hatch"], "requirements.txt": "."}, marks=long),
        pytest.param("shop", {"pyproject.toml": PROJECT + BACKENDS["setuptools"]}, marks=long),
        pytest.param("lib", {"setup.py": SETUP % 'package_dir={"shop": "lib"}'}, marks=long),
    ],
)
def test_a_project_is_installed_in_place_and_never_from_the_cache(builds, folder, files):
    for word in ("old", "new"):
        own = {f"{folder}/__init__.py": CODE % word, "main.py": "from shop import main", "bin/shop": "mine"}
        log, deploy = builds(files | own)
        assert script(deploy, "shop") == f"{word} 1.5"
    assert "nothing to install" in log and (deploy / "bin/shop").read_text() == "mine"
    assert [path.parent for path in deploy.rglob("__init__.py")] == [deploy / folder]
    with serving("python", deploy) as server:
        assert server.call().text == "new 1.5"


@long
def test_a_library_that_needs_pkg_resources_gets_it(builds):
    _, deploy = builds({"requirements.txt": "gunicorn==20.1.0", "main.py": ""})
    command = [sys.executable, "-S", "-W", "ignore", "-m", "gunicorn", "--version"]
    assert "20.1.0" in subprocess.check_output(command, cwd=deploy, text=True)
    assert len(list(deploy.glob("setuptools-*.dist-info"))) == 1


def test_the_same_project_gives_the_same_files(builds):
    files = {"pyproject.toml": PROJECT + BACKENDS["uv"], "src/shop/__init__.py": CODE % ""}
    first, second = (
        {path.relative_to(deploy): path.read_bytes() for path in deploy.rglob("*") if path.is_file()}
        for _, deploy in (builds(files), builds(files))
    )
    assert first == second


def test_an_app_that_its_backend_cannot_package_still_builds(builds):
    log, deploy = builds({"pyproject.toml": PROJECT + BACKENDS["uv"], "main.py": ""})
    assert "the project itself cannot be installed" in log and (deploy / "main.py").exists()


@long
def test_a_dependency_that_setup_py_reads_from_a_file_is_followed(builds, tmp_path):
    for name in ("aaa_one", "aaa_two"):
        write_wheel(tmp_path / "wheels", name, "")
    setup = SETUP % 'install_requires=open("needs").read().split()'
    for name in ("aaa_one", "aaa_two"):
        _, deploy = builds({"setup.py": setup, "shop/__init__.py": "", "needs": name})
        assert [path.stem for path in deploy.glob("aaa_*.py")] == [name]


def test_a_workspaces_members_run_from_their_folders(builds):
    root = '[tool.uv.workspace]\nmembers = ["packages/*"]\n'

    def lock(source):
        python_projects.run(source, "uv", "lock", "--offline")

    for word in ("old", "new"):
        member = {"pyproject.toml": PROJECT + BACKENDS["uv"], "src/shop/__init__.py": CODE % word}
        log, deploy = builds({"pyproject.toml": root, "packages/shop": member}, lock)
        assert script(deploy, "shop") == f"{word} 1.5"
    assert "the dependencies in uv.lock are unchanged" in log


@pytest.mark.parametrize(
    ("own", "imported"),
    [
        ({"greeting.py": "WHO = 'project'"}, "project"),
        ({"greeting/__init__.py": "WHO = 'project'"}, "project"),
        ({"greeting/env.py": ""}, "dependency"),  # as `alembic init alembic` makes
    ],
)
def test_a_name_that_a_dependency_has_too_means_what_it_does_in_a_virtual_environment(builds, tmp_path, own, imported):
    write_wheel(tmp_path / "wheels", "greeting", "WHO = 'dependency'")
    main = "import greeting\ndef main(): return greeting.WHO"
    log, deploy = builds({"requirements.txt": "greeting", "main.py": main, **own}, PIP_NO_INDEX="1")
    assert "the project and a dependency both have greeting" in log
    assert {str(path.relative_to(deploy)) for path in [*deploy.glob("greeting.py"), *deploy.glob("greeting/*")]} == {
        *own
    }
    with serving("python", deploy) as server:
        assert server.call().text == imported


@pytest.mark.parametrize(("own", "displaced"), [("PIL/notes.txt", ["PIL", "pillow.libs"]), ("pillow.py", [])])
def test_a_wheels_shared_libraries_stay_beside_its_modules(tmp_path, own, displaced):
    files = {"PIL/_imaging.so": "", "pillow.libs/libjpeg.so": "", "pillow-1.dist-info/METADATA": ""}
    installed = write(tmp_path / "installed", files | {"pillow-1.dist-info/RECORD": ",,\n".join(files)})
    assert layout.displace(installed, write(tmp_path / "deploy", {own: ""})) == displaced


@pytest.mark.parametrize(
    ("export", "installed"),
    [
        ("aaa-main==0.1\naaa-extra==1.0", ["aaa_extra", "aaa_main"]),
        ("#    uv export --extra server\naaa-extra==1.0", ["aaa_extra", "aaa_main"]),
        ("#    uv export\naaa-extra==1.0", ["aaa_main"]),
    ],
)
def test_an_export_adds_the_extras_that_it_was_made_with(builds, tmp_path, export, installed):
    for name in ("aaa_main", "aaa_extra"):
        write_wheel(tmp_path / "index", name, "")
    project = '[project]\nname = "shop"\nversion = "1"\ndependencies = ["aaa-main"]\n'
    project += 'optional-dependencies = { server = ["aaa-extra"] }\n[tool.uv]\nno-index = true\n'
    project += f"find-links = {[str(folder) for folder in (tmp_path / 'index').iterdir()]}\n"
    files = {"pyproject.toml": project, "requirements.txt": export}
    _, deploy = builds(files, lambda source: python_projects.run(source, "uv", "lock", "--offline"))
    assert sorted(path.stem for path in deploy.glob("aaa_*.py")) == installed


@pytest.mark.parametrize("limit", ["7 days", "2026-01-01"])
def test_a_lock_that_was_made_with_its_authors_own_settings_is_not_stale(builds, limit):
    options = [f"--exclude-newer={limit}", f"--exclude-newer-package=a={limit}", "--exclude-newer-package=b=false"]
    options += ["--resolution=lowest-direct", "--prerelease=allow", "--fork-strategy=fewest", "--offline"]
    files = {"pyproject.toml": '[project]\nname = "shop"\nversion = "1"\n'}
    log, _ = builds(files, lambda source: python_projects.run(source, "uv", "lock", *options))
    assert "installing the dependencies in uv.lock" in log


def test_a_backport_does_not_hide_the_standard_library(builds, tmp_path):
    write_wheel(tmp_path / "wheels", "dataclasses", "")
    assert not list(builds({"requirements.txt": "dataclasses"}, PIP_NO_INDEX="1")[1].rglob("dataclasses.py"))


def test_a_build_refuses_another_python_than_the_declared_one(builds):
    log, _ = builds({".python-version": "3.9\n", "main.py": ""}, succeeds=False)
    assert "needs Python 3.9 (.python-version), and this Environment has {}.{}.".format(*sys.version_info) in log

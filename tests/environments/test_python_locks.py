"""Lock files, each made and read by its own tool."""

import http.server
import itertools
import shutil
import sys
import threading

import pytest

from fissile.environments.python.building.tools import public_index
from tests.builder import index
from tests.support import python_projects
from tests.support.environments import build, write

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

PROJECT = '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["iniconfig==2.0.0"]\n'
POETRY_1 = """
[tool.poetry]
package-mode = false
[tool.poetry.dependencies]
python = "^3.10"
iniconfig = "==2.0.0"
"""
POETRY_DEV = '[tool.poetry.group.dev.dependencies]\nsix = "*"\n'
PIPFILE = '[packages]\niniconfig = "==2.0.0"\n[dev-packages]\nsix = "*"\n'
# The manifest, its lock file, and what makes that.
TOOLS = {
    "uv": ("pyproject.toml", PROJECT + '[dependency-groups]\ndev = ["six"]\n', "uv.lock", "uv"),
    "poetry 1": ("pyproject.toml", POETRY_1 + POETRY_DEV, "poetry.lock", "poetry==1.8.5"),
    "poetry 2": ("pyproject.toml", PROJECT + POETRY_DEV, "poetry.lock", "poetry"),
    "pipenv": ("Pipfile", PIPFILE, "Pipfile.lock", "pipenv"),
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def builds(tmp_path, cache):
    numbers = itertools.count()

    def run(project, **options):
        folder = tmp_path / str(next(numbers))
        shutil.copytree(project, folder / "source")
        log = build("python", folder / "source", folder / "deploy", cache, PIP_FIND_LINKS="", **options)
        return log, sorted(path.stem for path in folder.glob("deploy/*.dist-info"))

    return run


@pytest.fixture(scope="module")
def mirror():
    """An index that notes what it is asked for, and sends the client on to the usual one."""
    usual = public_index()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.add(self.path)
            self.send_response(302)
            self.send_header("Location", usual + self.path.removeprefix("/simple"))
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = set(), f"http://127.0.0.1:{server.server_port}/simple"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("kind", TOOLS)
def test_a_lock_decides_through_the_builds_index_until_it_is_stale(kind, builds, mirror, tmp_path):
    name, text, lock, tool = TOOLS[kind]
    project = write(tmp_path / "project", {name: text})

    def relock(*arguments):
        python_projects.run(project, tool, *arguments, *(["--python", sys.executable] * (kind == "pipenv")))

    relock("lock")
    write(project, {name: text.replace("==2.0.0", ">=1")})
    log, _ = builds(project, succeeds=False, PIP_INDEX_URL=mirror.url)
    assert f"{tool.partition('==')[0]} lock" in log and "Traceback" not in log
    if kind == "pipenv":
        write(project, {name: text})
    else:  # these keep the locked release, though a newer one would do
        relock("lock", *["--no-update"] * (kind == "poetry 1"))
    write(project, {"requirements.txt": "iniconfig==1.1.1\n"})
    mirror.asked.clear()
    log, installed = builds(project, PIP_INDEX_URL=mirror.url, FISSILE_BUILD_FRESH="1")
    assert installed == ["iniconfig-2.0.0"] and "/simple/iniconfig/" in mirror.asked
    assert f"{lock} outranks requirements.txt" in log
    assert "nothing to install" in builds(project, PIP_INDEX_URL=mirror.url)[0]
    # As Windows saves them.
    write(
        project, {file: (project / file).read_text().replace("\n", "\r\n").encode("utf-8-sig") for file in (name, lock)}
    )
    log, installed = builds(project, PIP_INDEX_URL=mirror.url)
    assert f"installing the dependencies in {lock}" in log and installed == ["iniconfig-2.0.0"]


@pytest.mark.parametrize("files", [{"Pipfile": PIPFILE}, {"pyproject.toml": POETRY_1 + POETRY_DEV}])
def test_with_no_lock_the_tool_resolves_through_the_builds_index(files, builds, mirror, tmp_path):
    mirror.asked.clear()
    assert builds(write(tmp_path / "project", files), PIP_INDEX_URL=mirror.url)[1] == ["iniconfig-2.0.0"]
    assert "/simple/six/" in mirror.asked


@pytest.mark.parametrize("kind", ["uv", "poetry 1"])
def test_an_exact_python_release_takes_its_minor_version(kind, builds, tmp_path):
    name, text, _, tool = TOOLS[kind]
    project = write(tmp_path / "project", {name: text})
    other = "{}.{}.0".format(*sys.version_info)
    if kind == "uv":
        python_projects.run(project, tool, "lock")
        write(project, {"uv.lock": (project / "uv.lock").read_text().replace('">=3.10"', f'"=={other}"', 1)})
    write(project, {name: text.replace(">=3.10", f"=={other}").replace("^3.10", other)})
    assert builds(project)[1] == ["iniconfig-2.0.0"]


def test_a_package_from_an_index_that_the_project_names_comes_from_there(builds, tmp_path):
    index.write_wheel(tmp_path / "index", "inhouse", "")
    with index.serving(tmp_path / "index", "127.0.0.1", login="robot:opensesame") as server:
        named = f'[[tool.uv.index]]\nname = "own"\nurl = "{server.url}"\nexplicit = true\n'
        named += '[tool.uv.sources]\ninhouse = { index = "own" }\n'
        project = write(tmp_path / "project", {"pyproject.toml": PROJECT.replace('["', '["inhouse", "') + named})
        login = {"UV_INDEX_OWN_USERNAME": "robot", "UV_INDEX_OWN_PASSWORD": "opensesame"}
        python_projects.run(project, "uv", "lock", **login)
        assert builds(project, **login)[1] == ["inhouse-1.0", "iniconfig-2.0.0"]

"""What a Python project declares: its version, and the file that lists its dependencies."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fissile.base.errors import UserError
from fissile.client.deploy import interpreters, packing
from fissile.client.deploy.projects import Project
from fissile.environments.python.building import manifests, versions
from fissile.environments.python.building.files import MAX_BYTES, BuildError
from fissile.model.kinds import ENVIRONMENT
from tests.support.environments import write

NODE = {"python": "3.11.7", "python-3.10": "3.10.13", "python-3.12": "3.12.1", "python-3.13": "3.13.0"}
LISTED = '[project]\nname = "a"\ndependencies = ["flask"]\n'
LOCK = '[[package]]\nname = "a"\n[[package]]\nname = "flask"\n'
UV = {"pyproject.toml": LISTED, "uv.lock": LOCK}


def requires(text):
    return {"pyproject.toml": f'[project]\nrequires-python = "{text}"'}


def poetry(text):
    return {"pyproject.toml": f'[tool.poetry.dependencies]\npython = "{text}"'}


def chosen(folder, files, releases=NODE, environment="python", is_cluster=False):
    declared = interpreters.declared(write(folder, files))
    return interpreters.choose(declared, environment, releases, is_cluster=is_cluster)


@pytest.mark.parametrize(
    ("files", "release"),
    [
        (requires(">=3.9"), "3.11.7"),
        (requires(">=3.12"), "3.12.1"),
        (requires(">= 3.11.8, != 3.12.*"), "3.13.0"),
        (requires("~=3.10.0"), "3.10.13"),
        (requires("==3.12"), "3.12.1"),
        (requires(">=3.9") | {".python-version": "3.13\n3.10\n"}, "3.13.0"),
        (poetry("^3.10"), "3.11.7"),
        (poetry("~3.10"), "3.10.13"),
        (poetry(">=3.12 <4"), "3.12.1"),
        (poetry("~2.7 || 3.13.*"), "3.13.0"),
        (poetry("*"), "3.11.7"),
        ({".python-version": "# ours\r\n3.12\r\n".encode("utf-16")}, "3.12.1"),
        ({".python-version": "cpython@3.12", "runtime.txt": "python-3.10.2"}, "3.12.1"),
        ({".python-version": "3.12.4/envs/shop"}, "3.12.1"),
        ({".python-version": ">= 3.12, < 4 \n"}, "3.12.1"),
        ({".python-version": "shop-venv"}, "3.11.7"),
        ({".python-version": "3.12", ".fissileignore": ".python-version"}, "3.11.7"),
        ({"Runtime.txt": "Python-3.10.2\r\n".encode("utf-8-sig")}, "3.10.13"),
        ({"Pipfile": '[requires]\npython_version = "3.13"'}, "3.13.0"),
    ],
)
def test_the_default_stays_where_it_will_do(tmp_path, files, release):
    choice = chosen(tmp_path, files)
    assert (choice.release, choice.environment == "python") == (release, release == NODE["python"])


def test_a_single_release_takes_its_minor_version_and_says_so(tmp_path):
    assert chosen(tmp_path, {".python-version": "3.11.2"}).notes == (
        "Using Python 3.11.7 for Python 3.11.2 (.python-version), as any release of that minor version will do",
    )


@pytest.mark.parametrize(
    ("files", "options", "told"),
    [
        (requires(">=3.14"), {}, "the node has 3.10.13, 3.11.7, 3.12.1, 3.13.0.*`uv python install 3.14`"),
        (requires("<3.13"), {"releases": {"python": "3.13"}, "is_cluster": True}, "--only python-3.12,python-3.12-b"),
        (requires(">=3.12") | {".python-version": "3.11"}, {}, r"3.11 \(.python-version\) and >=3.12 \(pyproject"),
        (requires(">=3.13"), {"environment": "python-3-12"}, "Environment 'python-3-12' has 3.12.1"),
        ({"runtime.txt": "python-3.8.1"}, {}, "from 3.10 to"),
        ({".python-version": "pypy3.10-7.3"}, {}, "only the standard CPython"),
        ({".python-version": "3.13t"}, {}, "only the standard CPython"),
        (requires("newest"), {}, "'newest' in pyproject.toml is not a Python version"),
        ({"Pipfile": "[requires"}, {}, "Pipfile is not valid TOML"),
    ],
)
def test_a_version_that_is_not_at_hand_is_refused(tmp_path, files, options, told):
    with pytest.raises(UserError, match=told):
        chosen(tmp_path, files, **options)


def test_an_image_of_unknown_version_comes_after_one_that_is_known_to_do(tmp_path):
    releases = {"python": "", "python-3.12": "3.12"}
    assert chosen(tmp_path, requires(">=3.12.9"), releases).environment == "python-3-12"
    assert chosen(tmp_path, requires(">=3.13"), releases) == ("python", "", ())


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"^~=<>!|,. *3tx-", "3.12", "10", "rc1", "python-", "٣"]), max_size=8).map("".join))
def test_any_text_is_a_version_or_is_refused_by_its_file(text):
    try:
        declaration = versions.parse_pin("FILE", text)
    except BuildError as error:
        assert "FILE" in str(error)
    else:
        assert declaration is None or declaration.allows("3.12") in (True, False)


@pytest.mark.parametrize(
    ("files", "used", "is_built"),
    [
        (UV, "uv.lock", True),
        (UV | {"requirements.txt": "Flask==1 ; os_name != 'nt' \\\n --hash=sha256:00\n-e ."}, "uv.lock", True),
        (UV | {"requirements.txt": "#    uv export -o requirements.txt\ngone==1"}, "uv.lock", True),
        (UV | {"requirements.txt": "flask\ngunicorn"}, "requirements.txt", True),
        (UV | {"requirements.txt": "-r deploy.txt"}, "requirements.txt", True),
        (UV | {"requirements.txt": "git+ssh://git@example.test/us/tool.git@v1"}, "requirements.txt", True),
        (UV | {"requirements.txt": "-e ./libs/tool[fast]"}, "requirements.txt", True),
        (UV | {"requirements.txt": "-i https://example.test\n-e git+https://example.test/flask@v1"}, "uv.lock", True),
        ({"pyproject.toml": LISTED, "poetry.lock": LOCK, "requirements.txt": "flask"}, "poetry.lock", True),
        (
            {"Pipfile": "", "Pipfile.lock": '{"default": {"flask": {}}}', "requirements.txt": "flask"},
            "Pipfile.lock",
            True,
        ),
        ({"Pipfile": "", "requirements.txt": "flask"}, "requirements.txt", True),
        ({"Pipfile": "", "pyproject.toml": "[tool.ruff]"}, "Pipfile", True),
        ({"pyproject.toml": LISTED, "requirements.txt": "# nothing"}, "pyproject.toml", True),
        ({"pyproject.toml": '[project]\nname = "a"', "uv.lock": '[[package]]\nname = "a"'}, "uv.lock", False),
        ({"pyproject.toml": '[project]\nname = "a"\n[build-system]'}, "pyproject.toml", True),
        ({"setup.py": "import setuptools"}, "setup.py", True),
        ({"setup.py": "import sqlite3"}, None, False),
        ({"requirements.txt": "# nothing"}, "requirements.txt", False),
    ],
)
def test_which_file_lists_the_dependencies(tmp_path, files, used, is_built):
    manifest = manifests.find(write(tmp_path, files))
    assert (manifest and manifest.file.name, manifests.needs_build(tmp_path)) == (used, is_built)


def test_an_image_of_the_users_own_may_have_any_python(tmp_path):
    spec = {"version": 2, "runtime": {"image": "us/pypy"}}
    environment = ENVIRONMENT.parse(ENVIRONMENT.manifest("default", "pypy", spec=spec))
    api = SimpleNamespace(read=lambda *_: environment, target=SimpleNamespace(is_cluster=True))
    project = Project(write(tmp_path, {".python-version": "pypy3.10"}), "pypy", "", False)
    assert interpreters.fit(api, "default", project) == project


def test_a_manifest_has_a_largest_size(tmp_path):
    with (tmp_path / "pyproject.toml").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(BuildError, match="is over 32 MiB"):
        manifests.find(tmp_path)


def test_a_workspaces_member_is_not_built_without_its_lock(tmp_path):
    member = {"pyproject.toml": LISTED}
    write(tmp_path, {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["apps/*"]', "uv.lock": ""})
    with pytest.raises(UserError, match="member of the uv workspace"):
        packing.pack(Project(write(tmp_path / "apps/shop", member), "python", "", True))
    assert packing.pack(Project(write(tmp_path / "other", member), "python", "", True)).size


@pytest.mark.parametrize(
    ("environment", "is_built", "rules", "is_sent"),
    [
        ("node", True, "", False),
        ("node", False, "", True),
        ("python", True, "", True),
        ("node", True, "!node_modules", True),
    ],
)
def test_node_modules_is_not_sent_to_the_build_that_installs_it(tmp_path, environment, is_built, rules, is_sent):
    write(tmp_path, {"package.json": "{}", "node_modules/a.js": "", ".fissileignore": rules})
    assert (b"node_modules" in packing.pack(Project(tmp_path, environment, "", is_built)).rewound().read()) == is_sent

import itertools
import subprocess
import zipfile

import pytest
import uv

from tests.support.environments import build, serving, write

MAIN = "import greeting\ndef main(): return greeting.VERSION"
PYPROJECT = '[project]\nname = "mine"\nversion = "0"\ndependencies = ["greeting<2"]\n'


def make_wheel(folder, version, content=None):
    folder.mkdir(exist_ok=True, parents=True)
    info = f"greeting-{version}.dist-info"
    with zipfile.ZipFile(folder / f"greeting-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", f"VERSION = {content or version!r}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: greeting\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def builds(tmp_path):
    """Builds each source in a folder of its own, against an index of two wheels. Gives the log and the result."""
    for version in "12":
        make_wheel(tmp_path / "index", version)
    numbers = itertools.count()

    def run(files, prepare=lambda source: None, **options):
        folder = tmp_path / str(next(numbers))
        source = write(folder / "source", {"main.py": MAIN, **files})
        prepare(source)
        index = {"PIP_FIND_LINKS": str(tmp_path / "index"), "PIP_NO_INDEX": "1", "UV_OFFLINE": "1"}
        return build("python", source, folder / "deploy", tmp_path / "cache", **index, **options), folder / "deploy"

    return run


def installed(deploy):
    return (deploy / "greeting.py").read_text().split("'")[1]


def test_a_changed_handler_installs_nothing(builds, tmp_path):
    first, _ = builds({"requirements.txt": "greeting==1"})
    (tmp_path / "index").rename(tmp_path / "gone")
    second, deploy = builds({"requirements.txt": "greeting==1", "main.py": MAIN + " + '!'"})
    assert "+ greeting==1" in first
    assert second == "the dependencies in requirements.txt are unchanged: nothing to install\n"
    assert list(deploy.glob("__pycache__/greeting.*.pyc"))
    with serving("python", deploy) as server:
        assert server.call().text == "1!"


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "greeting==1\r\n".encode("utf-16")},
        {"Requirements.txt": "# é\r\ngreeting==1\r\n".encode("utf-8-sig")},
        {"pyproject.toml": PYPROJECT},
        {"pyproject.toml": PYPROJECT.replace("\n", "\r\n").encode("utf-8-sig")},
    ],
)
def test_manifests_work_as_people_save_them(builds, files):
    assert installed(builds(files)[1]) == "1"


def test_a_lock_file_is_obeyed(builds, tmp_path):
    def lock(source):
        options = ["--offline", "--no-index", "--no-cache", "-f", tmp_path / "index", "-P", "greeting==1"]
        subprocess.run([uv.find_uv_bin(), "lock", *options], cwd=source, check=True)

    assert installed(builds({"pyproject.toml": PYPROJECT.replace("<2", "")}, lock)[1]) == "1"


def test_files_that_the_manifest_names_count_as_dependencies(builds):
    for version in "12":
        _, deploy = builds({"requirements.txt": "-r more/base.txt", "more/base.txt": f"greeting=={version}"})
        assert installed(deploy) == version
    for content in ("old", "new"):
        manifest = {"requirements.txt": "./wheels/greeting-3-py3-none-any.whl"}
        _, deploy = builds(manifest, lambda source, content=content: make_wheel(source / "wheels", "3", content))
        assert installed(deploy) == content


@pytest.mark.parametrize(
    ("files", "cause"),
    [({"requirements.txt": "absent"}, "absent"), ({"pyproject.toml": "[project"}, "not valid TOML")],
)
def test_a_failure_names_its_cause_and_is_not_cached(builds, files, cause):
    for _ in range(2):
        log, _ = builds(files, succeeds=False)
        assert cause in log
        assert "Traceback" not in log


def test_settings_for_tools_are_not_dependencies(builds):
    log, deploy = builds({"pyproject.toml": "[tool.ruff]"})
    assert "nothing to install" in log
    assert (deploy / "main.py").exists()

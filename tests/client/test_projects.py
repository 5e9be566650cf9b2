import pytest

from fissile.base.errors import UserError
from fissile.client.deploy.projects import Choices, describe, examine, guesses_of
from tests.client.detection.helpers import folder

MAIN = "def main(): ..."
INDEX = {"index.js": "module.exports = async (context) => {}"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"main.py": MAIN, "run.sh": ""}, ("python", "", False)),
        ({"app.py": "app = Flask(__name__)\ndef index(): ...", "db.py": ""}, ("python", "app:app", False)),
        ({"main.py": "from web import app"}, ("python", "main:app", False)),
        ({"resize.py": "def _a(): ...\nasync def shrink(): ...", "test_it.py": ""}, ("python", "resize.shrink", False)),
        ({"main.py": "def a(): ...\ndef handler(): ..."}, ("python", "main.handler", False)),
        ({"main.py": "def broken(:"}, ("python", "", False)),
        ({"main.py": MAIN, "requirements.txt": "\ufeff# none yet\r\n\r\n"}, ("python", "", False)),
        ({"main.py": MAIN, "Requirements.txt": "six"}, ("python", "", True)),
        ({"main.py": MAIN, "pyproject.toml": "[tool.ruff]"}, ("python", "", False)),
        ({"main.py": MAIN, "pyproject.toml": "[project]\ndependencies = ['six']", "x.js": ""}, ("python", "", True)),
        ({"main.py": MAIN, "Pipfile": "[packages]\nsix = '*'"}, ("python", "", True)),
        ({"main.py": MAIN, "setup.py": "from setuptools import setup"}, ("python", "", True)),
        ({"main.py": MAIN, "pyproject.toml": "[project]\nname = 'a'\n[build-system]"}, ("python", "", True)),
        ({"main.py": MAIN, "requirements.txt": "six", "node_modules/a/i.js": ""}, ("python", "", True)),
        ({"main.py": MAIN, "requirements.txt": "six", "vendor/six-1.dist-info/RECORD": ""}, ("python", "", False)),
        ({"main.py": MAIN, "package.json": "{}", "static/a.js": "", "tailwind.config.js": ""}, ("python", "", False)),
        ({"app/main.py": "app = Flask('a')", "requirements.txt": "a", "run.sh": ""}, ("python", "app.main:app", True)),
        (INDEX | {"package.json": '{"dependencies": {"a": "1"}}', "tool.py": ""}, ("node", "", True)),
        ({"hi.rb": "def handler; end", "Gemfile": "", "vendor/.keep": ""}, ("ruby", "", True)),
        ({"hi.rb": "def handler; end", "Gemfile": "", "vendor/bundle/a": ""}, ("ruby", "", False)),
        ({"index.php": "", "composer.json": "{}", "vendor/autoload.php": ""}, ("php", "", False)),
        ({"index.php": ""}, ("php", "", False)),
        ({"hi.go": "package main"}, ("go", "", True)),
        ({"hi.sh": ""}, ("bash", "", False)),
    ],
)
def test_a_folder_tells_its_language_entry_point_and_need_of_a_build(tmp_path, files, expected):
    assert examine(folder(tmp_path, files))[1:4] == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.py": "", "b.js": ""}, "could be node or python"),
        ({"README.md": ""}, "has no code"),
        ({"index.html": ""}, "static site"),
        ({"api/go.mod": "", "ui/package.json": "{}"}, "several projects: api, ui"),
        ({"a.py": "", "b.py": ""}, "Name the entry point"),
        ({"a.js": "", "package.json": "[1]"}, "package.json is not valid"),
    ],
)
def test_it_does_not_guess(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        examine(folder(tmp_path, files))


def test_what_is_given_wins(tmp_path):
    folder(tmp_path, {"a.py": "def go(): ...", "b.js": ""})
    assert examine(tmp_path / "a.py", "my-env")[1:4] == ("my-env", "main.go", False)
    assert examine(tmp_path, "node", "b.run", True)[1:4] == ("node", "b.run", True)


def test_the_only_project_in_a_folder_is_the_one_that_is_sent(tmp_path):
    project = examine(folder(tmp_path, {"README.md": "", "api/main.py": MAIN, "api/requirements.txt": "six"}))
    assert (project.path, project.needs_build, "only that folder" in project.notes[0]) == (tmp_path / "api", True, True)


@pytest.mark.parametrize(
    ("declared", "line"),
    [
        (Choices(), "Detected Environment 'python', the entry point app:app, an app,"),
        (
            Choices("python", "app:app", style="handler"),
            "Using Environment 'python', the entry point app:app, a handler. Detected",
        ),
        (Choices("python", command="./serve"), "Using Environment 'python', the command `./serve`. Detected"),
    ],
)
def test_what_was_chosen_is_told(tmp_path, declared, line):
    project = examine(folder(tmp_path, {"app.py": "app = Flask('a')"}), *declared)
    assert describe(project, guesses_of(project, declared)) == f"{line} no build."

import pytest

from fissile.base.errors import UserError
from fissile.client.deploy.projects import examine

MAIN = "def main(): ..."


def folder(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"main.py": MAIN, "run.sh": ""}, ("python", "", False)),
        ({"app.py": "app = Flask(__name__)\ndef index(): ...", "db.py": ""}, ("python", "app.main", False)),
        ({"main.py": "from web import app"}, ("python", "", False)),
        ({"resize.py": "def _a(): ...\nasync def shrink(): ...", "test_it.py": ""}, ("python", "resize.shrink", False)),
        ({"main.py": "def a(): ...\ndef handler(): ..."}, ("python", "main.handler", False)),
        ({"main.py": "def broken(:"}, ("python", "", False)),
        ({"main.py": MAIN, "requirements.txt": "\ufeff# none yet\r\n\r\n"}, ("python", "", False)),
        ({"main.py": MAIN, "Requirements.txt": "six"}, ("python", "", True)),
        ({"main.py": MAIN, "pyproject.toml": "[tool.ruff]"}, ("python", "", False)),
        ({"main.py": MAIN, "pyproject.toml": "[project]\ndependencies = ['six']", "x.js": ""}, ("python", "", True)),
        ({"index.js": "", "package.json": '{"devDependencies": {"a": "1"}}'}, ("node", "", False)),
        ({"index.js": "", "package.json": '{"dependencies": {"a": "1"}}'}, ("node", "", True)),
        ({"package.json": '{"dependencies": {"a": "1"}}', "node_modules/a/i.js": ""}, ("node", "", False)),
        ({"hi.rb": "", "Gemfile": ""}, ("ruby", "", True)),
        ({"index.php": ""}, ("php", "", False)),
        ({"hi.go": ""}, ("go", "", True)),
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

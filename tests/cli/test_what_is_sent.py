"""One rule decides what goes into an archive, however the code is named."""

import base64
import io
import os
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from fissile.base.errors import UserError
from fissile.client.packaging.packing import pack_globs, pack_project, project_members
from fissile.model.kinds import PACKAGE
from tests.client.test_packing import names, tree

PRIVATE = (".env", "lib/.env.prod", "key.pem", "lib/local.json", "notes.txt", "state/secret", "lib/.git/config")


@pytest.fixture
def repository(fissile, tmp_path, monkeypatch):
    monkeypatch.setenv("FISSION_ROUTER_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("FISSILE_HOME", "app/state")
    tree(Path(), {".gitignore": "*.pem\n", ".git/info/exclude": "notes.txt\n", "app/lib/.gitignore": "/local.json\n"})
    tree(Path("app"), dict.fromkeys(("main.py", "lib/a.py", *PRIVATE), "def main(): ..."))
    tree(tmp_path, {"outside/id_rsa": "x"})
    for link, target in {"out": tmp_path / "outside", "alias": ".env", "b.py": "lib/a.py"}.items():
        Path("app", link).symlink_to(target)


@pytest.mark.parametrize(
    "lines",
    [
        ["deploy app --wait=false"],
        ["fn create --name a --env python --code app --wait=false"],
        ["fn create --name a --env python --deploy 'app/*' --wait=false"],
        ["pkg create --env python --src 'app/*' --wait=false"],
        ["spec init", "fn create --spec --name a --env python --src 'app/*'", "spec apply"],
        ["spec init", "fn create --spec --name a --env python --code app", "spec apply"],
    ],
    ids=" ".join,
)
def test_private_files_are_left_out_and_that_is_said(fissile, space, repository, lines):
    *_, last = [fissile(line) for line in lines]
    spec = space.spec(PACKAGE, *space.names(PACKAGE))
    archive = base64.b64decode((spec.get("source") or spec["deployment"])["literal"])
    assert zipfile.ZipFile(io.BytesIO(archive)).namelist() == ["b.py", "lib/a.py", "main.py"]
    assert (
        ".env, alias, lib/.env.prod, lib/.git/ (private); state/ (a node's state); out/ (a link out of the project); "
        "key.pem, lib/local.json, notes.txt (ignored by git)\n"
    ) in last.err


def test_a_file_that_is_named_exactly_is_sent(repository):
    assert names(pack_globs(["app/.env", "app/key.pem", "app/out"])) == [".env", "key.pem", "out/id_rsa"]
    tree(Path("app"), {".fissileignore": "!.env\n!out\n!*.json\n!.env*\n!.env\n"})
    assert names(pack_project(Path("app"))) == [
        ".env",
        "alias",
        "b.py",
        "lib/a.py",
        "lib/local.json",
        "main.py",
        "out/id_rsa",
    ]
    with pytest.raises(UserError, match="is a node's FISSILE_HOME"):
        pack_project(Path("app/state"))


BUILT = dict.fromkeys(("dist/index.js", "dist/.env", "dist/lib/x.so", "dist/.gitkeep"), "x")
BUILT_NAMES = [".gitkeep", "index.js", "lib/x.so"]


@pytest.mark.parametrize(
    "ignoring",
    [
        {".gitignore": "dist/\nlib/\n*.so\n"},
        {".gitignore": "dist/*\n!dist/.gitkeep\n*.so\n"},
        {".gitignore": "/dist/**\n"},
        {".gitignore": "*\n"},
        {"dist/.gitignore": "*\n"},
    ],
    ids=str,
)
def test_ignored_output_that_is_named_is_sent_whole(tmp_path, ignoring):
    tree(tmp_path, {".git/HEAD": "", **BUILT, **ignoring})
    assert names(pack_project(tmp_path / "dist")) == names(pack_globs(["dist/*"], tmp_path)) == BUILT_NAMES
    assert names(pack_globs(["dist"], tmp_path)) == [f"dist/{name}" for name in BUILT_NAMES]
    assert names(pack_globs(["d*/*.js"], tmp_path)) == ["index.js"]
    tree(tmp_path, {".fissileignore": "!dist\n"})
    assert names(pack_project(tmp_path)) == [f"dist/{name}" for name in BUILT_NAMES]


def test_a_project_in_an_ignored_folder_keeps_its_own_rules(tmp_path):
    files = {".git/HEAD": "", ".gitignore": "*\n", "a/.gitignore": "key\n", "a/key": "x", "a/main.py": "x"}
    assert names(pack_project(tree(tmp_path, files) / "a")) == ["main.py"]


def test_names_are_matched_as_git_does_on_macos(tmp_path):
    files = {".git/config": "[core]\n\tignorecase = true\n", ".gitignore": "*.pem\ncl\u00e9\n"}
    tree(tmp_path, files | dict.fromkeys(("KEY.PEM", "cle\u0301", ".ENV", "main.py"), "x"))
    assert names(pack_project(tmp_path)) == ["main.py"]


def test_any_nodes_home_and_backup_are_left_out(tmp_path):
    tree(tmp_path, dict.fromkeys(("main.py", "old/secret", "old/token", "old/resources.db", "broken.tar"), "x"))
    for name, held in (("backup.tar", ("token", "secret", "resources.db")), ("data.tar", ("token",))):
        with tarfile.open(tmp_path / name, "w") as tar:
            for member in held:
                tar.add(tmp_path / "old" / member, member)
    assert names(pack_project(tmp_path)) == ["broken.tar", "data.tar", "main.py"]


def test_a_link_to_a_folder_does_not_get_round_its_rules(tmp_path):
    tree(tmp_path, {".gitignore": "/conf/key\n", "conf/key": "x", "conf/a": "x"})
    (tmp_path / "same").symlink_to("conf")
    assert names(pack_project(tmp_path)) == ["conf/a", "same/a"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ("*.log\n!keep.log\nbuild/\n/app/top\n", "!sub/\n"),
        ("*\n!*/\n!*.py\n", "sub/b.py\n"),
        ("app/**/b.py\n**/deep\n\\#x\nsub/*.log  \n", "/sub/*\n!/sub/keep.log\n"),
        ("app/*/build\n[t]o?\n", "*.log\n!sub\nsub/deep/**\n"),
    ],
)
def test_it_leaves_out_what_git_does(tmp_path, outer, inner):
    files = (
        "a.py",
        "#x",
        "top",
        "x.log",
        "build/o",
        "sub/b.py",
        "sub/top",
        "sub/build",
        "sub/keep.log",
        "sub/deep/c.py",
    )
    tree(tmp_path, {".gitignore": outer, "app/.gitignore": inner, **{f"app/{name}": "x" for name in files}})
    subprocess.run(["git", "init", "-q", tmp_path], check=True, timeout=60)
    listed = subprocess.check_output(["git", "ls-files", "-oz", "--exclude-standard"], cwd=tmp_path / "app", timeout=60)
    assert set(project_members(tmp_path / "app")) == set(os.fsdecode(listed).split("\0")) - {"", ".gitignore"}

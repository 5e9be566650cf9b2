import shutil

import pytest

from fissile.base.errors import UserError
from fissile.cli.main import main
from fissile.images import catalog, deliver, tags


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of the source tree, to edit."""
    copy = tmp_path / "runtime" / "fissile"
    shutil.copytree(catalog.PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(catalog.PACKAGE.with_name("fissile_sdk"), copy.with_name("fissile_sdk"))
    for name in ("pyproject.toml", "constraints.txt"):
        shutil.copy(catalog.PACKAGE.parent.parent / name, tmp_path)
    monkeypatch.setattr(catalog, "PACKAGE", copy)
    return copy


@pytest.mark.parametrize(
    ("path", "changed"),
    [
        ("base/errors.py", {"platform"}),
        ("images/Containerfile", {"platform"}),
        ("../../constraints.txt", {"platform"}),
        ("environments/python/Containerfile", {"python"}),
        ("environments/python/new.py", {"python", "python-builder"}),
        ("environments/python/Containerfile.builder", {"python-builder"}),
        ("../../pyproject.toml", set()),
        ("model/__pycache__/errors.pyc", set()),
        ("model/.errors.py.swp", set()),
        ("environments/python/.DS_Store", set()),
    ],
)
def test_an_edit_changes_the_tags_of_the_images_that_hold_it(package, path, changed):
    (package / "environments/python/Containerfile.builder").touch()
    before = {name: tags.tag(name) for name in catalog.names()}
    (package / path).parent.mkdir(exist_ok=True)
    with (package / path).open("a") as file:
        file.write("\n# edited\n")
    assert {name for name in before if tags.tag(name) != before[name]} == changed


def test_a_new_environment_is_found(package):
    (package / "environments/lisp").mkdir()
    (package / "environments/lisp/Containerfile").write_text("runtime")
    (package / "environments/lisp/Containerfile.builder").write_text("builder")
    assert catalog.context("lisp") == {"Containerfile": b"runtime"}
    assert catalog.context("lisp-builder") == {"Containerfile": b"builder"}


def test_moving_bytes_between_files_changes_the_digest():
    assert tags.digest({"a": b"xy", "b": b""}) != tags.digest({"a": b"x", "b": b"y"})


def test_the_platform_has_the_extras_but_not_a_workstations_packages():
    requirements = catalog.context("platform")["requirements.txt"].decode()
    assert "boto3" in requirements and "opentelemetry-sdk" in requirements
    assert "kubernetes" not in requirements and "pulumi" not in requirements


@pytest.mark.parametrize(
    ("text", "repository", "on_loopback"),
    [
        ("localhost:5000", "localhost:5000/fissile", True),
        ("127.0.0.1:5000/a/b/", "127.0.0.1:5000/a/b", True),
        ("[::1]:5000", "[::1]:5000/fissile", True),
        (" ghcr.io/team/fissile\r\n", "ghcr.io/team/fissile", False),
        ("localhost.example.com", "localhost.example.com/fissile", False),
        ("registry:5000/my_team/a--b", "registry:5000/my_team/a--b", False),
    ],
)
def test_repositories(text, repository, on_loopback):
    assert tags.parse_repository(text) == repository
    assert deliver.is_on_loopback(repository) == on_loopback


@pytest.mark.parametrize(
    "text",
    [
        *("", "team/fissile", "https://ghcr.io/team", "ghcr.io/Team", "ghcr.io/team:v1", "ghcr.io/a@sha256:0"),
        *("ghcr.io//a", "-x.io", 'a.io"/b', "[:]", "ghcr.io/" + "a" * 300),
    ],
)
def test_what_is_no_repository_is_refused(text):
    with pytest.raises(UserError, match="is not an image repository"):
        tags.reference(text, "platform")


def test_list_shows_the_references_that_pulumi_uses(capsys):
    assert main(["images", "list", "localhost:5000", "--only", "python,platform"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert rows == [[name, tags.reference("localhost:5000/fissile", name)] for name in ("python", "platform")]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "needs a REGISTRY, or --kind NAME"),
        (["localhost:5000", "--only", "pyton"], "no image named 'pyton'; choose from platform, "),
        (["localhost:5000", "--base", "pyton=debian"], "no image named 'pyton'"),
        (["localhost:5000", "--platform", "arm64"], "try linux/amd64 or linux/arm64"),
        (["localhost:5000"], "needs buildah, podman or docker on PATH"),
        (["localhost:5000", "--engine", "podman"], "needs podman on PATH"),
    ],
)
def test_push_says_what_is_wrong(words, said, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["images", "push", *words]) == 1
    assert said in capsys.readouterr().err

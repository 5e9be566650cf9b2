"""What a stack's program makes of the lock file."""

import sys

import pytest

from fissile.images import lock, tags
from fissile_pulumi.render import main
from tests.harness import engine
from tests.harness.shell import ROOT, run


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.delenv(lock.VARIABLE, raising=False)
    engine.copy_project(ROOT, tmp_path / "project")
    return tmp_path / "project"


def render(project):
    """In a process of its own, from another folder. Gives the router's Deployment and what was said."""
    command = '"$0" -m fissile_pulumi.render dev "$1/out" --project "$1" 2>&1'
    said = run("sh", "-c", command, sys.executable, project, cwd=project.parent)
    return next(project.glob("out/*deployment*router.yaml")).read_text(), said


def test_a_render_takes_its_tags_from_the_projects_lock_file_and_warns_of_none(project, monkeypatch):
    unpinned, said = render(project)
    assert f"{lock.FILE} does not list" in said and "fissile images push" in said

    monkeypatch.chdir(project)
    lock.record(tags.LOCAL_REPOSITORY, {"platform": (pin := lock.Pin({"linux/arm64": "sha256:0"}))})
    pinned, said = render(project)
    image = f"image: {tags.LOCAL_REPOSITORY}:{tags.tag('platform', pin)}\n"
    assert image in pinned and image not in unpinned and lock.FILE not in said
    assert "kubernetes.io/os: linux" in pinned


def test_a_spoilt_lock_file_is_named(project, capsys):
    (project / lock.FILE).write_text("<<<<<<< HEAD\n")
    assert main(["dev", str(project / "out"), "--project", str(project)]) == 1
    assert f"{lock.FILE} is not valid: it has a merge conflict" in capsys.readouterr().err

import pytest

from fissile.images import lock


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working folder: a project with no lock file and no cluster."""
    folder = tmp_path / "project"
    (folder / ".git").mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.delenv(lock.VARIABLE, raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    return folder

"""The fixture `fissile`: the command line, run in the test's own process."""

import os
import shlex
from typing import NamedTuple

import pytest

from fissile.cli.main import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str


class Shell:
    """Runs `fissile` in this process, which spares each test the cost of starting one."""

    def __init__(self, capture):
        self._capture = capture

    def run(self, line, *more):
        self._capture.readouterr()
        status = main([*shlex.split(line), *map(str, more)])
        out, err = self._capture.readouterr()
        return Ran(status, out.decode(errors="replace"), err.decode())

    def __call__(self, line, *more):
        ran = self.run(line, *more)
        assert ran.status == 0, ran.err
        return ran

    def refuses(self, line, *more):
        """The error, which must be the only thing said besides the target and warnings."""
        ran = self.run(line, *more)
        said = [one for one in ran.err.splitlines() if not one.startswith(("Target: ", "Warning: "))]
        assert (ran.status, ran.out, len(said)) == (1, "", 1), ran
        assert said[0].startswith("Error: ")
        return said[0]


@pytest.fixture
def fissile(capsysbinary, monkeypatch, tmp_path):
    """With no target until a fixture gives one, in an empty folder that holds `hi.py`."""
    for name in ("FISSILE_URL", "FISSILE_TOKEN", "FISSION_DEFAULT_NAMESPACE", "FISSION_ROUTER_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("FISSILE_HOME", str(tmp_path / "no-node"))
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    (tmp_path / "project" / "hi.py").write_text("def main():\n    return 'hi'\n")
    return Shell(capsysbinary)

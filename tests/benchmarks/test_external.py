import subprocess
import sys

import pytest

from benchmarks import figures
from benchmarks.installs import FISSILE
from benchmarks.publish import ROOT
from fissile.model import kinds
from tests.harness.install import require
from tests.support.waiting import wait_for


@pytest.mark.full
@pytest.mark.timeout(300, func_only=True)
def test_an_install_is_measured_through_its_cli_and_url_and_left_as_it_was(start_node, tmp_path):
    require("nginx", "wrk")
    node, saved = start_node(), tmp_path / "results.json"
    install = "--url", node.url, "--cli", FISSILE, "--image", "builtin:python"
    command = [sys.executable, "-m", "benchmarks", "bodies", *install, "--runs=1", "--seconds=1", "--out", saved]
    done = subprocess.run(command, env=node.variables, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    names = [figure.name for figure in figures.load(saved)["external"]["bodies"].figures]
    assert names == ["1 MB response", "1 MB request", "100 MB response", "100 MB request"]
    assert all(f"| {name} " in done.stdout for name in names)
    wait_for(lambda: not any(node.api.list(kind, "default") for kind in kinds.FISSION_KINDS), "its objects to go")

"""The script that the kind workflow runs: the `pulumi` and `fissile` commands, as the README gives them.

The project is a folder apart from the clone, whose environment has Fissile from a wheel.
"""

from tests.cluster.installs import provide_volume
from tests.harness import engine
from tests.harness.shell import ROOT, run
from tests.release import installing


def test_plain_pulumi_up_leads_to_a_function_that_answers(repository, empty_cluster, tmp_path):
    if empty_cluster.is_local:
        provide_volume(empty_cluster.api)
    engine.copy_project(ROOT, tmp_path / "project")
    (tmp_path / "project/.venv").unlink()
    programs = installing.install(f"{installing.wheel_of(ROOT, tmp_path)}[pulumi]", tmp_path / "project/.venv")
    variables = engine.variables(tmp_path) | installing.APART
    variables |= {"FISSILE_HOME": str(tmp_path / "no-node"), "PULUMI_PYTHON_CMD": str(programs / "python")}
    script = ROOT / ".github/scripts/install-and-call.sh"
    assert "Destroying" in run(script, repository, cwd=tmp_path / "project", env=variables, timeout=800)

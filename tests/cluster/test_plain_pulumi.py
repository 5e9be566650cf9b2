"""The script that the kind workflow runs: the `pulumi` and `fissile` commands, as the README gives them."""

from tests.cluster.installs import provide_volume
from tests.harness import engine
from tests.harness.shell import ROOT, run


def test_plain_pulumi_up_leads_to_a_function_that_answers(repository, empty_cluster, tmp_path):
    if empty_cluster.is_local:
        provide_volume(empty_cluster.api)
    engine.copy_project(ROOT, tmp_path / "project")
    variables = {**engine.variables(tmp_path), "FISSILE_HOME": str(tmp_path / "no-node")}
    script = ROOT / ".github/scripts/install-and-call.sh"
    assert "Destroying" in run(script, repository, cwd=tmp_path / "project", env=variables, timeout=800)

"""The least Pulumi version: where it is stated, and that the real engine holds a program to it."""

import re
import tomllib

import pytest
import yaml
from pulumi.automation.errors import CommandError

from fissile_pulumi.objects import LEAST_PULUMI
from tests.harness import engine
from tests.harness.shell import ROOT

PROGRAM = """
from fissile_pulumi import objects
objects.LEAST_PULUMI = "99.0.0"
objects.Component("Any", "any", None)
"""


def test_every_place_states_the_same_version():
    for project in (ROOT, ROOT / "examples/pulumi"):
        assert yaml.safe_load((project / "Pulumi.yaml").read_text())["requiredPulumiVersion"] == f">={LEAST_PULUMI}"
    short = LEAST_PULUMI.removesuffix(".0")
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert f"pulumi>={short}" in extras["pulumi"]
    assert re.search(rf"Pulumi CLI.* {short} or later", (ROOT / "docs/start/install.md").read_text())


@pytest.mark.full
@pytest.mark.timeout(600)
def test_a_program_with_no_version_in_its_project_is_refused_by_an_older_cli(tmp_path):
    (project := tmp_path / "theirs").mkdir()
    runtime = {"name": "python", "options": {"virtualenv": ".venv"}}
    (project / "Pulumi.yaml").write_text(yaml.safe_dump({"name": "theirs", "runtime": runtime}))
    (project / "__main__.py").write_text(PROGRAM)
    with pytest.raises(CommandError) as raised:
        engine.open_stack(tmp_path, project=project).preview()
    said = " ".join(str(raised.value).split())
    assert re.search(r"Fissile needs the Pulumi CLI 99\.0\.0 or later\. .*CLI version 3\.\d+", said)
    assert "Traceback" not in said

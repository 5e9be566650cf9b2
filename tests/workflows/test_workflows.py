import json
import os
import re

import pytest
import yaml

from tests.harness import gobuild, install
from tests.harness.shell import ROOT, HarnessError, run

WORKFLOWS = sorted((ROOT / ".github/workflows").glob("*.yml"))
SAME_REPOSITORY = "github.event.pull_request.head.repo.full_name == github.repository"


@pytest.mark.full
@pytest.mark.timeout(1200)
def test_the_linters_pass_the_workflows_and_their_scripts():
    install.require("actionlint", "shellcheck")
    assert run("actionlint", *WORKFLOWS, cwd=ROOT) == ""
    builds = [path for path in ROOT.glob("runtime/fissile/environments/*/build") if "sh\n" in path.read_text()[:25]]
    assert run("shellcheck", ROOT / ".ci/run", *(ROOT / ".github/scripts").glob("*.sh"), *builds) == ""


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_a_forks_pull_request_gets_no_credentials(path):
    workflow = yaml.load(path.read_text(), yaml.BaseLoader)
    jobs = workflow.pop("jobs")
    assert workflow["permissions"] == {"contents": "read"}
    assert not any(word in json.dumps(workflow) for word in ("pull_request_target", "workflow_run", "secrets."))
    for job in jobs.values():
        if job.keys() & {"permissions", "environment"} or "secrets." in json.dumps(job):
            assert SAME_REPOSITORY in job["if"].split(" && ") and "||" not in job["if"]
        for step in job["steps"]:
            assert "${{" not in step.get("run", ""), "pass it in a variable, where it stays text"
            if step.get("uses", "").startswith("actions/checkout"):
                assert step["with"]["persist-credentials"] == "false"


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_the_toolchain_is_pinned_and_pulumi_is_the_one_that_the_tests_run(path):
    for job in yaml.load(path.read_text(), yaml.BaseLoader)["jobs"].values():
        assert "latest" not in job["runs-on"]
        for step in job["steps"]:
            action, given = step.get("uses", "").partition("@")[0], step.get("with", {})
            if action == "pulumi/actions":
                assert f"v{given['pulumi-version']}" == gobuild.PULUMI_VERSION
            if action == "helm/kind-action":
                assert all(re.fullmatch(r"v\d+\.\d+\.\d+", given[key]) for key in ("version", "kubectl_version"))


@pytest.fixture
def manifest_diff(tmp_path):
    """Runs the script on two checkouts whose `make render` copies the stack's file."""

    def manifest_diff(old, new, *stacks):
        for side, files in (("old", old), ("new", new)):
            (tmp_path / side / "stacks").mkdir(parents=True)
            recipe = "render:\n\techo noise; mkdir -p $(OUT); cp stacks/Pulumi.$(STACK).yaml $(OUT)/all.yaml\n"
            (tmp_path / side / "Makefile").write_text(recipe)
            for stack, text in files.items():
                (tmp_path / side / f"stacks/Pulumi.{stack}.yaml").write_text(text)
        script = ROOT / ".github/scripts/manifest-diff.sh"
        return run(script, "old", "new", *stacks, cwd=tmp_path, env={"MAKEFLAGS": "", "TMPDIR": os.fspath(tmp_path)})

    return manifest_diff


def test_the_manifest_diff_shows_same_changed_and_new_stacks(manifest_diff):
    old = {"dev": "a: 1\n", "prod": "```\nreplicas: 2\n"}
    new = {**old, "prod": "```\nreplicas: 3\n", "staging": "b: 1\n"}
    _, dev, prod, staging = manifest_diff(old, new, "dev", "prod", "staging").split("### Manifests of ")
    assert dev == "dev\n\nNo change.\n\n"
    assert prod.endswith("\n     ```\n-replicas: 2\n+replicas: 3\n```\n\n")
    assert "\n+b: 1\n" in staging


def test_the_manifest_diff_fails_if_a_stack_does_not_render(manifest_diff):
    with pytest.raises(HarnessError, match=r"Pulumi\.dev\.yaml"):
        manifest_diff({"dev": "a: 1\n"}, {}, "dev")

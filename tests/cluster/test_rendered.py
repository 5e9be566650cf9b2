"""`make render`, applied with kubectl and no Pulumi."""

import sys

import pytest
import yaml

from fissile.model import kinds, names
from fissile_pulumi import certificates
from tests.harness.shell import ROOT, run
from tests.support.waiting import wait_for


@pytest.mark.long
def test_the_rendered_files_and_keys_give_a_platform_that_answers(empty_cluster, repository, api, kubectl, tmp_path):
    stack = yaml.safe_load((ROOT / "stacks/Pulumi.dev.yaml").read_text())
    stack["config"]["fissile:images"] = {"repository": repository}
    (tmp_path / "stack.yaml").write_text(yaml.safe_dump(stack))
    (tmp_path / "master.txt").write_text(run("openssl", "rand", "-hex", "32"))
    (tmp_path / "hi.py").write_text("def main():\n    return 'rendered'\n")

    def python(module, *words):
        return run(sys.executable, "-m", module, "dev", *words, "--config-file", tmp_path / "stack.yaml", cwd=ROOT)

    python("fissile_pulumi.render", tmp_path / "out")
    kubectl("apply", "-f", tmp_path / "out")
    kubectl("apply", "-f", "-", input=python("fissile_pulumi.render_keys", tmp_path / "master.txt"))
    pair = certificates.self_signed("webhook-service.fission.svc")  # in place of cert-manager
    values = {"tls.crt": pair["certificate"], "tls.key": pair["key"]}
    api.create(kinds.SECRET.manifest("fission", names.WEBHOOK_SECRET, stringData=values))
    kubectl("wait", "--namespace=fission", "--for=condition=Available", "deployment", "--all", "--timeout=300s")

    def fissile(line):
        return run(
            sys.executable, "-m", "fissile.cli", *line.split(), cwd=tmp_path, env={"FISSILE_HOME": str(tmp_path)}
        )

    fissile("fn create --name hi --env python --code hi.py")
    wait_for(lambda: fissile("fn test --name hi") == "rendered", "its answer")

import sys

import pytest

from tests.harness import engine
from tests.harness.shell import ROOT, HarnessError, run
from tests.support.aws import moto_server

CRD = "kubernetes:apiextensions.k8s.io/v1:CustomResourceDefinition"
BUCKET = "pulumi-python:dynamic/fissile:Bucket"


@pytest.mark.parametrize(
    ("step", "warning"),
    [
        (("delete", CRD, "x"), "The CustomResourceDefinition `x` would be **deleted**. That deletes every object"),
        (("replace", BUCKET, "x"), "The Bucket `x` would be **replaced**. That deletes the archives"),
        (("delete", BUCKET, "x", True), "The old one is retained"),
        (("replace", "kubernetes:core/v1:PersistentVolumeClaim", "x"), "That deletes the data on it"),
        (("delete", "kubernetes:core/v1:Namespace", "a`\n# b"), "The Namespace `a  # b` would be"),
        (("update", CRD, "x"), None),
        (("create-replacement", CRD, "x"), None),
        (("delete", "kubernetes:apps/v1:Deployment", "x"), None),
    ],
)
def test_it_warns_of_what_loses_data(script, step, warning):
    text = script.report("prod", script.Preview([script.Step(*step)], ""))
    assert ("[!WARNING]" in text) == bool(warning)
    assert (warning or "") in text


def test_any_output_fits_in_a_comment_and_stays_in_its_fence(script):
    steps = [script.Step("delete", CRD, "n" * 999)] * 500
    text = script.report("prod", script.Preview(steps, "first\n````\n" + "x" * 99_999 + "\nlast"))
    assert len(text) < 65_536
    assert "500 to delete" in text and "And 470 more." in text
    assert "`````\nfirst\n````\n" in text and "\nlast\n`````\n" in text


def test_each_stack_keeps_one_comment(script, comments):
    comments += [{"id": n, "user": {"login": "someone"}, "body": script.marker("dev")} for n in range(150)]
    for stack, words in (("dev", "old"), ("prod", "other"), ("dev", "new")):
        script.post(stack, f"{script.marker(stack)} {words}", "7")
    assert [comment["body"].split()[-1] for comment in comments] == ["-->"] * 150 + ["new", "other"]


@pytest.mark.full
@pytest.mark.timeout(1200)
@pytest.mark.long
def test_it_posts_the_real_engines_preview(comments, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/Pulumi.yaml").write_text("name: previewed\nruntime: python\n")
    (tmp_path / "source/__main__.py").write_text(
        "import os, pulumi\nfrom fissile_pulumi.bucket import Bucket, BucketArgs\n"
        "kubeconfig = open(os.environ['KUBECONFIG']).read()\n"
        "pulumi.log.warn(f'{kubeconfig[:3]} cluster')\n"
        "Bucket('archives', BucketArgs(pulumi.Config().require('name'), prefix=pulumi.Output.secret(kubeconfig)))\n"
    )
    (tmp_path / "kubeconfig").write_text("old-credentials")
    with moto_server() as aws:
        env = {**aws.variables, "KUBECONFIG": str(tmp_path / "kubeconfig")}
        stack = engine.open_stack(tmp_path, project=tmp_path / "source", config={"name": "first"}, env=env)
        stack.up()

        def preview(name):
            engine.configure(stack, {"name": name})
            job = {**stack.workspace.env_vars, "PULL_REQUEST": "7", "KUBECONFIG_TEXT": "new-credentials"}
            run(sys.executable, ROOT / ".github/scripts/preview.py", "dev", env=job, cwd=stack.workspace.work_dir)

        preview("second")
        (comment,) = comments
        assert "### Stack `dev`: 1 to replace" in comment["body"]
        assert comment["body"].count("would be **replaced**. That deletes the archives") == 1
        assert '"first" => "second"' in comment["body"]
        assert "new cluster" in comment["body"]
        assert "[secret]" in comment["body"] and "credentials" not in comment["body"]

        with pytest.raises(HarnessError, match="exited 1"):
            preview("Not a name")
        assert "the preview failed" in comment["body"] and "the bucket's name must be" in comment["body"]

"""What a newcomer types, run by a shell with the `pulumi` command and Pulumi's own launcher."""

import hmac
import os
import re
import shutil
from textwrap import dedent

import pytest

from tests.harness import engine, images, network, node
from tests.harness.shell import ROOT, run
from tests.release import installing

pytestmark = pytest.mark.timeout(1500, func_only=True)

# As far as the guide and `fissile images push` use it. Its one cluster is ours.
KIND = """#!/bin/sh
case "$1 $2" in
"create cluster") ;;
"get clusters") echo kind ;;
"get kubeconfig") cat "$KUBECONFIG" ;;
"load image-archive") ctr --address={socket} --namespace=k8s.io images import "$4" ;;
*) exit 2 ;;
esac
"""
OWN_PROGRAM = """
import pulumi
from fissile_pulumi import Function, Platform, PlatformArgs
from fissile_pulumi.settings.foundation import Images

platform = Platform("fissile", PlatformArgs(images=Images(repository=pulumi.Config().require("repository"))))
Function("hi", code="./hi.py", route="/hi", opts=pulumi.ResourceOptions(depends_on=[platform]))
"""


@pytest.fixture
def images_of_guide(images):
    """Leaves their layers built, as the shell runs where no package mirror can be reached."""
    [names] = re.findall(r"images push .*--only (\S+)", (ROOT / "docs/start/kind.md").read_text())
    images.push(*names.split(","))


@pytest.fixture
def shell(empty_cluster, images_of_guide, tmp_path):
    """Nothing tells Pulumi where its state or its Python is."""
    ours = ("PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE", "PULUMI_PYTHON_CMD", "FISSILE_IMAGES_LOCK")
    variables = engine.variables(tmp_path) | installing.APART | dict.fromkeys(ours, "")
    variables |= {"HOME": str(tmp_path), "FISSILE_HOME": str(tmp_path / "no-node"), "PULUMI_SKIP_CONFIRMATIONS": "true"}
    (kind := tmp_path / "kind").write_text(KIND.format(socket=node.FIRST.socket))
    kind.chmod(0o755)
    variables["PATH"] = f"{tmp_path}{os.pathsep}{variables['PATH']}"

    def type_in(folder, text):
        # The public base images cannot be had here.
        bases = f"--base {images.base()} --base platform={images.base_of('platform')}"
        text = re.sub(r"(?m)^(\S*fissile images push .*)", rf"\1 --engine buildah {bases}", text)
        # `--local` would write to the user's own home, whatever HOME says.
        text = text.replace("pulumi login --local", f"pulumi login {tmp_path.as_uri()}")
        script = f"trap 'jobs -p | xargs -r kill' EXIT\n{text}"
        return run("bash", "-eo", "pipefail", "-c", script, cwd=folder, env=variables, timeout=1400)

    yield type_in
    empty_cluster.reset()


@pytest.fixture
def clone(tmp_path):
    run("git", "clone", "--quiet", ROOT, folder := tmp_path / "clone")
    with network.outside():
        run("make", "setup", cwd=folder, env=installing.APART | {"MAKEFLAGS": ""})
    return folder


def commands_of_guide(clone):
    return re.findall(r"(?s)```sh\n(.*?)```", (clone / "docs/start/kind.md").read_text())


def test_the_guide_ends_with_a_function_that_answers(shell, clone):
    install, call, *_ = commands_of_guide(clone)
    assert shell(clone, install + call).count("hello from a pod") == 2


@pytest.mark.long
def test_the_example_answers_after_the_guides_install(shell, clone):
    example = (clone / "examples/pulumi/__main__.py").read_text().split("\n\n")[1]
    said = shell(clone, f"{commands_of_guide(clone)[0]}cd examples/pulumi\n{example}\npulumi destroy")
    assert hmac.digest(b"swordfish", b"hello", "sha256").hex() in said


@pytest.mark.long
def test_a_project_that_installed_the_wheel_has_a_platform_and_a_function(shell, repository, tmp_path):
    (project := tmp_path / "own").mkdir()
    installing.install(f"{installing.wheel_of(ROOT, tmp_path)}[pulumi]", project / ".venv")
    (project / "Pulumi.yaml").write_text("name: own\nruntime: {name: python, options: {virtualenv: .venv}}\n")
    (project / "__main__.py").write_text(OWN_PROGRAM)
    (project / "hi.py").write_text("def main():\n    return 'hello from a pod'\n")
    commands = f"""
        .venv/bin/fissile images push {repository} --only platform,python
        pulumi login --local
        export PULUMI_CONFIG_PASSPHRASE=own
        pulumi stack init dev
        pulumi config set repository {repository}
        pulumi up
        .venv/bin/fissile fn test --name hi
        pulumi destroy
    """
    assert "hello from a pod" in shell(project, dedent(commands))


@pytest.mark.long
def test_the_kind_workflows_script(shell, repository, tmp_path):
    engine.copy_project(ROOT, project := tmp_path / "project")
    shutil.copy(os.environ["FISSILE_IMAGES_LOCK"], project)
    login = "pulumi login --local\nexport PULUMI_CONFIG_PASSPHRASE=own"
    assert "Destroying" in shell(project, f"{login}\n{ROOT}/.github/scripts/install-and-call.sh {repository}")

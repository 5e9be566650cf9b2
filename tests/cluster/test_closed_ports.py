"""`dev` where the control plane reaches none of the services' ports, as on many EKS and private GKE clusters."""

import os
import random
from pathlib import Path

import httpx
import pytest

from fissile.model import kinds
from tests.harness import engine

PROJECT = Path(__file__).parent / "projects" / "large"
CODE = """\
from pathlib import Path
from flask import request

def main():
    return f"{Path(__file__).with_name('data').stat().st_size} {len(request.data)} {request.authorization}"
"""


@pytest.fixture(scope="module")
def closed(dev):
    """Every install is tested so. This shows that the firewall is up."""
    with pytest.raises(httpx.TimeoutException):
        dev.api.http.get(f"{kinds.SERVICE.path(dev.namespace)}/router:80/proxy/readyz", timeout=2)
    return dev


def write_function(folder, size):
    folder.mkdir()
    (folder / "main.py").write_text(CODE)
    (folder / "data").write_bytes(random.Random(size).randbytes(size))


@pytest.mark.parametrize("who", [pytest.param("administrator", marks=pytest.mark.long), "deployer"])
def test_the_cli(closed, who, tmp_path):
    team, is_admin = closed.tenant, who == "administrator"
    kubeconfig = None if is_admin else closed.cluster.kubeconfig_for(team, "fissile-deployer", tmp_path / "config")
    size = 20_000_000 + is_admin

    def run(line, *more):
        return closed.fissile(*line.split(), *more, "-n", team, kubeconfig=kubeconfig, cwd=tmp_path).stdout

    write_function(tmp_path / who, size)
    run(f"deploy {who}")
    called = run(f"fn test --name {who} --method POST --body-file {who}/data -H", "Authorization:Bearer mine")
    assert called == f"{size} {size} Bearer mine"
    package = closed.api.get(kinds.FUNCTION.path(team, who))["spec"]["package"]["packageref"]["name"]
    run(f"package getdeploy --name {package} -o back.zip")
    assert (tmp_path / "back.zip").stat().st_size > size
    assert ["router", "ok"] in [line.split()[:2] for line in run("check").splitlines()]
    if is_admin:
        assert [who, "1"] in [line.split()[:2] for line in run("top").splitlines()]


def test_the_webhook_still_refuses(closed):
    elsewhere = {"environment": {"namespace": "default", "name": "python"}}
    package = kinds.PACKAGE.manifest(closed.tenant, "elsewhere", spec=elsewhere)
    assert "denied the request" in closed.api.request("POST", kinds.PACKAGE.path(closed.tenant), package).text


@pytest.mark.long
def test_a_deployers_function_with_a_large_archive(closed, pulumi_stack, tmp_path):
    kubeconfig = closed.cluster.kubeconfig_for(closed.tenant, "fissile-deployer", tmp_path / "config")
    closed.clear()
    stack = pulumi_stack("large", project=PROJECT, env={"KUBECONFIG": os.fspath(kubeconfig)})
    write_function(Path(stack.workspace.work_dir, "large"), 30_000_000)
    stack.up()
    assert closed.call("", base=engine.outputs(stack)["url"]).text == "30000000 0 None"

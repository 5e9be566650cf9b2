"""The projects of tests/apps on a cluster, as a tenant deploys them: with `deploy`, and with Pulumi."""

import base64
import os
from pathlib import Path

import pytest

from fissile.model.builds import DEFAULT_SECRET
from fissile.model.kinds import SECRET
from tests.apps import kinds
from tests.harness import engine, index_proxy, network
from tests.support.browsing import Browser
from tests.support.waiting import wait_for

PROJECT = Path(__file__).parent / "projects" / "framework"
HOST = "shop.test"

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def deployer(dev, tmp_path_factory):
    with index_proxy.serving(dev.cluster.host_address) as variables:
        data = {name: base64.b64encode(value.encode()).decode() for name, value in variables.items()}
        for namespace in (dev.tenant, dev.home):
            dev.api.apply(SECRET.manifest(namespace, DEFAULT_SECRET, data=data))
        yield dev.cluster.kubeconfig_for(dev.tenant, "fissile-deployer", tmp_path_factory.mktemp("team") / "config")
        for namespace in (dev.tenant, dev.home):
            dev.api.delete(SECRET.path(namespace, DEFAULT_SECRET))


def created(name, images, folder):
    kind = kinds.load(name)
    images.push(kind.LANGUAGE, f"{kind.LANGUAGE}-builder")
    with network.outside():
        return kind, kind.create(folder)


@pytest.mark.parametrize("name", kinds.NAMES)
def test_deploy_with_no_flag(dev, deployer, images, name, tmp_path):
    kind, project = created(name, images, tmp_path)
    url = dev.fissile("deploy", cwd=project, kubeconfig=deployer).stdout.strip()
    try:
        with Browser() as browser:
            kind.check(browser, url)
    finally:
        print(dev.fissile("logs", url.rpartition("/")[2], kubeconfig=deployer).stdout)
        dev.fissile("undeploy", cwd=project, kubeconfig=deployer)


def test_djangos_admin_logs_in_behind_an_ingress_that_ends_tls(dev, deployer, images, tmp_path):
    kind, project = created("django", images, tmp_path)
    assert dev.fissile("deploy", "--host", HOST, "--ingress", cwd=project).stdout.startswith(f"http://{HOST}")
    with Browser(dev.cluster.ingress.address) as browser:
        wait_for(lambda: browser.open(f"https://{HOST}/"), "the Ingress", 120)
        kind.check(browser, f"https://{HOST}")
    dev.fissile("undeploy", cwd=project)


def test_the_function_component(dev, deployer, images, pulumi_stack, tmp_path_factory):
    names = ("django", "fastapi", "express", "lambda_python")
    made = {name.replace("_", "-"): created(name, images, tmp_path_factory.mktemp(name)) for name in names}
    projects = {name: str(project) for name, (_, project) in made.items()}
    stack = pulumi_stack("team", PROJECT, {"projects": projects}, {"KUBECONFIG": os.fspath(deployer)})
    stack.up()
    for name, (kind, _) in made.items():
        with Browser() as browser:
            kind.check(browser, engine.outputs(stack)[name])
    assert engine.changes(stack) == []
    stack.destroy()

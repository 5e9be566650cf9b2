"""Builds in pods, as a tenant whose namespace enforces `restricted`."""

import functools
import os
from pathlib import Path

import pytest
from pulumi import automation

from fissile.model.builds import DEFAULT_SECRET
from fissile.model.builtins import LANGUAGES
from fissile.model.kinds import DEPLOYMENT, ENVIRONMENT, PACKAGE, POD, SECRET
from fissile.model.resources.revision import SERVICE_ACCOUNT_ANNOTATION
from tests.builder import index
from tests.builder.helpers import COPY, BuildClient, at_gate, script
from tests.builder.languages import FISSION_BUILDER, Languages, pandas_project
from tests.builder.scenarios import Scenarios
from tests.harness import engine


@pytest.fixture(scope="session", autouse=True)
def fission_builder(images, pytestconfig):
    """Readies every image before the cluster is taken."""
    index.real_packages()
    languages = LANGUAGES if pytestconfig.getoption("long") else ("python",)
    images.push(*languages, *(f"{language}-builder" for language in languages))
    return images.custom("fission-builder", FISSION_BUILDER, on_base=True)


@pytest.fixture(scope="module")
def deployer(dev, tmp_path_factory):
    return dev.cluster.kubeconfig_for(dev.tenant, "fissile-deployer", tmp_path_factory.mktemp("team") / "config")


@pytest.fixture
def builder(request, dev, deployer):
    # An image made for Fission runs as root, which the tenant's namespace forbids.
    as_root = "fission_builder" in request.function.__code__.co_varnames
    config, namespace = (dev.cluster.kubeconfig, "default") if as_root else (deployer, dev.tenant)
    with dev.site(namespace, config) as site:
        yield BuildClient(site, functools.partial(dev.fissile, kubeconfig=config))


@pytest.fixture(scope="module")
def env(dev, deployer):
    """One builder pod serves all the tests that name it."""
    with dev.site(dev.tenant, deployer) as site:
        yield BuildClient(site, None).environment({"annotations": {SERVICE_ACCOUNT_ANNOTATION: "app"}})


@pytest.fixture
def packages(builder):
    with index.serving(index.real_packages(), builder.site.host) as server:
        builder.site.secret(DEFAULT_SECRET, **index.variables_for(server.url))
        yield server


def builders(dev, environment):
    return dev.workers(dev.tenant, owner="buildermgr", envName=environment)


class TestOnTheCluster(Scenarios, Languages):
    pass


def test_a_build_goes_on_through_a_restart_of_the_manager(dev, builder, env):
    with builder.site.gate() as gate:
        name = builder.package(env, script(f"echo run >> /cache/runs\n{at_gate(gate)}cp /cache/runs .\n{COPY}"))
        builder.site.until(gate.holding, "the build", 300)
        (before,) = builders(dev, env)
        with dev.stopped("router"):
            gate.release()
    builder.ended(name)
    assert builder.result(name)["runs"] == b"run\n"
    (after,) = builders(dev, env)  # nor has the executor taken it for one of its own
    assert after["metadata"]["uid"] == before["metadata"]["uid"]


def test_a_builder_has_no_identity_and_a_build_outlives_its_pod(dev, builder, env):
    with builder.site.gate() as gate:
        name = builder.package(env, script(at_gate(gate) + COPY))
        builder.site.until(gate.holding, "the build", 300)
        (pod,) = builders(dev, env)
        assert (pod["spec"]["serviceAccountName"], pod["spec"]["automountServiceAccountToken"]) == ("default", False)
        dev.api.delete(POD.path(dev.tenant, pod["metadata"]["name"]))
        gate.wait_for(0)
        builder.site.until(gate.holding, "the second attempt", 300)
    builder.ended(name)


@pytest.mark.long
def test_a_builder_is_there_before_any_build_and_one_that_cannot_start_shows(dev, builder, images):
    site, env = builder.site, builder.environment()
    (pod,) = site.until(lambda: builders(dev, env), "a builder")
    builder.ended(builder.package(env, script(COPY)))
    assert [one["metadata"]["uid"] for one in builders(dev, env)] == [pod["metadata"]["uid"]]
    absent = f"{images.reference('platform').rpartition(':')[0]}:no-such-tag"
    site.patch(ENVIRONMENT, env, spec={"builder": {"image": absent}})
    assert "does not start" in site.reports(env, "Ready", "False", "BuilderUnavailable", kind=ENVIRONMENT).message


def test_a_builder_over_its_memory_fails_the_build_and_goes_with_its_environment(dev, builder):
    env = builder.environment(container={"name": "builder", "resources": {"limits": {"memory": "64Mi"}}})
    assert "ran out of memory" in builder.failure(builder.package(env, script("python3 -c \"b'x' * 500_000_000\"")))
    dev.api.delete(ENVIRONMENT.path(dev.tenant, env))
    left = functools.partial(dev.api.items, DEPLOYMENT.path(dev.tenant), labelSelector=f"envName={env}")
    builder.site.until(lambda: not left(), "the builder to go")


@pytest.mark.long
def test_pandas_deploys_by_the_component(dev, deployer, builder, packages, pulumi_stack):
    project = Path(__file__).parent / "projects" / "frames"
    stack = pulumi_stack("team", project=project, env={"KUBECONFIG": os.fspath(deployer)})
    folder = pandas_project(Path(stack.workspace.work_dir, "tables"), "sum")

    def log():
        (package,) = (raw for raw in dev.api.items(PACKAGE.path(dev.tenant)) if "tables" in raw["metadata"]["name"])
        return package["status"]["buildlog"]

    secret = dev.api.get(SECRET.path(dev.tenant, DEFAULT_SECRET))["data"]
    builder.site.patch(SECRET, DEFAULT_SECRET, data={"PIP_FIND_LINKS": None})
    with pytest.raises(automation.CommandError, match="the dependencies could not be installed"):
        stack.up()
    builder.site.patch(SECRET, DEFAULT_SECRET, data=secret)
    stack.up()
    assert (dev.call("/tables").text, "+ pandas==" in log()) == ("6", True)
    assert engine.changes(stack) == []

    packages.requests.clear()
    pandas_project(folder, "max")
    stack.up()
    assert (dev.call("/tables").text, "nothing to install" in log(), packages.requests) == ("3", True, [])

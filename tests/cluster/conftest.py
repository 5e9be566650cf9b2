"""Fixtures for the tests that need a cluster. docs/internals/harness.md describes them."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.cluster.installs import dev, installs, order, prod, staging, takes_down  # noqa: F401
from tests.harness import diagnostics
from tests.harness.cluster import connect
from tests.harness.shell import ROOT

HERE = Path(__file__).parent
TIMEOUT = 900
CLUSTER = pytest.StashKey()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks before pytest selects by mark, and sorts after it has grouped by parameter."""
    for item in items:
        if item.path.is_relative_to(HERE):
            item.add_marker(pytest.mark.full)
            if not item.get_closest_marker("timeout"):
                # Fixtures may wait for an install, or for another run's turn; their own waits are bounded.
                item.add_marker(pytest.mark.timeout(TIMEOUT, func_only=True))
    yield
    # These tests run last, as the process stays on the cluster's network from the first of them on.
    items.sort(key=lambda item: (True, order(item)) if item.path.is_relative_to(HERE) else (False,))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (cluster := item.config.stash.get(CLUSTER, None)):
        report.sections += [(f"cluster: {title}", text) for title, text in diagnostics.describe(cluster).items()]
    return report


@pytest.fixture(scope="session", autouse=True)
def cluster(pytestconfig):
    with connect() as cluster:
        pytestconfig.stash[CLUSTER] = cluster
        yield cluster
        del pytestconfig.stash[CLUSTER]


@pytest.fixture(scope="session")
def kubeconfig(cluster):
    return cluster.kubeconfig


@pytest.fixture(scope="session")
def api(cluster):
    return cluster.api


@pytest.fixture(scope="session")
def kubectl(cluster):
    return cluster.kubectl


@pytest.fixture(scope="session")
def images(cluster):
    return cluster.images


@pytest.fixture(scope="session")
def repository(images):
    """The images' repository, holding `platform` and `python` as the source is now."""
    return images.push("platform", "python")


@pytest.fixture(scope="session")
def keda_images(images):
    """KEDA's two programs, at the paths that they have in its own images."""
    return {
        "operator_image": images.program("keda-operator", "/keda"),
        "adapter_image": images.program("keda-adapter", "/keda-adapter"),
    }


@pytest.fixture
def namespace(cluster):
    with cluster.namespace() as name:
        yield name


@pytest.fixture(scope="module")
def empty_cluster(cluster):
    """The cluster, emptied before the module and after it. No other run uses CRDs or workers meanwhile."""
    with cluster.alone(), cluster.destroying():
        yield cluster


@pytest.fixture(scope="module")
def metrics_server(cluster):
    from tests.harness.metrics_server import serving

    with serving(cluster):
        yield


@pytest.fixture(scope="module")
def aws(cluster):
    """moto, at an address that pods and the Pulumi engine both reach."""
    from tests.support.aws import moto_server

    with moto_server(cluster.host_address) as server:
        yield server


@pytest.fixture(scope="module")
def pulumi_stack(cluster, tmp_path_factory):
    """Opens stacks, as `engine.open_stack` does. In someone's own cluster, what they still hold is destroyed."""
    from tests.harness import engine

    with ExitStack() as cleanup:

        def open_stack(name="dev", project=ROOT, config=None, env=None):
            env = {"KUBECONFIG": os.fspath(cluster.kubeconfig), **(env or {})}
            stack = engine.open_stack(tmp_path_factory.mktemp("pulumi"), name, project, config, env)
            if not cluster.is_local:
                cleanup.callback(stack.destroy)
            return stack

        yield open_stack

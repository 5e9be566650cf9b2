import functools

import pytest

from fissile.images.engines import Buildah, ImageBuild
from fissile.model.builds import DEFAULT_SECRET
from fissile.model.builtins import LANGUAGES
from tests.builder import index
from tests.builder.helpers import BuildClient
from tests.builder.languages import FISSION_BUILDER, Languages
from tests.harness import images, install, network
from tests.harness.shell import run
from tests.support.environments import server_command
from tests.support.node import Node
from tests.support.podman import podman_variables
from tests.support.site import Site

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    for language in LANGUAGES:
        server_command(language)
    node = Node(tmp_path_factory.mktemp("home"), podman_variables(tmp_path_factory.mktemp("podman")))
    with network.outside(), node as running:  # it installs Express at its first use
        yield running
    print(running.output())


@pytest.fixture
def builder(node):
    with Site(node.api, [node.url]) as site:
        yield BuildClient(site, functools.partial(node.cli, timeout=800))


@pytest.fixture
def packages(builder):
    with index.serving(index.real_packages(), builder.site.host) as server:
        builder.site.secret(DEFAULT_SECRET, **index.variables_for(server.url))
        yield server


@pytest.fixture
def fission_builder():
    install.require("podman", "buildah")
    name = "localhost/fissile-tests-fission-builder"
    run(
        "buildah",
        "tag",
        *Buildah("buildah", insecure=False).build(ImageBuild(FISSION_BUILDER, base=images.base())),
        name,
    )
    return name


class TestEmbedded(Languages):
    pass

"""An image built with Fn's FDK, on a runner through podman."""

import pytest

from fissile.images.engines import Buildah, ImageBuild
from tests.fn import probing
from tests.harness import images, install
from tests.support import nodes
from tests.support.podman import podman, podman_variables

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]


@pytest.mark.long
def test_an_fdk_image_runs_on_a_runner(tmp_path):
    install.require("podman", "buildah")
    # Another image than the one whose containers the embedded node's test counts.
    context = probing.image_context()
    context["func.py"] += b"# on a runner\n"
    (built,) = Buildah("buildah", insecure=False).build(ImageBuild(context, base=images.base()))
    podman("tag", built, image := "localhost/fissile-tests-fdk-on-runner:latest")
    with nodes.on_loopback(tmp_path, podman_variables(tmp_path), runners=1) as platform:
        probing.check_image(probing.on_node(platform.api), image)
    assert not podman("ps", "--all", "--quiet", f"--filter=ancestor={image}")

"""An image built with Fn's FDK, on the embedded node through podman."""

import pytest

from fissile.images.engines import Buildah, ImageBuild
from fissile.model.fn.objects import INVOKE_ENDPOINT
from tests.fn import probing
from tests.harness import images, install
from tests.support.podman import podman, podman_variables
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

IMAGE = "localhost/fissile-tests-fdk:latest"


def containers():
    return podman("ps", "--all", "--quiet", f"--filter=ancestor={IMAGE}").split()


def test_an_fdk_image_runs_unchanged_times_out_and_idles_away(start_node, tmp_path):
    install.require("podman", "buildah")
    (built,) = Buildah("buildah", insecure=False).build(ImageBuild(probing.image_context(), base=images.base()))
    podman("tag", built, IMAGE)
    node = start_node(variables=podman_variables(tmp_path))
    v2 = probing.on_node(node)
    fn = probing.check_image(v2, IMAGE)
    invoke = fn["annotations"][INVOKE_ENDPOINT]
    call_id = probing.call(invoke).headers["Fn-Call-Id"]
    wait_for(lambda: f"call {call_id}" in node.logs("shop-probe"), "its output")

    v2("PUT", f"fns/{fn['id']}", {"timeout": 2, "idle_timeout": 1})
    node.loaded("shop-probe")
    assert probing.call(invoke, sleep=600).status_code == 504
    wait_for(lambda: probing.call(invoke).status_code == 200, "another worker", 120)
    wait_for(lambda: not containers(), "the idle containers to go", 120)

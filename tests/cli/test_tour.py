"""The tour leaves no command out, and holds on the embedded node. tests/cluster/test_cli.py takes it on a cluster."""

import re

import pytest

from fissile.images import catalog
from fissile.images.engines import Buildah, ImageBuild
from tests.cli import tour
from tests.harness import images, install
from tests.harness.shell import ROOT, run
from tests.support.podman import podman_variables

BUSYBOX = "localhost/fissile-tests-busybox:tour"
# podman's own defaults are above what a CI job may have.


@pytest.mark.parametrize("target", tour.TARGETS)
def test_every_command_runs_on_each_target(target):
    toured = {tour.command_of(step.line) for step in tour.steps(target)}
    missing = set(tour.every_command()) - toured - tour.ELSEWHERE.keys()
    assert not missing, "add these to SCRIPT in tests/cli/tour.py, or to ELSEWHERE if they cannot run on both targets"


@pytest.mark.parametrize(("command", "test"), tour.ELSEWHERE.items())
def test_what_the_tour_leaves_out_is_named_by_its_own_test(command, test):
    assert command in tour.every_command()
    assert re.search(r"\W+".join(command.split()), (ROOT / test).read_text())


@pytest.mark.full
@pytest.mark.timeout(900)
def test_the_tour_on_the_node(fissile, start_node, tmp_path, monkeypatch):
    install.require("podman", "buildah", "busybox")
    context = {catalog.RECIPE: images.BUSYBOX_RECIPE, "busybox": images._read_program("busybox")}
    run("podman", "tag", *Buildah("buildah", insecure=False).build(ImageBuild(context)), BUSYBOX)
    node = start_node(variables=podman_variables(tmp_path))
    monkeypatch.setenv("FISSILE_HOME", str(node.home.root))
    tour.take(fissile, "node", busybox=BUSYBOX, context="", admin="")

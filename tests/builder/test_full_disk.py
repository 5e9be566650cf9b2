import pytest

from fissile.client.packaging.archives import literal_of
from fissile.model.kinds import PACKAGE
from tests.builder.helpers import COPY, BuildClient, script, zipped
from tests.harness.shell import run
from tests.support.node import Node
from tests.support.site import Site

pytestmark = pytest.mark.full


@pytest.fixture
def builder(tmp_path):
    """Its builders have a disk of 4 MB."""
    (small := tmp_path / "builders").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", small)
    try:
        with Node(tmp_path) as node, Site(node.api, [node.url]) as site:
            yield BuildClient(site, node.cli)
    finally:
        run("umount", "--lazy", small)


def test_a_full_disk_gives_a_clear_status_and_loses_nothing(builder):
    name = builder.package(builder.environment(), script(COPY))
    builder.ended(name)
    built = builder.archive(name)
    for source, told in (
        (literal_of(zipped({"zeros": bytes(9_000_000)})), "the disk has only"),
        (script("head -c 9000000 /dev/zero > zeros"), "the builder's disk is full"),
        (script('head -c 3000000 /dev/urandom > "$DEPLOY_PKG"'), "No space left on device"),
    ):
        builder.site.patch(PACKAGE, name, spec={"source": source})
        assert told in builder.failure(name)
        assert builder.archive(name) == built
    builder.site.patch(PACKAGE, name, spec={"source": script(COPY)})
    builder.ended(name)

import pytest

from fissile.client.packaging.archives import literal_of
from fissile.model.kinds import PACKAGE
from tests.builder.yard import COPY, Yard, script, zipped
from tests.harness.shell import run
from tests.support.node import Node
from tests.support.site import Site

pytestmark = pytest.mark.full


@pytest.fixture
def yard(tmp_path):
    """Its builders have a disk of 4 MB."""
    (small := tmp_path / "builders").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", small)
    try:
        with Node(tmp_path) as node, Site(node.api, [node.url]) as site:
            yield Yard(site, node.cli)
    finally:
        run("umount", "--lazy", small)


def test_a_full_disk_gives_a_clear_status_and_loses_nothing(yard):
    name = yard.package(yard.environment(), script(COPY))
    yard.ended(name)
    built = yard.archive(name)
    for source, told in (
        (literal_of(zipped({"zeros": bytes(9_000_000)})), "the disk has only"),
        (script("head -c 9000000 /dev/zero > zeros"), "the builder's disk is full"),
        (script('head -c 3000000 /dev/urandom > "$DEPLOY_PKG"'), "No space left on device"),
    ):
        yard.site.patch(PACKAGE, name, spec={"source": source})
        assert told in yard.failure(name)
        assert yard.archive(name) == built
    yard.site.patch(PACKAGE, name, spec={"source": script(COPY)})
    yard.ended(name)

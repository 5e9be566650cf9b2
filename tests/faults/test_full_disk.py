"""The embedded node with its whole home on a small disk, which something else fills."""

import io
import os
import signal
from contextlib import suppress

import pytest

from fissile.base.errors import UserError
from fissile.client.packaging.packing import Packed
from fissile.client.packaging.storage import Storage
from fissile.model.kinds import CONFIG_MAP
from tests.faults.traffic import Traffic, echo
from tests.harness.shell import run
from tests.support.node import Node
from tests.support.site import Site

pytestmark = pytest.mark.full


@pytest.fixture
def node(tmp_path):
    (home := tmp_path / "home").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", home)
    node = Node(home)
    node._output = tmp_path / "node.log"  # as a terminal or a journal is elsewhere
    try:
        with node:
            yield node
    finally:
        run("umount", "--lazy", home)
        print(node.output())


def fill(node):
    with (node.home.root / "filler").open("ab", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(4096))


def note(name):
    return CONFIG_MAP.manifest("notes", name, data={"text": name * 20_000})


def write_until_refused(node, acknowledged):
    with pytest.raises(UserError, match="disk is full"):
        for _ in range(500):
            node.api.create(CONFIG_MAP, note(name := f"note-{len(acknowledged)}"))
            acknowledged.append(name)


def test_writes_are_refused_in_words_calls_go_on_and_nothing_is_lost(node):
    with Site(node.api, [node.url]) as site:
        env = site.environment()
        warm, cold = site.deploy(env, echo(), requestsPerPod=4), site.deploy(env, echo(), idletimeout=1)
        site.idle_out(cold)
        site.until(lambda: site.spares(env), "a spare")
        code, storage, acknowledged = os.urandom(500_000), Storage(node.api, "notes"), ["before"]
        archive = storage.upload(Packed("before", io.BytesIO(code)))
        node.api.create(CONFIG_MAP, note("before"))

        def assert_nothing_is_lost():
            stored = {raw["metadata"]["name"]: raw["data"] for raw in node.api.list(CONFIG_MAP, "notes")}
            assert stored == {name: note(name)["data"] for name in acknowledged}
            storage = Storage(node.api, "notes")
            assert (storage.list(), b"".join(storage.download(archive))) == ([str(archive)], code)

        def cold_start_is_refused():
            fill(node)  # each failed start frees a little
            return site.get(cold).status_code == 503

        with Traffic(node.url, [warm], callers=2) as traffic:
            fill(node)
            write_until_refused(node, acknowledged)
            with pytest.raises(UserError, match="disk is full"):
                storage.upload(Packed("after", io.BytesIO(os.urandom(500_000))))
            site.until(cold_start_is_refused)
            traffic.flows()
            assert_nothing_is_lost()

            (node.home.root / "filler").unlink()
            site.until(lambda: site.call(cold), "a cold start")
            site.call(site.deploy(env, echo()))
        assert traffic.failures == []

        fill(node)
        write_until_refused(node, acknowledged)
        node.stop(signal.SIGKILL)
        fill(node)
        with suppress(UserError):
            node.start()
            node.stop()
        (node.home.root / "filler").unlink()
        site.api, site.routers = node.start().api, [node.url]
        assert_nothing_is_lost()
        site.call(warm)
    assert "Traceback" not in node.output()

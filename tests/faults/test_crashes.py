"""`kill -9` of the embedded node, in the middle of each kind of write."""

import hashlib
import io
import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.client.packaging.packing import Packed
from fissile.client.packaging.storage import Storage
from fissile.model.kinds import CONFIG_MAP, PACKAGE
from tests.builder.helpers import COPY, BuildClient, at_gate, script
from tests.support.site import Site
from tests.support.waiting import wait_for

pytestmark = pytest.mark.full


def crash(node):
    node.stop(signal.SIGKILL)


def content(writer, number):
    """Many pages long, so that a torn write would show."""
    return {"number": str(number), "text": f"{writer} {number} " * 4000}


def test_every_acknowledged_write_is_kept_and_none_is_torn(node):
    acknowledged = {}

    def keep_writing(writer):
        with closing(Api(node.api.target)) as api, suppress(UserError):
            for number in itertools.count():
                name, data = f"{writer}-{number % 5}", content(writer, number)
                if number < 5:
                    api.create(CONFIG_MAP, CONFIG_MAP.manifest("writes", name, data=data))
                else:
                    api.patch(CONFIG_MAP, "writes", name, {"data": data})
                acknowledged[name] = number

    for life in range(3):
        writers = [f"life{life}writer{number}" for number in range(4)]
        with ThreadPoolExecutor(len(writers)) as threads:
            writing = [threads.submit(keep_writing, writer) for writer in writers]
            try:
                wait_for(lambda: all(acknowledged.get(f"{one}-0", 0) >= 10 for one in writers), "updates")  # noqa: B023
                assert not any(future.done() for future in writing)
            finally:
                crash(node)
        node.start()
        stored = {raw["metadata"]["name"]: raw["data"] for raw in node.api.list(CONFIG_MAP, "writes")}
        assert stored.keys() == acknowledged.keys()
        for name, data in stored.items():
            # The write that was under way may have been made.
            assert data in [content(name[:-2], acknowledged[name] + more) for more in (0, 5)]


class Stalling(io.BytesIO):
    """Once armed, it gives half of itself and then waits."""

    def __init__(self, content):
        super().__init__(content)
        self.armed, self.released, self._half = False, threading.Event(), len(content) // 2

    def read(self, size=-1):
        if self.armed and self.tell() >= self._half:
            self.released.wait(120)
            raise InterruptedError
        return super().read(size)


def test_a_whole_upload_is_kept_and_half_of_one_leaves_nothing(node):
    whole, file = os.urandom(2_000_000), Stalling(os.urandom(8_000_000))
    kept = Storage(node.api, "uploads").upload(Packed("whole", io.BytesIO(whole)))
    broken, drafts = Packed("half", file), node.home.root / "archives" / ".staging"
    assert broken.sha256 == hashlib.sha256(file.getvalue()).hexdigest()
    file.armed = True
    with closing(Api(node.api.target)) as api, ThreadPoolExecutor(1) as thread:
        upload = thread.submit(Storage(api, "uploads").upload, broken)
        try:
            wait_for(lambda: any(path.stat().st_size > 1_000_000 for path in drafts.iterdir()), "half an upload")
        finally:
            crash(node)
            file.released.set()
    assert upload.exception()
    storage = Storage(node.start().api, "uploads")
    assert (storage.list(), b"".join(storage.download(kept))) == ([str(kept)], whole)
    assert list(drafts.iterdir()) == []
    file.armed = False
    assert b"".join(storage.download(storage.upload(broken))) == file.getvalue()


def test_a_build_is_made_again_and_its_half_is_never_the_result(node):
    with Site(node.api, [node.url]) as site, site.gate() as gate:
        builder = BuildClient(site, None)
        name = builder.package(builder.environment(), script(COPY, data="first"))
        builder.ended(name)
        first = builder.archive(name)
        halves = f'{COPY}echo first half > "$DEPLOY_PKG/data"\n{at_gate(gate)}echo second half >> "$DEPLOY_PKG/data"\n'
        site.patch(PACKAGE, name, spec={"source": script(halves)})
        gate.wait_for(1)
        crash(node)
        gate.wait_for(0)  # the build's own processes have gone with the node
        site.api = node.start().api
        gate.wait_for(1)
        assert (builder.status(name).build_status, builder.archive(name)) == ("running", first)
        gate.release()
        builder.ended(name)
        assert builder.result(name)["data"] == b"first half\nsecond half\n"

"""A revision's further workers on a node share one download, and nothing else."""

import asyncio
import hashlib
from types import SimpleNamespace

import pytest
from aiohttp import web

from fissile.http.web import listening
from fissile.protocol.agent import LoadFailed
from tests.agent.test_files import Link, zipped
from tests.support.waiting import eventually
from tests.support.workers import EVALUATOR, local_site, order

ARCHIVE = zipped({"main.py": EVALUATOR, "data/a.txt": "as packed", "link": Link("data/a.txt"), "run.sh": "#!/bin/sh"})
FILES = "[open('link').read(), os.readlink('link'), os.stat('run.sh').st_mode, os.stat('data/a.txt').st_nlink]"


@pytest.fixture
async def storage():
    state = SimpleNamespace(downloads=0, status=200, opened=asyncio.Event())
    state.opened.set()

    async def download(_request):
        state.downloads += 1
        await state.opened.wait()
        return web.Response(body=ARCHIVE, status=state.status)

    (app := web.Application()).router.add_get("/", download)
    async with listening(app, "127.0.0.1", 0) as port:
        state.code = {"url": f"http://127.0.0.1:{port}/", "sha256": hashlib.sha256(ARCHIVE).hexdigest()}
        yield state


async def empty_workers(site, count):
    await site.workers.ensure(group := site.group(count))
    workers = await site.filled(group, count)
    for worker in workers:
        await site.workers.assign(worker, ["hello-1"], claim=True)
    await site.workers.remove(group.namespace, group.name)
    return workers


def load(site, worker, code):
    return asyncio.ensure_future(site.specialize(worker, order() | {"code": code}))


async def test_further_workers_share_one_download_and_each_has_its_own_files(tmp_path, storage):
    async with local_site(tmp_path, sandbox=False) as site:
        first, *further, last = workers = await empty_workers(site, 4)
        await load(site, first, storage.code)
        await asyncio.gather(*(load(site, each, storage.code) for each in further))
        for each in (first, further[0]):
            assert await site.evaluate(each, FILES) == ["as packed", "data/a.txt", 0o100755, 1]
            assert await site.evaluate(each, "Path('data/a.txt').write_text('changed')") == 7
        await load(site, last, storage.code)
        assert [(await site.evaluate(each, FILES))[0] for each in (further[1], last)] == ["as packed"] * 2
        assert storage.downloads == 2

        for each in workers:
            await site.workers.stop(each)
        await site.until(lambda: not any((tmp_path / "workers").iterdir()), "the original to go with the workers")


async def test_a_shared_download_outlives_the_worker_that_began_it_and_a_failure_is_not_kept(tmp_path, storage):
    async with local_site(tmp_path, sandbox=False) as site:
        first, refused, lost, last = await empty_workers(site, 4)
        await load(site, first, storage.code)
        storage.status = 404
        with pytest.raises(LoadFailed, match="404"):
            await load(site, refused, storage.code)

        storage.status = 200
        storage.opened.clear()
        cut = load(site, lost, storage.code)
        await eventually(lambda: storage.downloads == 3, "the download")
        waiting = load(site, last, storage.code)
        site.workers._workers[lost.key].end()
        await site.until(lambda: site.workers._workers[lost.key].ended if site.latest(lost) else True)
        cut.cancel()
        storage.opened.set()
        await waiting
        await asyncio.gather(cut, return_exceptions=True)
        assert ((await site.evaluate(last, FILES))[0], storage.downloads) == ("as packed", 3)


async def test_code_with_no_checksum_is_downloaded_for_each_worker(tmp_path, storage):
    async with local_site(tmp_path, sandbox=False) as site:
        await asyncio.gather(*(load(site, each, {"url": storage.code["url"]}) for each in await empty_workers(site, 3)))
        assert storage.downloads == 3

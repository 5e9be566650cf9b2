"""A router of several real processes. The cluster's tests have them in a pod, with the executor."""

import asyncio
import os
import pickle
import signal
import sys
from collections import Counter

import pytest
from aiohttp import web

from fissile.base.errors import UserError
from fissile.http.web import listening
from fissile.node.health import add_health_routes
from fissile.services.api.resources import api_app
from fissile.services.canary.counters import tally_in
from fissile.services.router import processes
from fissile.services.router.metrics import RouterMetrics
from fissile.settings.router import TlsListener
from tests.support.certificates import trusting, write_pair
from tests.support.routing import MASTER
from tests.support.waiting import eventually

CHILD = """
import asyncio, os, pickle, sys, uvloop
from types import SimpleNamespace
from fissile.settings import CommonSettings
from fissile.settings.router import RouterSettings
from fissile.node.cluster import ClusterPlatform
from fissile.node.process import run_until_signal
from fissile.settings.storage import ArchivePlace
from fissile.services.context import Context
from fissile.services.router.invocations.database import open_database
from fissile.services.router.service import Router
from fissile.settings.invocations import InvocationSettings
from fissile.store.rest import RestStore

async def main(url, keys, worker, pid_file, tls):
    async def never(*_):
        await asyncio.Event().wait()
    async def at_once(): ...
    directory = SimpleNamespace(synced=at_once, subscribe=lambda tell: tell(None, worker))
    settings = RouterSettings(processes=2, drain_delay_seconds=0, tls=tls)
    pid_file.write_text(str(os.getpid()))
    async with RestStore(url, "token") as store:
        common = CommonSettings(all_namespaces=True)
        platform = ClusterPlatform(common.namespace, store, keys, ArchivePlace())
        roles = frozenset(["router"])
        context = Context(settings=common, platform=platform, store=store, keys=keys, roles=roles, identity="sibling")
        async with open_database(context, InvocationSettings(enabled=False)) as database:
            router = Router(context, directory, SimpleNamespace(report=never), settings, database)
            await run_until_signal(context, {"shared": context.run(), "router": router.run()})

uvloop.run(main(*pickle.loads(bytes.fromhex(sys.argv[1]))))
"""

linux_only = pytest.mark.full  # elsewhere, one socket of a shared port gets every connection


@pytest.fixture
async def pair(site, monkeypatch, tmp_path):
    await site.route("/hello")
    worker = await site.deploy(slots=100)
    api = await site.stack.enter_async_context(listening(api_app(site.store, "token"), "127.0.0.1", 0))
    certificate, tls = write_pair(tmp_path), TlsListener(port=0, cert_dir=str(tmp_path), reload_seconds=0.05)
    given = pickle.dumps((f"http://127.0.0.1:{api}", MASTER, worker.entry, tmp_path / "pid", tls))
    monkeypatch.setattr(processes, "own_command", lambda: [sys.executable, "-c", CHILD, given.hex()])
    router = await site.start_router(
        site.context("router", embedded=False), processes=2, drain_delay_seconds=0, tls=tls
    )
    router.certificate = certificate
    add_health_routes(app := web.Application(), router.context)
    port = await site.stack.enter_async_context(listening(app, "127.0.0.1", 0))

    async def scrape():
        async with router.session.get(f"http://127.0.0.1:{port}/metrics") as response:
            return response.status, await response.text()

    router.scrape, router.worker, router.child = scrape, worker, int((tmp_path / "pid").read_text())
    return router


@linux_only
async def test_both_serve_and_drain_and_the_metrics_are_their_sum(site, pair):
    held = [pair.begin(f"/hello?hold=a&status={500 if number < 10 else 200}") for number in range(60)]
    await eventually(lambda: pair.worker.open == 60)
    assert 0 < pair.metric("http_requests_in_flight") < 60, "the first process's share, before it has asked"
    await pair.scrape()
    assert pair.metric("http_requests_in_flight") == 60

    pair.context.stopping.set()
    drained = asyncio.gather(*(drain() for drain in pair.context.drains))
    site.release("a")
    assert Counter(reply.status for reply in await asyncio.gather(*held)) == {200: 50, 500: 10}
    await drained
    with pytest.raises(ProcessLookupError):
        os.kill(pair.child, 0)
    tally = tally_in((await pair.scrape())[1], "default", "hello", "/hello", "5xx")
    assert (tally.calls, tally.failures) == (60, 10)
    assert pair.metric("fission_function_overhead_seconds_bucket", le="+Inf") == 60


@linux_only
async def test_both_end_tls_and_take_up_a_renewed_certificate(pair, tmp_path):
    async def all_answer(certificate):
        async def status():
            async with pair.session.post(pair.tls_url("/hello"), ssl=trust) as response:
                return response.status

        trust = trusting(certificate)
        return await asyncio.gather(*(status() for _ in range(40)), return_exceptions=True) == [200] * 40

    assert await all_answer(pair.certificate)
    assert 0 < pair.metric("fission_function_calls_total") < 40, "the first process's share"
    renewed = write_pair(tmp_path)
    await eventually(lambda: all_answer(renewed))


@linux_only
async def test_a_frozen_child_withholds_the_metrics_and_a_dead_one_ends_the_router(pair, monkeypatch):
    os.kill(pair.child, signal.SIGSTOP)
    with monkeypatch.context() as hurried:
        hurried.setattr(processes, "REPORT_SECONDS", 0.1)
        assert (await pair.scrape())[0] == 503
    os.kill(pair.child, signal.SIGCONT)
    await asyncio.gather(*(pair.begin("/hello") for _ in range(40)))
    assert tally_in((await pair.scrape())[1], "default", "hello", "/hello", "5xx").calls == 40

    os.kill(pair.child, signal.SIGKILL)
    with pytest.raises(RuntimeError, match=f"process {pair.child} ended with status -9"):
        await pair.task


def test_a_route_that_is_deleted_here_is_not_shown_with_a_childs_share_alone():
    ours, theirs = RouterMetrics(), RouterMetrics()
    for metrics in (ours, theirs):
        metrics.hold(("default", "hello", "/hello"))[b"GET"].to_head[200].observe(0.1)
    theirs.own("/readyz")[b"GET"].to_head[200].observe(0.1)
    assert tally_in("".join(ours.render(theirs.readings())), "default", "hello", "/hello", "5xx").calls == 2
    ours.release(("default", "hello", "/hello"))
    text = "".join(ours.render(theirs.readings()))
    assert "/hello" not in text
    assert "/readyz" in text


async def test_a_node_refuses_more_processes(site):
    with pytest.raises(UserError, match="Take `processes` out of FISSILE_ROUTER_SETTINGS"):
        await site.start_router(processes=2)

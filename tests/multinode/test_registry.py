"""Whom a load balancer takes for a runner. The runners are real, in this process, and start no worker."""

import asyncio
import hashlib
import socket
import time
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

from fissile.auth.certificates import Identity
from fissile.auth.keys import Keyring
from fissile.auth.tokens import control_subject, sign
from fissile.base.errors import UserError
from fissile.base.tasks import running
from fissile.http.heads import AGENT_HEADER
from fissile.http.web import listening
from fissile.multinode import protocol
from fissile.multinode.balancer.client import RunnerClientConfig
from fissile.multinode.balancer.registry import RunnerRegistry
from fissile.multinode.runner.executor import Runner
from fissile.multinode.runner.server import RunnerServer
from fissile.node import trust
from fissile.node.options import Options
from fissile.node.types import balancer
from fissile.services.api.resources import api_app
from fissile.store.rest import RestStore
from fissile.store.sqlite import SqliteStore
from fissile.workers.local.budget.limits import for_runner
from tests.support.certificates import trusting, write_pair
from tests.support.waiting import eventually

OURS, THEIRS = Keyring(b"ours"), Keyring(b"theirs")
BUDGET = for_runner(2**31, 2**30)


def as_ours(folder):
    return Identity.of_nodes(protocol.runner_keys(OURS)).server_context(folder)


class Rig:
    def __init__(self, stack, folder):
        self.stack, self.folder = stack, folder

    def spawn(self, job):
        task = asyncio.create_task(job)
        self.stack.push_async_callback(asyncio.gather, task, return_exceptions=True)
        self.stack.callback(task.cancel)

    async def runner(self, keys=OURS, tls=None):
        runner = RunnerServer(Runner(self.folder, BUDGET, keys, None), keys, tls, None)
        self.stack.callback(runner.server.close)
        self.spawn(runner.background.run())
        return await runner.server.listen("127.0.0.1", 0)

    async def registry(self, *names, tls=None):
        session = await self.stack.enter_async_context(aiohttp.ClientSession())
        registry = RunnerRegistry(names, RunnerClientConfig(session, protocol.runner_keys(OURS), tls, lambda: False))
        self.spawn(registry.run())
        return registry


@pytest.fixture
async def rig(tmp_path):
    async with AsyncExitStack() as stack:
        yield Rig(stack, tmp_path)


async def is_kept_out(registry, caplog, words):
    await eventually(lambda: any(words in getattr(record, "why", "") for record in caplog.records), words)
    assert not registry.runners


async def test_a_runner_with_another_secret_is_kept_out(rig, caplog):
    registry = await rig.registry(("127.0.0.1", await rig.runner(THEIRS)))
    await is_kept_out(registry, caplog, "the same FISSILE_NODE_SECRET")


@pytest.mark.parametrize(("has_tls", "words"), [(True, "cannot prove"), (False, "upgrade it before")])
async def test_so_is_a_server_that_only_looks_like_one(rig, caplog, has_tls, words):
    async def status(_):
        return web.json_response({"runner": "false", "capacity_bytes": 2**30})

    app = web.Application()
    app.router.add_post("/sealed" + protocol.WATCH, status)
    server = listening(app, "127.0.0.1", 0, tls=as_ours(rig.folder) if has_tls else None)
    await is_kept_out(await rig.registry(("127.0.0.1", await rig.stack.enter_async_context(server))), caplog, words)


async def test_a_runner_still_responds_to_a_balancer_that_speaks_no_tls(rig):
    url = f"http://127.0.0.1:{await rig.runner()}{protocol.WATCH}"
    body = b'{"nonce": "", "runner": "", "version": 0, "leads": false}'
    digest = hashlib.sha256(body).hexdigest().encode()
    subject = control_subject(protocol.WATCH.encode(), digest)
    token = sign(protocol.runner_keys(OURS), protocol.ADDRESSEE, subject, time.time())
    async with aiohttp.ClientSession(
        headers={AGENT_HEADER.decode(): f"order {digest.decode()} {token.decode()}"}
    ) as session:
        for _ in range(2):  # on one connection
            async with session.post(url, data=body) as reply:
                assert (await reply.json())["capacity_bytes"] == 2**30


@pytest.mark.parametrize(
    ("serves", "trusts", "words"),
    [(True, True, "certificate is not trusted"), (False, True, "its FN_NODE_CERT"), (True, False, "AUTHORITY here")],
)
async def test_tls_that_does_not_match_is_explained(rig, caplog, serves, trusts, words):
    another = write_pair(rig.folder)
    write_pair(rig.folder)
    files = Options(certificate=str(rig.folder / "tls.crt"), certificate_key=str(rig.folder / "tls.key"))
    port = await rig.runner(tls=trust.server_tls(files) if serves else None)
    await is_kept_out(await rig.registry(("127.0.0.1", port), tls=trusting(another) if trusts else None), caplog, words)


async def test_names_are_followed_and_a_runner_with_two_counts_once(rig, monkeypatch):
    port, names, look_up = await rig.runner(), {"a.test", "b.test"}, socket.getaddrinfo
    asked = []

    def resolve(name, *arguments, **options):
        asked.append(name)
        if name == "failing.test":
            raise socket.gaierror("no such name")
        return look_up("127.0.0.1", *arguments, **options) if name in names else []

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr("fissile.multinode.balancer.registry.RESOLVE_SECONDS", 0.01)
    registry = await rig.registry(("a.test", port), ("b.test", port), ("failing.test", port))
    await eventually(lambda: registry.runners and asked.count("failing.test") > 5)
    assert len(registry.runners) == 1
    names.clear()
    await eventually(lambda: not registry.runners, "it to go with its names")
    names.add("b.test")
    await eventually(lambda: registry.runners, "it to come back with one")


async def test_a_runner_has_the_metrics_of_its_preloads(tmp_path):
    assert "# TYPE fissile_preloaded_workers gauge" in Runner(tmp_path, BUDGET, OURS, None).metrics()


async def test_a_balancer_that_the_api_node_refuses_stops(tmp_path, monkeypatch):
    async def without_signals(process, jobs):
        async with running(jobs):
            await process.stopping.wait()

    monkeypatch.setattr(balancer, "run_until_signal", without_signals)
    async with (
        SqliteStore(tmp_path / "db") as store,
        listening(api_app(store, "token", trust.api_token(THEIRS)), "127.0.0.1", 0) as port,
        RestStore(url := f"http://127.0.0.1:{port}", trust.api_token(OURS)) as api,
    ):
        with pytest.raises(UserError, match="give both the same FISSILE_NODE_SECRET"):
            await balancer._wait_for_api(api, url)

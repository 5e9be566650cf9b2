"""Probes of what load balancers, runners and routers take."""

import asyncio
import json
import socket
from contextlib import AsyncExitStack

import aiohttp
from aiohttp import web

from fissile.auth import encryption
from fissile.base.tasks import forever
from fissile.http.web import listening
from fissile.multinode import protocol
from fissile.multinode.balancer import registry
from fissile.multinode.balancer.client import RunnerClient, RunnerClientConfig
from fissile.settings.router import RouterSettings
from fissile.workers.local.sandbox.mounts import Mounts
from tests.limits.table import probes
from tests.multinode.test_registry import OURS, Rig, as_ours
from tests.support.waiting import eventually


@probes("A router's processes", "<= 64")
def _(rig, count):
    rig.patch.setenv(RouterSettings.variable, json.dumps({"processes": count}))
    RouterSettings.load()


@probes("Addresses of one name in `FN_RUNNER_ADDRESSES`", "too many addresses")
def _(rig, count):
    """None of them is connected to."""
    found, warnings = [(0, 0, 0, "", (f"127.0.{n // 200}.{n % 200 + 1}", 1)) for n in range(count)], []

    async def follow():
        async with AsyncExitStack() as stack:
            runners = await Rig(stack, rig.folder).registry(("runners.test", 1))
            await eventually(lambda: "runner=" in runners.metrics())
            return runners.metrics().count("runner=")

    with rig.patch.context() as patch:
        patch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
        patch.setattr(RunnerClient, "run", lambda _: forever())
        patch.setattr(registry.log, "warning", lambda message, **_: warnings.append(message))
        assert asyncio.run(follow()) == count - len(warnings)
    return "".join(warnings) or None


async def asking(stack, port):
    session = await stack.enter_async_context(aiohttp.ClientSession())
    config = RunnerClientConfig(session, protocol.runner_keys(OURS), None, lambda: False)
    return RunnerClient("127.0.0.1", "127.0.0.1", port, config, lambda: None)


@probes("A load balancer's message to a runner", "413")
def _(rig, size):
    async def tell():
        async with AsyncExitStack() as stack:
            client = await asking(stack, await Rig(stack, rig.folder).runner())
            overhead = len(encryption.encrypt(OURS, protocol.ADDRESSEE, b"", b"")[0])
            await client._post(protocol.COMMANDS, b'{"runner": "", "messages": []}'.ljust(size - overhead))

    asyncio.run(tell())


@probes("A runner's answer to a load balancer", "answered with more than")
def _(rig, size):
    content = bytes(size - len(encryption.ReplyKey(bytes(32)).encrypt(b"")))

    async def answer(request):
        keys = protocol.runner_keys(OURS)
        _, key = encryption.decrypt(keys, protocol.ADDRESSEE, request.path.encode(), await request.read())
        return web.Response(body=key.encrypt(content))

    async def ask():
        (app := web.Application()).router.add_post(encryption.PREFIX.decode() + protocol.QUERY, answer)
        async with AsyncExitStack() as stack:
            client = await asking(
                stack, await stack.enter_async_context(listening(app, "127.0.0.1", 0, tls=as_ours(rig.folder)))
            )
            assert await client._post(protocol.QUERY, b"") == content

    asyncio.run(ask())


@probes("Mounts of a node's sandbox", "over 64 mounts")
def _(rig, count):
    Mounts.given(["/usr"] * count, rig.folder, [])

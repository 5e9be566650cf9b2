"""The node type `lb`, a load balancer: the router and the triggers, on the api node's store and on runners."""

import asyncio
import logging
import ssl
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from itertools import count
from typing import NoReturn

import aiohttp

from fissile.auth.certificates import Identity, as_https
from fissile.auth.keys import Keyring
from fissile.base.errors import UserError
from fissile.base.retries import backoff
from fissile.base.tasks import forever
from fissile.http.web import listening
from fissile.kube.errors import ApiError, Forbidden
from fissile.kube.kubeconfig import ClusterConfig
from fissile.model import names
from fissile.model.kinds import CONFIG_MAP
from fissile.multinode.balancer.client import RunnerClientConfig
from fissile.multinode.balancer.executor import Balancer
from fissile.multinode.balancer.registry import RunnerRegistry
from fissile.multinode.protocol import runner_keys
from fissile.multinode.query_relay import relay_queries
from fissile.node import trust
from fissile.node.health import health_app
from fissile.node.options import SECRET, Options
from fissile.node.process import role_jobs, run_until_signal
from fissile.node.standalone import NodeWorkers, check_port, common_settings, node_context, role_settings
from fissile.protocol.peer import PeerAddress
from fissile.services.context import Process
from fissile.settings.executor import ExecutorSettings
from fissile.settings.home import Home
from fissile.settings.registry import roles_on
from fissile.store.base import Store
from fissile.store.rest import RestStore

log = logging.getLogger(__name__)


async def run(home: Home, options: Options, on_ready: Callable[[str], None]) -> None:
    assert options.calls
    common, port = common_settings(options), check_port(options.host, options.calls)
    roles, settings = roles_on(options.type), role_settings(options)
    keys, tls = trust.shared_keys(options), trust.client_tls(options)
    access = api_access(options.api_url, keys, tls)
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(RestStore(access, timeout=10, watch_seconds=16))
        session = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        if (install := await _wait_for_api(store, options.api_url)) is None:
            return
        runners = RunnerRegistry(
            options.runners, RunnerClientConfig(session, runner_keys(keys), tls, lambda: balancer.leads)
        )
        api = PeerAddress(access.url, access.tls, access.server_name)
        context = node_context(home, options, common, store, keys, port, NodeWorkers(runners, runners.links), api)
        balancer: Balancer = Balancer(
            context, runners, options.api_url, ExecutorSettings.load(), install.get("routerUrl", "")
        )
        context.capacity = balancer
        context.metrics.append(runners.metrics)
        if side := options.management:
            await stack.enter_async_context(
                listening(health_app(context, trust.metrics_token(keys)), options.host, side.number, option=side.option)
            )

        async def announce() -> NoReturn:
            await context.all_ready.wait()
            on_ready(f" as a load balancer. Functions answer at {context.platform.router_url}")
            await forever()

        jobs = {"runners": runners.run(), "balancer": balancer.run(), "queries": relay_queries(store, runners.ask)}
        await run_until_signal(context, role_jobs(context, roles, settings, **jobs, announcement=announce()))


def api_access(url: str, shared: Keyring, tls: ssl.SSLContext | None) -> ClusterConfig:
    """How a load balancer connects to the api node: always over TLS, whatever the URL says."""
    header, api = f"Bearer {trust.api_token(shared)}", Identity.of_nodes(shared)
    if url.startswith("https:"):
        return ClusterConfig(url, lambda: header, tls)
    return ClusterConfig(as_https(url), lambda: header, api.client_context(), api.name)


async def _wait_for_api(store: Store, url: str) -> Mapping[str, str] | None:
    """Nodes may start in any order. Gives the install's ConfigMap, or None if a signal comes first."""
    waiting = Process(roles=frozenset())
    found: list[Mapping[str, str]] = []

    async def ask() -> NoReturn:
        for failures in count(1):
            try:
                found.append(CONFIG_MAP.parse(await store.get(CONFIG_MAP, *names.INSTALL_CONFIG_MAP)).data)
                break
            except ApiError as error:
                has_other_secret = url.startswith("http:") and isinstance(error.__cause__, aiohttp.ClientSSLError)
                if has_other_secret or isinstance(error, Forbidden):
                    raise UserError(
                        f"The node at {url} refuses this load balancer.",
                        f"Start it with FN_NODE_TYPE=api, upgrade it first, and give both the same {SECRET}. If it "
                        "has a certificate, its URL starts with https.",
                    ) from None
                if failures % 30 == 1:
                    log.warning("waiting for the api node", extra={"error": str(error)})
                await asyncio.sleep(backoff(failures, longest=1))
        waiting.stopping.set()
        await forever()

    await run_until_signal(waiting, {"reach the api node": ask()})
    return found[0] if found else None

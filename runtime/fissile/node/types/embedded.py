"""The node types that hold the SQLite store: `all`, the embedded node, and `api`, which runs no function."""

import asyncio
import json
import re
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import NoReturn

from aiohttp import web

from fissile import __version__
from fissile.auth.certificates import Identity
from fissile.auth.keys import Keyring
from fissile.base.tasks import Job, forever
from fissile.environments.catalog import python_releases
from fissile.http.sockets import host_port
from fissile.http.web import listening
from fissile.model import names
from fissile.model.builtins import PYTHON_VERSIONS, PYTHONS_PATH
from fissile.model.kinds import CONFIG_MAP
from fissile.multinode.query_relay import QueryRelay
from fissile.node import derived_tls, isolation, public_port, trust
from fissile.node.health import METRICS_TOKEN, add_health_routes, ping, version
from fissile.node.options import Options, Port
from fissile.node.process import mount_roles, raise_descriptor_limit, role_jobs, run_until_signal
from fissile.node.standalone import (
    NodeWorkers,
    check_port,
    common_settings,
    local_address,
    node_context,
    put_data,
    role_settings,
)
from fissile.node.state import keep_private, load_or_create_secret, lock_home, write_private
from fissile.services.api.pods import add_pod_routes
from fissile.services.api.resources import api_app, public
from fissile.services.platform import ManagementApi
from fissile.settings.home import Home
from fissile.settings.registry import roles_on
from fissile.state.sqlite import SqliteState
from fissile.store.sqlite import SqliteStore
from fissile.workers.local.budget import limits
from fissile.workers.local.budget.workers import BudgetedWorkers
from fissile.workers.local.queries import WorkerQuery, WorkerQueryResult, run_query


async def run(home: Home, options: Options, on_ready: Callable[[str], None]) -> None:
    assert options.management
    is_api, host = options.type == "api", options.host
    async with AsyncExitStack() as stack:
        stack.enter_context(lock_home(home))
        keep_private(home.logs, home.archives)
        sockets = stack.enter_context(public_port.opened(options))
        # Beside a public port that has TLS or is systemd's, the node's own calls have a plain one on loopback.
        own = replace(options, host="127.0.0.1", calls=Port(0, "--port")) if sockets else options
        port = check_port(own.host, own.calls) if own.calls else 0
        common, tls = common_settings(options), trust.server_tls(options)
        roles, settings = roles_on(options.type), role_settings(options)
        keys = trust.shared_keys(options) if is_api else Keyring(load_or_create_secret(home.secret).encode())
        store = await stack.enter_async_context(SqliteStore(home.database))
        raise_descriptor_limit()
        budget = limits.for_embedded_node(limits.machine_bytes(), options.memory_cap, limits.most_workers())
        workers = BudgetedWorkers(home.root, store, budget, mounts=isolation.mounts(home, options))
        isolation.check(workers, options, [one.getsockname()[0] for one in sockets.sockets] if sockets else ())
        state = await stack.enter_async_context(SqliteState(home.invocations))
        here = NodeWorkers(workers, workers.agents, workers)
        context = node_context(home, own, common, store, keys, port, here, state)
        context.platform.public_sockets = sockets
        workers.connect_agents(keys)
        workers.hurried = context.hurried
        token = load_or_create_secret(home.token)
        if is_api:
            write_private(home.root / METRICS_TOKEN, trust.metrics_token(keys))
        app = api_app(store, token, *([trust.api_token(keys)] if is_api else []))
        app.add_routes([web.get("/", public(ping)), web.get("/version", public(version))])
        app.add_routes([web.get(PYTHONS_PATH, _pythons)])
        add_health_routes(app, context)

        async def query_here(query: WorkerQuery) -> list[WorkerQueryResult]:
            return [await run_query(workers, home.root, query)]

        add_pod_routes(app, store, QueryRelay(app).ask if is_api else query_here, follow_seconds=0.5 if is_api else 0.1)
        public_url = (options.public_url or public_port.named_url(sockets)) if sockets else ""
        management = ManagementApi(app, token, public, partial(_router_url, options, port, public_url))
        await mount_roles(context, management, roles, settings)
        api_port, option = options.management
        if tls:
            listener = listening(app, host, api_port, option=option, tls=tls)
        else:
            derived = derived_tls.server_tls(home.root, Identity.of_token(token), Identity.of_nodes(keys))
            listener = derived_tls.listening_for_both(app, host, api_port, option=option, tls=derived)
        api_port = await stack.enter_async_context(listener)
        api = local_api = f"{'https' if tls else 'http'}://{host_port(local_address(host), api_port)}"
        if tls:
            # The certificate need not name this machine as its own CLI and its builders do.
            local_api = f"http://127.0.0.1:{await stack.enter_async_context(listening(app, '127.0.0.1', 0))}"
        router = options.public_url if is_api else context.platform.router_url

        async def announce() -> NoReturn:
            # Clients find the router the same way as on a cluster.
            url = options.public_url or (public_port.address_url(sockets) if sockets else router)
            install = {"namespace": common.namespace, "routerUrl": url, "publicUrl": public_url, "version": __version__}
            await put_data(store, CONFIG_MAP, *names.INSTALL_CONFIG_MAP, install)
            write_private(home.address, json.dumps({"api": local_api, "router": router, "public": public_url}))
            await context.all_ready.wait()
            for notice in () if is_api else workers.notices():
                sys.stderr.write(f"{notice}\n")
            what = (
                f" as an api node. Management is at {api}"
                if is_api
                else f". Functions answer at {public_url or router}"
            )
            on_ready(f"{what}, and its state is in {home.root}")
            await forever()

        jobs: dict[str, Job] = {"builders' logs": workers.prune()} if is_api else {"workers": workers.run()}
        await run_until_signal(context, role_jobs(context, roles, settings, **jobs, announcement=announce()))


def _router_url(options: Options, port: int, public_url: str, request: web.Request) -> str:
    # On every address, the name by which this caller found the node is the one that works for it.
    host = re.sub(r":\d*\Z", "", request.host) if options.host in ("", "0.0.0.0", "::") else options.host
    return options.public_url or public_url or f"http://{host_port(host.strip('[]'), port)}"


async def _pythons(_: web.Request) -> web.Response:
    """Looked for each time, as the machine gains interpreters while the node runs."""
    return web.json_response(await asyncio.to_thread(python_releases, PYTHON_VERSIONS))

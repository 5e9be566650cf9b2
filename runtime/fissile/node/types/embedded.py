"""The nodes that hold the SQLite store: `all`, with every role and local workers, and `api`, which runs no function."""

import json
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import NoReturn

from aiohttp import web

from fissile import __version__
from fissile.auth.certificates import Identity
from fissile.auth.keys import Keyring, hkdf
from fissile.base.tasks import Job, forever
from fissile.http.sockets import host_port
from fissile.http.web import listening
from fissile.kube.errors import NotFound
from fissile.model import names
from fissile.model.kinds import CONFIG_MAP
from fissile.multinode.query_relay import QueryRelay
from fissile.node import derived_tls, isolation, roles, trust
from fissile.node.health import METRICS_TOKEN, add_health_routes, ping, version
from fissile.node.options import Options
from fissile.node.process import host as host_roles
from fissile.node.setup import common_settings, reached_at, usable
from fissile.node.state import atomic_write, keep_private, load_or_create_secret, lock_home
from fissile.services.api.pods import add_pod_routes
from fissile.services.api.resources import api_app, public
from fissile.services.context import Context, Embedded
from fissile.settings.home import Home
from fissile.store.base import Store
from fissile.store.sqlite import SqliteStore
from fissile.workers.local import LocalWorkers
from fissile.workers.local.queries import WorkerQuery, WorkerQueryResult, run_query


async def run(home: Home, options: Options, on_ready: Callable[[str], None]) -> None:
    assert options.management
    is_api, host = options.type == "api", options.host
    async with AsyncExitStack() as stack:
        stack.enter_context(lock_home(home))
        keep_private(home.logs, home.root / "archives")
        port = usable(host, options.calls) if options.calls else 0
        settings, tls = common_settings(options), trust.serving(options)
        keys = trust.shared_keys(options) if is_api else Keyring(load_or_create_secret(home.secret).encode())
        wanted = [name for name in roles.available() if not (is_api and name in (*roles.ON_BALANCERS, "executor"))]
        hosted = {name: role for name, role in roles.load(wanted).items() if getattr(role, "EMBEDDED", True)}
        store = await stack.enter_async_context(SqliteStore(home.database))
        workers = LocalWorkers(home.root, store, mounts=isolation.mounts(home, options))
        isolation.check(workers, options)
        install_id = hkdf(keys.current, "install")[:8].hex()
        context = Context(
            settings=settings,
            store=store,
            keys=keys,
            roles=frozenset(hosted),
            identity="embedded",
            address=reached_at(host),
            bind=host,
            embedded=Embedded(home.root, host, port, workers, workers.agents, options.public_url, install_id),
        )
        token = load_or_create_secret(home.token)
        if is_api:
            atomic_write(home.root / METRICS_TOKEN, trust.metrics_token(keys))
        app = api_app(store, token, *([trust.api_token(keys)] if is_api else []))
        app.add_routes([web.get("/", public(ping)), web.get("/version", public(version))])
        add_health_routes(app, context)

        async def ask_here(question: WorkerQuery) -> list[WorkerQueryResult]:
            return [await run_query(workers, home.root, question)]

        add_pod_routes(app, store, QueryRelay(app).ask if is_api else ask_here, follow_seconds=0.5 if is_api else 0.1)
        for role in hosted.values():
            if mount := getattr(role, "mount", None):
                mount(context, app)
        api_port, option = options.management
        if tls:
            listener = listening(app, host, api_port, option=option, tls=tls)
        else:
            derived = derived_tls.serving(home.root, Identity.of_token(token), Identity.of_nodes(keys))
            listener = derived_tls.listening_for_both(app, host, api_port, option=option, tls=derived)
        api_port = await stack.enter_async_context(listener)
        api = nearby = f"{'https' if tls else 'http'}://{host_port(context.address, api_port)}"
        if tls:
            # The certificate need not name this machine as its own CLI and its builders do.
            nearby = f"http://127.0.0.1:{await stack.enter_async_context(listening(app, '127.0.0.1', 0))}"
        router = options.public_url if is_api else f"http://{host_port(context.address, port)}"

        async def announce() -> NoReturn:
            await _describe_install(store, settings.namespace, options.public_url or router)
            atomic_write(home.address, json.dumps({"api": nearby, "router": router}))
            await context.all_ready.wait()
            for notice in () if is_api else workers.notices():
                sys.stderr.write(f"{notice}\n")
            what = f" as an api node. Management is at {api}" if is_api else f". Functions answer at {router}"
            on_ready(f"{what}, and its state is in {home.root}")
            await forever()

        jobs: dict[str, Job] = {"builders' logs": workers.prune_logs()} if is_api else {"workers": workers.run()}
        await host_roles(context, hosted, jobs | {"announcement": announce()})


async def _describe_install(store: Store, namespace: str, router_url: str) -> None:
    """Clients find the router the same way as on a cluster."""
    data = {"namespace": namespace, "routerUrl": router_url, "version": __version__}
    try:
        await store.patch(CONFIG_MAP, *names.INSTALL_CONFIG_MAP, {"data": data})
    except NotFound:
        await store.create(CONFIG_MAP, CONFIG_MAP.manifest(*names.INSTALL_CONFIG_MAP, data=data))

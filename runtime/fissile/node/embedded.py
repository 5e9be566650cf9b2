"""`fissile start`: every role in one process, on SQLite and local workers."""

import asyncio
import json
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import uvloop
from msgspec import structs

from fissile import __version__
from fissile.control.tasks import forever
from fissile.model import names
from fissile.model.home import Home
from fissile.model.kinds import CONFIG_MAP
from fissile.model.settings.common import CommonSettings
from fissile.node import logs, roles
from fissile.node.api import api_app
from fissile.node.health import add_health_routes
from fissile.node.pods import add_pod_routes
from fissile.node.process import host as host_roles
from fissile.node.state import kept_secret, occupied, write_whole
from fissile.role.context import Context, Embedded
from fissile.role.listening import authority, cannot_listen, listening
from fissile.store.base import NotFound, Store
from fissile.store.sqlite import SqliteStore
from fissile.wire.keys import Keyring
from fissile.workers.local import LocalWorkers

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}


def start(home: Path, host: str, port: int, api_port: int, on_ready: Callable[[], None]) -> None:
    """Blocks until a signal. `on_ready` runs in a thread, once functions can be called. Port 0 is any free one."""
    with occupied(Home(home)):
        uvloop.run(_run(Home(home), host, _usable(host, port), api_port, on_ready))


async def _run(home: Home, host: str, port: int, api_port: int, on_ready: Callable[[], None]) -> None:
    settings = structs.replace(CommonSettings.load(), all_namespaces=True)
    logs.configure(settings.log_level)
    hosted = {name: role for name, role in roles.load(roles.available()).items() if getattr(role, "EMBEDDED", True)}
    async with SqliteStore(home.database) as store:
        workers = LocalWorkers(home.root, store)
        context = Context(
            settings=settings,
            store=store,
            keys=Keyring(kept_secret(home.secret).encode()),
            roles=frozenset(hosted),
            identity="embedded",
            address=_LOOPBACK_FOR.get(host, host),
            bind=host,
            embedded=Embedded(home.root, host, port, workers, workers.agents),
        )
        app = api_app(store, kept_secret(home.token))
        add_health_routes(app, context)
        add_pod_routes(app, workers, home.root)
        for role in hosted.values():
            if mount := getattr(role, "mount", None):
                mount(context, app)
        async with listening(app, host, api_port, option="--api-port") as api_port:

            async def announce() -> NoReturn:
                api, router = (f"http://{authority(context.address, each)}" for each in (api_port, port))
                await _describe_install(store, settings.namespace, router)
                write_whole(home.address, json.dumps({"api": api, "router": router}))
                await context.all_ready.wait()
                for notice in workers.notices():
                    print(notice, file=sys.stderr)
                await asyncio.to_thread(on_ready)
                await forever()

            await host_roles(context, hosted, {"workers": workers.run(), "announcement": announce()})


def _usable(host: str, port: int) -> int:
    """Finds a taken port before anything has started."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise cannot_listen(error, host, port, "--port") from None


async def _describe_install(store: Store, namespace: str, router_url: str) -> None:
    """Clients find the router the same way as on a cluster."""
    data = {"namespace": namespace, "routerUrl": router_url, "version": __version__}
    try:
        await store.patch(CONFIG_MAP, *names.INSTALL_CONFIG_MAP, {"data": data})
    except NotFound:
        await store.create(CONFIG_MAP, CONFIG_MAP.manifest(*names.INSTALL_CONFIG_MAP, data=data))

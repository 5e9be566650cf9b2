"""Keeps the routes' policy for hosts in step with the grants and with the router's own address."""

import asyncio
import logging
from typing import NoReturn

from fissile.kube.errors import ApiError, Unavailable
from fissile.model import names
from fissile.model.kinds import CONFIG_MAP
from fissile.model.routes.host_owners import HostPolicy, shared_hosts
from fissile.services.context import Context
from fissile.services.router.routing.routes import Routes

log = logging.getLogger(__name__)

REREAD_SECONDS = 15  # a service may get the install's ConfigMap, and may not watch it


class HostPolicyUpdater:
    def __init__(self, context: Context, routes: Routes, shared: list[str]) -> None:
        self.synced = asyncio.Event()
        self._context = context
        self._routes = routes
        self._shared = shared
        context.tenants.follow(lambda _served: self._apply())

    async def run(self) -> NoReturn:
        while True:
            try:
                install = CONFIG_MAP.parse(await self._context.store.get(CONFIG_MAP, *names.INSTALL_CONFIG_MAP))
                self._routes.router_url = install.data.get("routerUrl", "")
                self._apply()
                self.synced.set()
            except ApiError as error:
                log.debug("cannot read the router's address", extra={"error": str(error)})
                if not isinstance(error, Unavailable):  # a first `up` writes it after the routers are ready
                    self.synced.set()
            await asyncio.sleep(REREAD_SECONDS if self.synced.is_set() else 0.5)

    def _apply(self) -> None:
        context, tenants = self._context, self._context.tenants
        needs_grants = context.platform.isolates_namespaces and tenants.are_several() and not tenants.is_one_team()
        shared = shared_hosts(context.settings.namespace, self._routes.router_url, self._shared)
        self._routes.set_policy(HostPolicy(shared, tenants.all_grants(), needs_grants))

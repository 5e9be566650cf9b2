"""Which namespaces the platform serves.

Each has a ConfigMap in the install namespace, which only an administrator can write. So a tenant is added
with no restart, and cannot widen its own list of service accounts.
"""

from collections.abc import Callable, Collection
from typing import NoReturn

from fissile.control.informer import FixedScope, Informer, Unsubscribe
from fissile.model import names
from fissile.model.kinds import CONFIG_MAP
from fissile.model.objectmeta import is_dns_label
from fissile.store.base import Store


class Tenants:
    """The Scope of the informers that serve users."""

    def __init__(self, store: Store, install_namespace: str, *, all_namespaces: bool) -> None:
        self._all = all_namespaces
        self._entries = Informer(store, CONFIG_MAP, FixedScope(install_namespace), {names.TENANT: None})

    async def run(self) -> NoReturn:
        await self._entries.run()

    async def synced(self) -> None:
        await self._entries.synced()

    def follow(self, on_change: Callable[[Collection[str | None]], None]) -> Unsubscribe:
        """Also calls back when only a list of service accounts has changed."""
        unsubscribe = self._entries.subscribe(lambda _old, _new: on_change(self._namespaces()))
        on_change(self._namespaces())
        return unsubscribe

    def serves(self, namespace: str) -> bool:
        return self._all or namespace in self._namespaces()

    def service_accounts(self, namespace: str) -> frozenset[str]:
        """Those that the namespace's functions may run as."""
        return frozenset(
            account.strip()
            for entry in self._entries.all()
            if entry.metadata.labels[names.TENANT] == namespace
            for account in entry.data.get("serviceAccounts", "").split(",")
            if account.strip()
        )

    def _namespaces(self) -> set[str | None]:
        if self._all:
            return {None}
        # To a store, an empty name would mean every namespace.
        return {name for entry in self._entries.all() if is_dns_label(name := entry.metadata.labels[names.TENANT])}

"""The tenant registry: the namespaces that the platform serves.

Each has a ConfigMap in the install namespace, which only an administrator can write. So a tenant is added
with no restart, and cannot widen its own list of service accounts or its grants.
"""

from collections.abc import Callable, Collection
from typing import NoReturn

from fissile.control.informer import FixedScope, Informer, Unsubscribe
from fissile.model import names
from fissile.model.kinds import CONFIG_MAP
from fissile.model.resources.core import ConfigMap
from fissile.model.routes.ingress import GRANTS_KEY, NO_TENANT, Grants
from fissile.model.schema.objectmeta import is_dns_label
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
        """Also calls back when only what an entry allows has changed."""
        unsubscribe = self._entries.subscribe(lambda _old, _new: on_change(self._namespaces()))
        on_change(self._namespaces())
        return unsubscribe

    def serves(self, namespace: str) -> bool:
        return self._all or namespace in self._namespaces()

    def service_accounts(self, namespace: str) -> frozenset[str]:
        """Those that the namespace's functions may run as."""
        return frozenset(
            account.strip()
            for entry in self._entries_of(namespace)
            for account in entry.data.get("serviceAccounts", "").split(",")
            if account.strip()
        )

    def identity(self, namespace: str, account: str) -> str:
        """Changes with the account's annotations, which a cloud reads only when it admits a pod."""
        entries = sorted(self._entries_of(namespace), key=lambda entry: entry.metadata.creation_timestamp)
        return entries[-1].data.get(f"identity.{account}", "") if entries else ""

    def is_listed(self, namespace: str) -> bool:
        return bool(self._entries_of(namespace))

    def are_several(self) -> bool:
        return self._all or len(self._namespaces()) > 1

    def grants(self, namespace: str) -> Grants:
        """The hosts, and the annotations and TLS Secrets of Ingresses, that its routes were granted."""
        return _grants_in(self._entries_of(namespace)).get(namespace, Grants())

    def all_grants(self) -> dict[str, Grants]:
        return _grants_in(self._entries.all())

    def is_plain(self, namespace: str) -> bool:
        """Whether the install lists it as served, and not as a tenant's."""
        return _are_plain(self._entries_of(namespace))

    def is_one_team(self) -> bool:
        return not self._all and _are_plain(list(self._entries.all()))

    def _entries_of(self, namespace: str) -> list[ConfigMap]:
        """There are two while one replaces the other."""
        return [entry for entry in self._entries.all() if entry.metadata.labels[names.TENANT] == namespace]

    def _namespaces(self) -> set[str | None]:
        if self._all:
            return {None}
        # To a store, an empty name would mean every namespace.
        return {name for entry in self._entries.all() if is_dns_label(name := entry.metadata.labels[names.TENANT])}


def _grants_in(entries: Collection[ConfigMap]) -> dict[str, Grants]:
    granted: dict[str, Grants] = {}
    for entry in entries:
        if more := Grants.decode(entry.data.get(GRANTS_KEY, "")):
            namespace = entry.metadata.labels[names.TENANT]
            granted[namespace] = granted.get(namespace, Grants()) | more
    return granted


def _are_plain(entries: Collection[ConfigMap]) -> bool:
    return bool(entries) and all(NO_TENANT in entry.metadata.labels for entry in entries)

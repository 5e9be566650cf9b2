"""Finds the tenant whose pod or Service has an IP address.

Every tenant's policy admits the `mqtrigger` role, so the role itself keeps a trigger from another tenant's broker.
"""

from typing import NoReturn

from fissile.base.tasks import run_together
from fissile.control.informer import Informer
from fissile.control.tenants import Tenants
from fissile.model.kinds import POD, SERVICE
from fissile.model.schema.fields import Json
from fissile.services.queues.subscription import InvalidSpec
from fissile.store.base import Store


class TenantAddresses:
    def __init__(self, store: Store, tenants: Tenants) -> None:
        self._tenants = tenants
        self._caches = [Informer(store, kind, tenants, trim=addresses_only) for kind in (POD, SERVICE)]

    async def run(self) -> NoReturn:
        await run_together({cache.kind.plural: cache.run() for cache in self._caches})

    async def check(self, namespace: str, address: str) -> None:
        """Raises TriggerError if it is in a tenant's namespace other than this one."""
        for cache in self._caches:
            await cache.synced()
            for owner in {one.metadata.namespace for one in cache.all() if address in one.spec["addresses"]}:
                if owner != namespace and self._tenants.is_listed(owner) and not self._tenants.is_plain(owner):
                    raise InvalidSpec(f"the broker at {address} is another tenant's: name one of your own")


def addresses_only(raw: Json) -> Json:
    """A finished pod's address goes to another, and one on the host's network has the node's."""
    spec, status = raw.get("spec", {}), raw.get("status", {})
    is_own = not spec.get("hostNetwork") and status.get("phase") not in ("Failed", "Succeeded")
    addresses = [*spec.get("clusterIPs", ()), *(entry["ip"] for entry in status.get("podIPs", ()) if is_own)]
    metadata = {field: raw["metadata"].get(field) for field in ("namespace", "name", "resourceVersion")}
    return {"metadata": metadata, "spec": {"addresses": addresses}}

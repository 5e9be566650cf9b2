"""Finds the Packages and Revisions that refer to an archive."""

from collections.abc import Callable, Iterable

from fissile.control.tenants import Tenants
from fissile.model.archives import ArchiveId, urls_in
from fissile.model.kinds import PACKAGE, REVISION
from fissile.store.base import Store


class ArchiveReferences:
    def __init__(self, store: Store, tenants: Tenants, named_by: Callable[[str], ArchiveId | None]) -> None:
        self._store, self._tenants, self._named_by = store, tenants, named_by

    async def namespaces(self) -> set[str | None]:
        """Those whose objects can be read. None stands for every namespace."""
        await self._tenants.synced()
        served: set[str | None] = set()
        self._tenants.follow(served.update)()
        return served

    async def within(self, namespaces: Iterable[str | None]) -> dict[ArchiveId, list[str]]:
        """Packages are listed before Revisions, as code moves from the one to the other."""
        users: dict[ArchiveId, list[str]] = {}
        for namespace in namespaces:
            for kind in (PACKAGE, REVISION):
                for raw in (await self._store.list(kind, namespace)).items:
                    for archive in set(filter(None, map(self._named_by, urls_in(raw)))):
                        if archive.namespace in (None, raw["metadata"]["namespace"]):
                            users.setdefault(archive, []).append(f"{kind.name} {raw['metadata']['name']!r}")
        return users

    async def of(self, archive: ArchiveId, owner: str | None) -> list[str]:
        """An archive that nobody owns yet may be named anywhere."""
        served = await self.namespaces()
        if owner:
            served = {owner} if self._tenants.serves(owner) else set()
        return (await self.within(served)).get(archive, [])

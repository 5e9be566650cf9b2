"""An inventory of what a program declares for each cluster, so that checks see all of it before any is made."""

import asyncio
from dataclasses import asdict, dataclass, field
from weakref import WeakKeyDictionary

import pulumi
from pulumi.runtime import get_root_resource

from fissile.model.schema.fields import Json


@dataclass
class Inventory:
    objects: list[Json] = field(default_factory=list)  # each with apiVersion, kind, namespace and name
    claims: list[Json] = field(default_factory=list)  # the whole manifests
    # By served namespace, what would become of users' objects there without it: kept, deleted or expendable.
    served: dict[str, str] = field(default_factory=dict)
    created: dict[str, bool] = field(default_factory=dict)  # namespaces, and whether others' objects may go with them
    default_limits: dict[str, Json] = field(default_factory=dict)  # by tenant, those that no setting states

    def add(self, manifest: Json) -> None:
        """An object whose name another resource decides is left out."""
        metadata = manifest.get("metadata", {})
        identity = {"namespace": metadata.get("namespace", ""), "name": metadata.get("name")}
        if all(isinstance(value, str) for value in identity.values()):
            self.objects.append({"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], **identity})
            if manifest["kind"] == "PersistentVolumeClaim":
                self.claims.append(manifest)

    async def complete(self) -> Json:
        """As a resource's input. The loop gets to it only when the program has declared everything."""
        await asyncio.sleep(0)
        return asdict(self)


_by_stack: WeakKeyDictionary[pulumi.Resource, dict[int, Inventory]] = WeakKeyDictionary()


def inventory_of(resource: pulumi.Resource) -> Inventory:
    """That of the resource's Kubernetes provider."""
    provider = resource.get_provider("kubernetes:core/v1:Namespace")
    return _by_stack.setdefault(get_root_resource() or resource, {}).setdefault(id(provider), Inventory())

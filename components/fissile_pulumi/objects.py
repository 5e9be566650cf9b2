"""Kubernetes objects from plain manifests, the component that parents them, and an inventory of them."""

import asyncio
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any
from weakref import WeakKeyDictionary

import pulumi
from pulumi.runtime import get_root_resource
from pulumi.runtime.settings import get_engine

from fissile.model.schema.fields import Json

# Stash came in 3.208, the request below in 3.217, and Pulumi.yaml's `requiredPulumiVersion` in 3.219.
LEAST_PULUMI = "3.219.0"
_installed_version = cache(version)


def require_pulumi() -> None:
    """An older engine would fail midway, at the first Stash. A user's Pulumi.yaml need not name a version."""
    # The engine of Pulumi's mocks takes no such request.
    if not hasattr(get_engine(), "RequirePulumiVersion"):
        return
    try:
        pulumi.require_pulumi_version(f">={LEAST_PULUMI}")
    except Exception as error:  # the SDK raises nothing narrower
        raise pulumi.RunError(f"Fissile needs the Pulumi CLI {LEAST_PULUMI} or later. Pulumi said: {error}") from None


@dataclass
class Inventory:
    """What a program declares for one cluster, so that checks see all of it before any of it is made."""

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


class KubernetesObject(pulumi.CustomResource):
    """What the provider's typed classes register, without the seconds that it takes to import them."""

    metadata: pulumi.Output[Json]
    status: pulumi.Output[Json | None]

    def __init__(self, name: str, manifest: Json, opts: pulumi.ResourceOptions | None = None) -> None:
        api_version, kind = manifest["apiVersion"], manifest["kind"]
        ours = pulumi.ResourceOptions(version=_installed_version("pulumi-kubernetes"))
        properties: dict[str, Any] = {**manifest, "status": None}
        if (api_version, kind) == ("v1", "Secret"):
            ours.additional_secret_outputs = ["data", "stringData"]
            properties |= {
                key: pulumi.Output.secret(manifest[key]) for key in ("data", "stringData") if key in manifest
            }
        module = api_version if "/" in api_version else f"core/{api_version}"
        super().__init__(f"kubernetes:{module}:{kind}", name, properties, pulumi.ResourceOptions.merge(ours, opts))
        if not (opts and (opts.id or opts.import_)):
            inventory_of(self).add(manifest)

    @property
    def uid(self) -> pulumi.Output[str]:
        """Empty where the object is only rendered."""
        return self.metadata.apply(lambda metadata: str(metadata.get("uid", "")))


class Component(pulumi.ComponentResource):
    """The base class of the components."""

    def __init__(
        self, kind: str, name: str, opts: pulumi.ResourceOptions | None, after: Sequence[pulumi.Resource] = ()
    ) -> None:
        """It depends on the resources in `after`, besides those in `opts`."""
        require_pulumi()
        if after:
            opts = pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(depends_on=list(after)))
        super().__init__(f"fissile:index:{kind}", name, None, opts)
        self.name = name

    def child(self, after: Iterable[pulumi.Resource] = (), *, protect: bool = False) -> pulumi.ResourceOptions:
        """Options for a child that is made after, and deleted before, the resources in `after`."""
        return pulumi.ResourceOptions(parent=self, depends_on=list(after), protect=protect or None)

    def add(
        self, manifest: Json, after: Iterable[pulumi.Resource] = (), *, label: str = "", protect: bool = False
    ) -> KubernetesObject:
        """Pulumi knows the object by this component's name and `label`, which defaults to the object's name."""
        name = f"{self.name}/{label or manifest['metadata']['name']}"
        return KubernetesObject(name, manifest, self.child(after, protect=protect))

    def add_all(self, manifests: Iterable[Json], after: Sequence[pulumi.Resource] = ()) -> list[KubernetesObject]:
        return [self.add(manifest, after) for manifest in manifests]

    def keep(self, label: str, fresh: Any) -> pulumi.Output[Any]:
        """The value that `fresh` had on the first run with this label, encrypted in the state. A new label rotates."""
        options = pulumi.ResourceOptions(parent=self, ignore_changes=["input"], additional_secret_outputs=["output"])
        return pulumi.Stash(f"{self.name}/{label}", input=pulumi.Output.secret(fresh), opts=options).output

    def random_secret(self, label: str) -> pulumi.Output[str]:
        return self.keep(label, secrets.token_urlsafe(32))

    def guard(self, everything: Iterable[pulumi.Resource], *, protect: bool) -> None:
        """Pulumi skips only a protected resource and what that depends on, and deletes the rest. This depends on all.

        It is there even without `protect`, as Pulumi could not remove it once it was protected.
        """
        name = f"{self.name}/to-delete-set-protect-to-false-and-run-up"
        pulumi.Stash(name, input="guard", opts=self.child(everything, protect=protect))

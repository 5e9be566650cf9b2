"""A namespace that a stack works in, whether it creates it or not."""

from collections.abc import Iterable
from dataclasses import dataclass

import pulumi
from pulumi import Output

from fissile.model.schema.fields import Json
from fissile_pulumi.inventory import inventory_of
from fissile_pulumi.objects import Component, KubernetesObject
from fissile_pulumi.providers import cluster_of
from fissile_pulumi.steps.namespace import NamespaceOwner


@dataclass(frozen=True)
class Namespace:
    name: Output[str]
    made: KubernetesObject | None
    owner: NamespaceOwner  # all that is in the namespace must depend on this


def declare_namespace(
    parent: Component,
    manifest: Json,
    after: Iterable[pulumi.Resource] = (),
    *,
    create: bool,
    delete_user_data: bool,
    protect: bool = False,
    label: str = "namespace",
) -> Namespace:
    """Pulumi knows the Namespace by `label`, so that `protect` also refuses a change of name."""
    name, made = manifest["metadata"]["name"], None
    if create:
        options = parent.child(after, protect=protect).merge(pulumi.ResourceOptions(retain_on_delete=True))
        made = KubernetesObject(f"{parent.name}/{label}", manifest, options)
        inventory_of(parent).created[name] = delete_user_data
    owner = NamespaceOwner(
        f"{parent.name}/{name}",
        cluster_of(parent),
        name,
        made.uid if made else None,
        delete_user_data=delete_user_data,
        opts=parent.child([made] if made else after),
    )
    return Namespace(made.metadata["name"] if made else Output.from_input(name), made, owner)

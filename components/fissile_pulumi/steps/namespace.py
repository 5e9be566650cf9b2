"""Declares a namespace that a stack works in, and deletes one that the stack created.

Pulumi itself only forgets a Namespace. It could not tell a destroy from `createNamespace: false`, and would not look
at what is inside.
"""

import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import pulumi
from pulumi import Input, Output, dynamic

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.kube.errors import NotFound
from fissile.model.schema.fields import Json
from fissile_pulumi.manifests.meta import PART_OF
from fissile_pulumi.objects import Component, KubernetesObject, inventory_of
from fissile_pulumi.providers import NAMESPACES, Props, Step, cluster_of, connect, find, is_known, is_ours, poll
from fissile_pulumi.steps.user_data import others_objects, some_of

DELETION_SECONDS = 300


class NamespaceOwner(dynamic.Resource, module="fissile", name="NamespaceOwner"):
    """`uid` is None for a namespace that is someone else's, or is from now on."""

    def __init__(
        self,
        name: str,
        cluster: Props,
        namespace: str,
        uid: Input[str] | None,
        *,
        delete_user_data: bool,
        opts: pulumi.ResourceOptions,
    ) -> None:
        props = {"namespace": namespace, "uid": uid, "delete_user_data": delete_user_data}
        super().__init__(_Provider(), name, {**cluster, **props}, opts)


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


class _Provider(Step):
    def verify(self, olds: Props, news: Props) -> None:
        """A state with no such step in it has a Namespace that Pulumi would delete."""
        if not olds and not news.get("uid") and is_known(news):
            with connect(news) as api:
                live = find(api, f"{NAMESPACES}/{news['namespace']}")
            if live and is_ours(live):
                raise UserError(
                    f"This would delete namespace {news['namespace']}.",
                    "Run `pulumi up` once with the setting that created it, and turn createNamespace off after that.",
                )

    def update(self, _id: str, olds: Props, news: Props) -> dynamic.UpdateResult:
        if olds.get("uid") and not news.get("uid"):
            with connect(news) as api:
                _disown(api, news["namespace"])
        return dynamic.UpdateResult(news)

    def delete(self, _id: str, props: Props) -> None:
        if not props.get("uid"):
            return
        name = props["namespace"]
        with connect(props) as api:
            if not (live := find(api, f"{NAMESPACES}/{name}")) or live["metadata"]["uid"] != props["uid"]:
                return
            if not props["delete_user_data"] and (held := some_of(others_objects(api, name))):
                _disown(api, name)
                print(f"Namespace {name} stays, as it holds {held}.", file=sys.stderr)
                return
            _delete(api, name)


def _disown(api: Api, name: str) -> None:
    with suppress(NotFound):
        api.request("PATCH", f"{NAMESPACES}/{name}", {"metadata": {"labels": dict.fromkeys(PART_OF)}})


def _delete(api: Api, name: str) -> None:
    path = f"{NAMESPACES}/{name}"
    with suppress(NotFound):
        api.request("DELETE", path)
    for _ in poll(DELETION_SECONDS):
        if not (live := find(api, path)):
            return
    assert live
    causes = (one["message"] for one in live["status"].get("conditions", ()) if one["status"] == "True")
    raise UserError(f"Namespace {name} is still being deleted after {DELETION_SECONDS} s. {' '.join(causes)}")

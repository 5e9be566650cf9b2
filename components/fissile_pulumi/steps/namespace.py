"""Deletes a namespace that the stack created.

Pulumi itself only forgets a Namespace. It could not tell a destroy from `createNamespace: false`, and would not look
at what is inside.
"""

import sys
from contextlib import suppress

import pulumi
from pulumi import Input, dynamic

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.kube.errors import NotFound
from fissile_pulumi.manifests.meta import PART_OF
from fissile_pulumi.providers import NAMESPACES, Props, Step, connect, find, is_known, is_ours, poll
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


class _Provider(Step):
    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        """A state with no such step in it has a Namespace that Pulumi would delete."""
        if not olds and not news.get("uid") and is_known(news):
            with connect(news) as api:
                live = find(api, f"{NAMESPACES}/{news['namespace']}")
            if live and is_ours(live):
                message = (
                    f"This would delete namespace {news['namespace']}. Run `pulumi up` once with the setting that "
                    "created it, and turn createNamespace off after that."
                )
                return dynamic.CheckResult(news, [dynamic.CheckFailure("", message)])
        return dynamic.CheckResult(news, [])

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
        causes = [one["message"] for one in live["status"].get("conditions", ()) if one["status"] == "True"]
    raise UserError(f"Namespace {name} is still being deleted after {DELETION_SECONDS} s. {' '.join(causes)}")

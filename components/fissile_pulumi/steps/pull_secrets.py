"""Copies the install namespace's pull Secrets into another namespace, and keeps the copies up to date.

No credential enters the stack's state. A Secret that someone else put there under the same name is left as it is.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress

import pulumi
from pulumi import dynamic

from fissile.client.api import Api
from fissile.kube.errors import Forbidden
from fissile.model.kinds import SECRET
from fissile.model.schema.fields import Json
from fissile_pulumi.manifests.meta import manifest
from fissile_pulumi.objects import Component
from fissile_pulumi.providers import Props, Step, cluster_of, connect, is_known

COPIED_FROM = "fissile.dev/copied-from"  # label of a copy: the original's namespace
# Nothing else leaves the install namespace, whatever `images.pullSecrets` names.
_REGISTRY_CREDENTIALS = ("kubernetes.io/dockerconfigjson", "kubernetes.io/dockercfg")


class PullSecrets(dynamic.Resource, module="fissile", name="PullSecrets"):
    def __init__(self, name: str, props: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(_Provider(), name, props, opts)


def copy_pull_secrets(
    owner: Component, names: Collection[str], source: str, target: str, after: Collection[pulumi.Resource] = ()
) -> list[pulumi.Resource]:
    """What pods in `target` must wait for. `after` holds its Namespace, if the stack makes that."""
    if not names:
        return []
    props = {**cluster_of(owner), "names": list(names), "source": source, "target": target}
    return [PullSecrets(f"{owner.name}/pull-secrets-in-{target}", props, owner.child(after))]


class _Provider(Step):
    def check(self, _olds: Props, news: Props) -> dynamic.CheckResult:
        """A changed original, or a lost copy, shows in the preview."""
        due = []
        if is_known(news):
            # Whoever only previews may have no permission to read Secrets.
            with connect(news) as api, suppress(Forbidden):
                due = [copy["metadata"]["name"] for copy in _due(api, news)]
        return dynamic.CheckResult(news | {"due": due}, [])

    def create(self, props: Props) -> dynamic.CreateResult:
        return super().create(props | {"due": []})

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        return super().update(_id, _olds, news | {"due": []})

    def run(self, props: Props) -> None:
        if not is_known(props):
            return
        with connect(props) as api:
            for copy in _due(api, props):
                _put(api, copy)
            _remove(api, props["target"], keep=props["names"])

    def delete(self, _id: str, props: Props) -> None:
        with connect(props) as api:
            _remove(api, props["target"], keep=())


def _due(api: Api, props: Props) -> Iterator[Json]:
    source, target = props["source"], props["target"]
    for name in props["names"]:
        original, there = api.find(SECRET, source, name), api.find(SECRET, target, name)
        if not original or original["type"] not in _REGISTRY_CREDENTIALS:
            continue
        if not there or (COPIED_FROM in there["metadata"].get("labels", {}) and there["data"] != original["data"]):
            content = {key: original[key] for key in ("type", "data")}
            yield manifest("v1", "Secret", target, name, labels={COPIED_FROM: source}, **content)


def _put(api: Api, copy: Json) -> None:
    key = copy["metadata"]["namespace"], copy["metadata"]["name"]
    if (there := api.find(SECRET, *key)) and there["type"] == copy["type"]:
        api.replace(SECRET, copy)
    else:
        api.delete(SECRET, *key)  # a type cannot change
        api.create(SECRET, copy)


def _remove(api: Api, namespace: str, keep: Collection[str]) -> None:
    for copy in api.request("GET", SECRET.path(namespace), query={"labelSelector": COPIED_FROM})["items"]:
        if copy["metadata"]["name"] not in keep:
            api.delete(SECRET, namespace, copy["metadata"]["name"])

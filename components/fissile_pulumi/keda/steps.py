"""The steps that keep a change from stranding or deleting the KEDA objects which the stack did not make."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import pulumi
from pulumi import dynamic

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.kube.errors import NotFound
from fissile.model.kinds import Kind
from fissile.model.names import KEDA_FINALIZER
from fissile.model.resources.core import Generic
from fissile.model.schema.fields import Json
from fissile_pulumi.keda import crds
from fissile_pulumi.keda.args import KedaArgs
from fissile_pulumi.providers import Props, Step, connect, drop_finalizer, is_known
from fissile_pulumi.steps.user_data import list_objects

MOST_SHOWN = 10
_SCALERS = ("ScaledObject", "ScaledJob")


_KINDS: dict[str, Kind[Any]] = {
    names["kind"]: Kind(f"{group}/{crds.VERSION}", names["kind"], names["plural"], Generic)
    for group, names in ((crd["spec"]["group"], crd["spec"]["names"]) for crd in crds.crds())
}


class ScopeCheck(dynamic.Resource, module="fissile", name="KedaScopeCheck"):
    """Stops the preview if the operator is to lose sight of something that it scales."""

    def __init__(self, name: str, cluster: Props, args: KedaArgs, opts: pulumi.ResourceOptions) -> None:
        super().__init__(_ScopeCheck(), name, cluster | _props(args), opts)


class Custody(dynamic.Resource, module="fissile", name="KedaCustody"):
    """Takes the operator's finalizer off what it no longer watches, or those namespaces could not be deleted.

    It refuses its own deletion, which comes before that of the CRDs, while they hold other people's objects.
    `uid` is that of a CRD, and is empty where the manifests are only rendered.
    """

    def __init__(
        self, name: str, cluster: Props, args: KedaArgs, uid: pulumi.Input[str], opts: pulumi.ResourceOptions
    ) -> None:
        super().__init__(_Custody(), name, cluster | _props(args) | {"uid": uid}, opts)


class _ScopeCheck(Step):
    def verify(self, olds: Props, news: Props) -> None:
        if not is_known(news) or news["delete_user_data"] or (olds and _scope(olds) == _scope(news)):
            return
        with connect(news) as api:
            found = stranded(_objects(api), _scope(news), _scope(olds).namespaces, news.get("our_label"))
        if found:
            raise UserError(
                f"KEDA would stop scaling {listed(found)}.",
                "Name their namespaces in keda.watchNamespaces, and for a ScaledJob set keda.scaledJobs. Or delete "
                "them, or set deleteUserData to true to give them up.",
            )


class _Custody(Step):
    def run(self, props: Props) -> None:
        if props.get("uid"):
            drop = partial(drop_finalizer, KEDA_FINALIZER)
            with connect(props) as api:
                for raw in abandoned(_objects(api), _scope(props)):
                    metadata = raw["metadata"]
                    with suppress(NotFound):
                        api.update(_KINDS[raw["kind"]], metadata["namespace"], metadata["name"], drop)

    def delete(self, _id: str, props: Props) -> None:
        if props.get("uid") and not props["delete_user_data"]:
            with connect(props) as api:
                if found := foreign(_objects(api), props.get("our_label")):
                    raise UserError(
                        f"Removing KEDA would delete {listed(found)}.",
                        "Delete those first. Or set deleteUserData to true and run `pulumi up`, with keda.mode still "
                        "install.",
                    )


@dataclass(frozen=True)
class Scope:
    """What the operator looks after."""

    namespaces: Collection[str]  # empty for all, as in KEDA's WATCH_NAMESPACE
    scaled_jobs: bool

    def covers(self, raw: Json) -> bool:
        namespace = raw["metadata"].get("namespace")
        is_watched = not namespace or not self.namespaces or namespace in self.namespaces
        return is_watched and (self.scaled_jobs or raw["kind"] != "ScaledJob")


def abandoned(objects: Iterable[Json], scope: Scope) -> list[Json]:
    """Those with the operator's finalizer, which it will never take off."""
    return [raw for raw in objects if KEDA_FINALIZER in raw["metadata"].get("finalizers", ()) and not scope.covers(raw)]


def stranded(objects: Iterable[Json], scope: Scope, named_before: Collection[str], our_label: str | None) -> list[Json]:
    """Those that would stop scaling. Ours may, in a namespace that was taken off the list by name."""
    scalers = [raw for raw in abandoned(objects, scope) if raw["kind"] in _SCALERS]
    elsewhere = [raw for raw in scalers if raw["metadata"]["namespace"] not in named_before]
    return foreign(elsewhere, None) + foreign([raw for raw in scalers if raw not in elsewhere], our_label)


def foreign(objects: Iterable[Json], our_label: str | None) -> list[Json]:
    return [
        raw
        for raw in objects
        if our_label not in raw["metadata"].get("labels", {}) and "deletionTimestamp" not in raw["metadata"]
    ]


def listed(objects: Collection[Json]) -> str:
    titles = sorted(
        f"{raw['kind']} {'/'.join(filter(None, (raw['metadata'].get('namespace'), raw['metadata']['name'])))}"
        for raw in objects
    )
    more = f" and {len(titles) - MOST_SHOWN} more" if len(titles) > MOST_SHOWN else ""
    return ", ".join(titles[:MOST_SHOWN]) + more


def _props(args: KedaArgs) -> Props:
    return {
        "watched": list(args.watched),
        "scaled_jobs": args.scaled_jobs,
        "our_label": args.disposable_label,
        "delete_user_data": args.delete_user_data,
    }


def _scope(props: Props) -> Scope:
    return Scope(props.get("watched") or [], bool(props.get("scaled_jobs")))


def _objects(api: Api) -> list[Json]:
    return [raw for kind in _KINDS.values() for raw in list_objects(api, kind, None)]

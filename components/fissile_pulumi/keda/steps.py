"""The steps that look after the KEDA objects which the stack did not make."""

from contextlib import suppress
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
from fissile_pulumi.keda import crds, stranding
from fissile_pulumi.keda.args import KedaArgs
from fissile_pulumi.providers import Props, Step, connect, drop_finalizer, is_known
from fissile_pulumi.steps.user_data import list_objects

_KINDS: dict[str, Kind[Any]] = {
    spec["names"]["kind"]: Kind(
        f"{spec['group']}/{crds.VERSION}", spec["names"]["kind"], spec["names"]["plural"], Generic
    )
    for spec in (crd["spec"] for crd in crds.crds())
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
            found = stranding.stranded(_objects(api), _scope(news), _scope(olds).namespaces, news.get("our_label"))
        if found:
            raise UserError(
                f"KEDA would stop scaling {stranding.listed(found)}.",
                "Name their namespaces in keda.watchNamespaces, and for a ScaledJob set keda.scaledJobs. Or delete "
                "them, or set deleteUserData to true to give them up.",
            )


class _Custody(Step):
    def run(self, props: Props) -> None:
        if props.get("uid"):
            drop = partial(drop_finalizer, KEDA_FINALIZER)
            with connect(props) as api:
                for raw in stranding.abandoned(_objects(api), _scope(props)):
                    metadata = raw["metadata"]
                    with suppress(NotFound):
                        api.update(_KINDS[raw["kind"]], metadata["namespace"], metadata["name"], drop)

    def delete(self, _id: str, props: Props) -> None:
        if props.get("uid") and not props["delete_user_data"]:
            with connect(props) as api:
                if found := stranding.foreign(_objects(api), props.get("our_label")):
                    raise UserError(
                        f"Removing KEDA would delete {stranding.listed(found)}.",
                        "Delete those first. Or set deleteUserData to true and run `pulumi up`, with keda.mode still "
                        "install.",
                    )


def _props(args: KedaArgs) -> Props:
    return {
        "watched": list(args.watched),
        "scaled_jobs": args.scaled_jobs,
        "our_label": args.disposable_label,
        "delete_user_data": args.delete_user_data,
    }


def _scope(props: Props) -> stranding.Scope:
    return stranding.Scope(props.get("watched") or [], bool(props.get("scaled_jobs")))


def _objects(api: Api) -> list[Json]:
    return [raw for kind in _KINDS.values() for raw in list_objects(api, kind, None)]

"""For Preflight: what callers reach today, and the new settings would close or no longer grant."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypedDict

from fissile.client.api import Api, NotFound, view
from fissile.model import ingress, kinds, names
from fissile.model.ingress import Grants
from fissile.model.resources.fields import Json
from fissile.model.settings.router import PUBLIC_SERVICE, TLS_SERVICE
from fissile_pulumi.manifests.meta import PART_OF


class Plan(TypedDict):
    namespace: str  # the install's
    closes_plain_http: bool  # the router is to be exposed over TLS alone, and nobody has said so
    all_namespaces: bool
    served: dict[str, str]  # the encoded grants of the namespaces that are no tenant's
    tenants: dict[str, str]


def problems(api: Api, plan: Plan) -> Iterator[str]:
    if problem := plain_address_problem(api.find(kinds.SERVICE, plan["namespace"], PUBLIC_SERVICE[0]), plan):
        yield problem
    with suppress(NotFound):  # there are no CRDs yet
        if ingresses := api.list(kinds.INGRESS, plan["namespace"]):
            entries = api.request(
                "GET", kinds.CONFIG_MAP.path(plan["namespace"]), query={"labelSelector": names.TENANT}
            )
            yield from ingress_problems(ingresses, api.list(kinds.HTTP_TRIGGER, None), entries["items"], plan)


def plain_address_problem(service: Json | None, plan: Plan) -> str | None:
    """`service` is the live `router`."""
    if not (service and plan["closes_plain_http"] and PART_OF.items() <= service["metadata"].get("labels", {}).items()):
        return None
    if (type_ := service["spec"].get("type")) not in ("NodePort", "LoadBalancer"):
        return None
    return (
        f"The {type_} Service {plan['namespace']}/{PUBLIC_SERVICE[0]} serves plain HTTP, and would give way to "
        f"{TLS_SERVICE[0]}, which serves only TLS, at a new address. Set router.service.plainHttp to true to keep it, "
        "or to false to close it. To have both while callers move, set it to true and add router.tls.service."
    )


def ingress_problems(
    ingresses: Iterable[Json], triggers: Iterable[Json], entries: Iterable[Json], plan: Plan
) -> Iterator[str]:
    """An Ingress that already rests on a grant is not among them, or a tenant could keep a grant by using it."""
    metadata = (view(kinds.INGRESS, raw).metadata for raw in ingresses)
    exposed = {ingress.trigger_of(one) for one in metadata if not one.annotations.get(ingress.GRANTED)}
    planned, lacking = plan["served"] | plan["tenants"], dict[str, Grants]()
    # These are another stack's tenants, or are about to be served no more.
    others = {entry["metadata"]["labels"][names.TENANT] for entry in entries} - planned.keys()
    is_one_team = not (plan["tenants"] or plan["all_namespaces"])
    for trigger in (view(kinds.HTTP_TRIGGER, raw) for raw in triggers):
        namespace = trigger.metadata.namespace
        is_ours = namespace in planned or (plan["all_namespaces"] and namespace not in others)
        if is_ours and trigger.key in exposed and trigger.spec.create_ingress:
            granted = Grants.decode(planned.get(namespace, ""))
            if more := ingress.needs_of(trigger.spec).beyond(granted | ingress.ONE_TEAM if is_one_team else granted):
                lacking[namespace] = lacking.get(namespace, Grants()) | more
    for namespace, more in sorted(lacking.items()):
        fix = ingress.how_to_grant(more, ingress.grants_setting(namespace, is_tenant=namespace not in plan["served"]))
        yield (
            f"Routes in namespace {namespace} have Ingresses that it is not granted. "
            f"Turn their createingress off, or {fix}"
        )

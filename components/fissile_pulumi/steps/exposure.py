"""Preflight checks for routes and addresses that work, and that the new settings would close or no longer grant."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NotRequired, TypedDict

from fissile.client.api import Api, view
from fissile.kube.errors import NotFound
from fissile.model import kinds, names
from fissile.model.names import PUBLIC_SERVICE, TLS_SERVICE
from fissile.model.resources.httptrigger import HTTPTrigger
from fissile.model.routes import ingress
from fissile.model.routes.admission import Admission
from fissile.model.routes.claims import ClaimState, route_claim
from fissile.model.routes.gateway import GATEWAY_READY, HTTP_ROUTE, GatewayDefaults
from fissile.model.routes.host_owners import HostPolicy, host_of, shared_hosts
from fissile.model.routes.ingress import Grants
from fissile.model.routes.overlaps import paths_of
from fissile.model.schema.fields import Json
from fissile_pulumi.manifests.meta import PART_OF
from fissile_pulumi.steps.user_data import list_objects


class ExposurePlan(TypedDict):
    namespace: str  # the install's
    closes_plain_http: bool  # the router is to be exposed over TLS alone, and nobody has said so
    all_namespaces: bool
    served: dict[str, str]  # the encoded grants of the namespaces that are no tenant's
    tenants: dict[str, str]
    router_url: str  # empty if it is left to the load balancer
    shared_hosts: list[str]
    default_gateway: NotRequired[str | None]


def errors(api: Api, plan: ExposurePlan) -> Iterator[str]:
    if message := plain_address_error(api.find(kinds.SERVICE, plan["namespace"], PUBLIC_SERVICE[0]), plan):
        yield message
    with suppress(NotFound):  # there are no CRDs yet
        if triggers := api.list(kinds.HTTP_TRIGGER, None):
            path, selector = kinds.CONFIG_MAP.path(plan["namespace"]), {"labelSelector": names.TENANT}
            entries = api.request("GET", path, query=selector)["items"]
            made = [*api.list(kinds.INGRESS, plan["namespace"]), *list_objects(api, HTTP_ROUTE, plan["namespace"])]
            yield from ingress_errors(made, triggers, entries, plan)
            install = api.read(kinds.CONFIG_MAP, *names.INSTALL_CONFIG_MAP)
            yield from route_errors(triggers, entries, plan, install.data.get("routerUrl", "") if install else "")


def plain_address_error(service: Json | None, plan: ExposurePlan) -> str | None:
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


def ingress_errors(
    ingresses: Iterable[Json], triggers: Iterable[Json], entries: Iterable[Json], plan: ExposurePlan
) -> Iterator[str]:
    """Of Ingresses and HTTPRoutes. One that rests on a grant is left out, or a tenant could keep that by using it."""
    metadata = (view(kinds.INGRESS, raw).metadata for raw in ingresses)
    exposed = {ingress.trigger_of(one) for one in metadata if not one.annotations.get(ingress.GRANTED)}
    planned, lacking = plan["served"] | plan["tenants"], dict[str, Grants]()
    # These are another stack's tenants, or are about to be served no more.
    others = {entry["metadata"]["labels"][names.TENANT] for entry in entries} - planned.keys()
    is_one_team = not (plan["tenants"] or plan["all_namespaces"])
    gateways = GatewayDefaults(plan["namespace"], plan.get("default_gateway"))
    for trigger in (view(kinds.HTTP_TRIGGER, raw) for raw in triggers):
        namespace = trigger.metadata.namespace
        is_ours = namespace in planned or (plan["all_namespaces"] and namespace not in others)
        if is_ours and trigger.key in exposed and (provider := ingress.provider_of(trigger.spec)):
            needs = gateways.needs_of(trigger.spec) if provider == "gateway" else ingress.needs_of(trigger.spec)
            granted = Grants.decode(planned.get(namespace, ""))
            if more := needs.beyond(granted | ingress.ONE_TEAM if is_one_team else granted):
                lacking[namespace] = lacking.get(namespace, Grants()) | more
    for namespace, more in sorted(lacking.items()):
        fix = ingress.how_to_grant(more, ingress.grants_setting(namespace, is_tenant=namespace not in plan["served"]))
        yield (
            f"Routes in namespace {namespace} have Ingresses or HTTPRoutes that it is not granted. "
            f"Stop exposing them, or {fix}"
        )


def route_errors(triggers: Iterable[Json], entries: Iterable[Json], plan: ExposurePlan, live_url: str) -> Iterator[str]:
    """Routes that serve today, and would lack a grant or lose to another namespace."""
    planned = plan["served"] | plan["tenants"]
    others = {entry["metadata"]["labels"][names.TENANT] for entry in entries} - planned.keys()
    views = (view(kinds.HTTP_TRIGGER, raw) for raw in triggers)
    routes = {one.key: one for one in views if plan["all_namespaces"] or one.key[0] in planned or one.key[0] in others}
    # The routers learn of a new address only after they have started.
    url = live_url if host_of(plan["router_url"]) in ("", host_of(live_url)) else ""
    grants = {namespace: Grants.decode(text) for namespace, text in planned.items()}
    policy = HostPolicy(shared_hosts(plan["namespace"], url, plan["shared_hosts"]), grants)
    admission = Admission(policy, (route_claim(one, paths_of(one.spec)) for one in routes.values()))
    needs_grants = plan["all_namespaces"] or bool(plan["tenants"] and len(planned) > 1)
    lacking = dict[str, set[str]]()
    for key, claim in sorted(admission.claims.items()):
        if needs_grants and key[0] not in others:
            asked = [
                *((host, claim.on_host) for host in claim.claimed_hosts),
                (ingress.EVERY_HOST * admission.is_catch_all(claim), claim.on_urls),
            ]
            for host, rank in asked:
                if host and not (rank.granted or rank.state is ClaimState.WAITS or policy.is_granted(key[0], host)):
                    lacking.setdefault(key[0], set()).add(host)
        exposed = routes[key].status.condition(ingress.INGRESS_READY) or routes[key].status.condition(GATEWAY_READY)
        public = [] if exposed and exposed.status == "False" else ingress.exposed_hosts(routes[key].spec)
        lost = admission.error(key) or admission.ingress_error(key, *public)
        if lost and _is_admitted(routes[key]):
            shared = " If all namespaces share that host, add it to router.options.sharedHosts."
            is_about_host = bool(admission.host_error(key))
            yield f"Route {'/'.join(key)} would be refused. {lost.message}{shared * is_about_host}"
    for namespace, hosts in lacking.items():
        setting = ingress.grants_setting(namespace, is_tenant=namespace not in plan["served"])
        fix = ingress.how_to_grant(Grants(hosts=frozenset(hosts)), setting, exposed_by="")
        wide = " '*' is for a route that leaves its first segment open; a host for that route may do instead."
        yield (
            f"Routes in namespace {namespace} use hosts that it is not granted. "
            f"Change them, or {fix}{wide * (ingress.EVERY_HOST in hosts)}"
        )


def _is_admitted(trigger: HTTPTrigger) -> bool:
    verdict = trigger.status.condition("RouteAdmitted")
    return not (verdict and verdict.status == "False")

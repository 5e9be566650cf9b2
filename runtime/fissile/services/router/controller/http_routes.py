"""The HTTPRoutes of Gateway API that triggers ask for, and what their Gateways make of them."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

import msgspec

from fissile.control.tenants import Tenants
from fissile.kube.errors import ApiError, Forbidden, Invalid, NotFound
from fissile.model.conditions import condition
from fissile.model.names import PUBLIC_SERVICE
from fissile.model.resources.core import Generic
from fissile.model.resources.httptrigger import HTTPTrigger
from fissile.model.resources.route_config import ParentRef
from fissile.model.routes import gateway
from fissile.model.routes.gateway import GATEWAY, GATEWAY_READY, HTTP_ROUTE, GatewayDefaults
from fissile.model.routes.ingress import EVERY_HOST, Grants, exposed_hosts
from fissile.model.schema.fields import Condition, Json, Key
from fissile.services.router.controller.exposure import NameTaken, TriggerObjects, object_metadata, object_name
from fissile.store.base import Store

log = logging.getLogger(__name__)

CACHE_SECONDS = 3  # of a Gateway, which many routes share
_MATCHES_PER_RULE = 8  # the most before Gateway API 1.2
# Traefik's listeners have its pods' ports, and its chart publishes these two as 80 and 443.
_TRAEFIK, _TRAEFIK_PORTS = "traefik.io/gateway-controller", (8000, 8443)

_API_MISSING = condition(
    GATEWAY_READY,
    False,
    "GatewayApiMissing",
    f"This cluster does not serve {HTTP_ROUTE.api_version}. Install Gateway API's CRDs and a controller, or use the "
    "provider ingress.",
)
_NO_GATEWAY = condition(
    GATEWAY_READY,
    False,
    "NoGateway",
    "It names no Gateway, and the install has no default. Give --gateway, or set router.options.defaultGateway.",
)

Gateways = Mapping[Key, Generic | None]  # None is missing. One that may not be read is left out


def build_http_route(trigger: HTTPTrigger, defaults: GatewayDefaults, granted: Grants) -> Json:
    """With the fields that the API server would fill in, so that a settled one compares as equal."""
    spec, parents = trigger.spec, defaults.parents_of(trigger.spec)
    assert spec.route_config
    marking = {"set": [{"name": gateway.HEADER, "value": gateway.header_value(parents)}]}
    service = {"group": "", "kind": "Service", "name": PUBLIC_SERVICE[0], "port": PUBLIC_SERVICE[1], "weight": 1}
    action = {
        "filters": [{"type": "RequestHeaderModifier", "requestHeaderModifier": marking}],
        "backendRefs": [service],
    }
    matches = gateway.matches_of(spec)
    body: Json = {
        "parentRefs": [{"group": GATEWAY.group, "kind": GATEWAY.name, **msgspec.to_builtins(one)} for one in parents],
        "rules": [
            {"matches": matches[start : start + _MATCHES_PER_RULE], **action}
            for start in range(0, len(matches), _MATCHES_PER_RULE)
        ],
    }
    if (hosts := exposed_hosts(spec)) != [EVERY_HOST]:
        body["hostnames"] = hosts
    metadata = object_metadata(trigger, spec.route_config.annotations, defaults.needs_of(spec).within(granted))
    return HTTP_ROUTE.manifest(defaults.namespace, object_name(*trigger.key), metadata, spec=body)


def verdict(route: Generic, parents: Sequence[ParentRef], gateways: Gateways) -> Condition:
    """True once every Gateway has accepted the HTTPRoute as it now is."""
    title, silent = f"HTTPRoute {'/'.join(route.key)}", []
    for parent in parents:
        if gateways.get((parent.namespace, parent.name), True) is None:
            message = f"There is no Gateway {parent.name} in namespace {parent.namespace}."
            return condition(GATEWAY_READY, False, "GatewayNotFound", message)
        said = {
            one["type"]: one
            for one in _status_for(route, parent).get("conditions", ())
            if one.get("observedGeneration", route.metadata.generation) == route.metadata.generation
        }
        for one in (said.get(type_, {}) for type_ in ("Accepted", "ResolvedRefs")):
            if one.get("status") == "False":
                why = ": ".join(filter(None, (one.get("reason"), one.get("message"))))
                return condition(GATEWAY_READY, False, "GatewayRefused", f"Gateway {parent} refuses {title}. {why}")
        if said.get("Accepted", {}).get("status") != "True":
            silent.append(parent)
    if silent:
        message = f"Gateway {silent[0]} has not reported on {title} yet. Is its controller running?"
        return condition(GATEWAY_READY, None, "GatewayPending", message)
    return condition(GATEWAY_READY, True, "GatewayAccepted", f"{title} is on Gateway {', '.join(map(str, parents))}.")


def url_of(route: Generic, parent: ParentRef, its_gateway: Generic | None) -> str:
    """Over TLS if a listener has that. Empty if no name or address is known to lead there."""
    if its_gateway is None:
        return ""
    addresses = [one["value"] for one in its_gateway.status.get("addresses", ())]
    found = []
    for listener in its_gateway.spec.get("listeners", ()):
        if parent.section_name not in ("", listener["name"]) or parent.port not in (0, listener["port"]):
            continue
        own, wanted = listener.get("hostname", EVERY_HOST), route.spec.get("hostnames", [EVERY_HOST])
        hosts = [one for other in wanted for one in (other, own) if _both_match(one, own, other)]
        hosts = [one for one in hosts if "*" not in one] or (addresses if hosts == [EVERY_HOST] * 2 else [])
        if hosts and listener["protocol"] in ("HTTP", "HTTPS"):
            found.append((listener["protocol"].lower(), hosts[0], listener["port"]))
    if not found:
        return ""
    scheme, host, port = max(found, key=lambda one: one[0] == "https")
    is_mapped = _status_for(route, parent).get("controllerName") == _TRAEFIK and port in _TRAEFIK_PORTS
    is_usual = is_mapped or port == (443 if scheme == "https" else 80)
    return f"{scheme}://{f'[{host}]' if ':' in host else host}{f':{port}' * (not is_usual)}"


def _both_match(host: str, *patterns: str) -> bool:
    return all(gateway.matches_host(pattern, host) for pattern in patterns)


def _status_for(route: Generic, parent: ParentRef) -> Json:
    for status in route.status.get("parents") or ():
        reference = {"namespace": route.metadata.namespace} | status["parentRef"]
        if reference.get("kind", GATEWAY.name) == GATEWAY.name and msgspec.convert(reference, ParentRef) == parent:
            return dict(status)
    return {}


class HttpRoutes(TriggerObjects):
    def __init__(
        self, store: Store, defaults: GatewayDefaults, tenants: Tenants, on_change: Callable[[Key], None]
    ) -> None:
        super().__init__(store, HTTP_ROUTE, defaults.namespace, tenants, on_change)
        self._defaults = defaults
        self._is_missing = False
        self._is_wanted = asyncio.Event()
        self._gateways: dict[Key, Generic | None] = {}
        self._gateways_expire = 0.0

    async def run(self) -> NoReturn:
        """Many clusters have no Gateway API. There it is looked for again only when a route asks for it."""
        while True:
            try:
                await self._store.list(HTTP_ROUTE, self._namespace, self.informer.labels)
            except NotFound:
                self._is_missing = True
                self._is_wanted.clear()
                await self._is_wanted.wait()
                continue
            except ApiError as error:
                log.debug("cannot list HTTPRoutes", extra={"error": str(error)})
                await asyncio.sleep(1)
                continue
            self._is_missing = False
            await self.informer.run()

    async def ensure(self, trigger: HTTPTrigger, *, is_admitted: bool) -> Condition | None:
        """A route that is not admitted gets none, and is still told which grants it lacks."""
        self._is_wanted.set()
        if self._is_missing:
            return _API_MISSING
        if not self.informer.covers(self._namespace):
            return condition(GATEWAY_READY, None, "GatewayPending", "The router has not been able to list HTTPRoutes.")
        if message := await self._refuse_ungranted(trigger.key, self._defaults.needs_of(trigger.spec)):
            return condition(GATEWAY_READY, False, "GatewayNotGranted", message)
        if not (parents := self._defaults.parents_of(trigger.spec)) or not is_admitted:
            await self.remove(trigger.key)
            return None if parents else _NO_GATEWAY
        wanted = build_http_route(trigger, self._defaults, self._tenants.grants(trigger.key[0]))
        try:
            live = await self._apply(trigger.key, wanted, "hostnames")
        except NameTaken as error:
            return condition(GATEWAY_READY, False, "HTTPRouteNameTaken", str(error))
        except (Invalid, Forbidden) as error:
            return condition(GATEWAY_READY, False, "HTTPRouteRefused", str(error))
        except NotFound:
            if self.informer.get(self._namespace, wanted["metadata"]["name"]):
                raise  # it has just been deleted
            return _API_MISSING
        return verdict(live, parents, await self._read(parents))

    async def url(self, trigger: HTTPTrigger) -> str:
        if (live := self.informer.get(self._namespace, object_name(*trigger.key))) is None:
            return ""
        gateways = await self._read(parents := self._defaults.parents_of(trigger.spec))
        urls = (url_of(live, one, gateways.get((one.namespace, one.name))) for one in parents)
        return next(filter(None, urls), "")

    async def _read(self, parents: Sequence[ParentRef]) -> Gateways:
        if (now := time.monotonic()) > self._gateways_expire:
            self._gateways, self._gateways_expire = {}, now + CACHE_SECONDS
        gateways, missing = self._gateways, dict[Key, Generic | None]()
        for key in {(one.namespace, one.name) for one in parents} - gateways.keys():
            try:
                gateways[key] = GATEWAY.parse(await self._store.get(GATEWAY, *key))
            except NotFound:
                missing[key] = None  # not kept, as it may be created beside the route
            except Forbidden:
                log.debug("cannot read a Gateway", extra={"key": key})
        return gateways | missing

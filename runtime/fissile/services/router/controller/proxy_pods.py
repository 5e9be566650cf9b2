"""Finds the addresses of the pods that are trusted proxies: ingress controllers, Gateways and named Services.

No range would do as a default. A load balancer's or a NodePort's callers come from a node's address, and functions
from the pods' range. Only an administrator can write an IngressClass or a GatewayClass, or choose the default
Gateway, so those are what name a controller.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, NoReturn

from fissile.base.aio import move_on_after
from fissile.base.tasks import Background, run_together
from fissile.control.informer import FixedScope, Informer
from fissile.kube.errors import ApiError, NotFound
from fissile.model.kinds import NODE, Kind
from fissile.model.resources.core import Generic
from fissile.model.resources.route_config import ParentRef
from fissile.model.routes.gateway import GATEWAY, GATEWAY_CLASS, GatewayDefaults
from fissile.model.schema.fields import Json, Resource
from fissile.store.base import Store

log = logging.getLogger(__name__)

REREAD_SECONDS = 15
FIRST_READ_SECONDS = 10

_SERVICE_NAME = "kubernetes.io/service-name"
_HELM_NAMESPACE = "meta.helm.sh/release-namespace"
_RELEASE_LABELS = ("app.kubernetes.io/name", "app.kubernetes.io/instance")
# For a class that Helm did not install: where each project's own instructions put it.
_USUAL_SERVICES = {
    "k8s.io/ingress-nginx": "ingress-nginx/ingress-nginx-controller",
    "traefik.io/ingress-controller": "traefik/traefik",
    "traefik.io/gateway-controller": "traefik/traefik",
}


class EndpointSlice(Resource, frozen=True, kw_only=True):
    endpoints: list[Json] = []


ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", EndpointSlice)
INGRESS_CLASS = Kind("networking.k8s.io/v1", "IngressClass", "ingressclasses", Generic)


class SliceSelector(NamedTuple):
    """Selects EndpointSlices, which have their Service's labels."""

    namespace: str
    labels: tuple[tuple[str, str], ...]


def selector_of_service(service: str) -> SliceSelector:
    namespace, _, name = service.partition("/")
    return SliceSelector(namespace, ((_SERVICE_NAME, name),))


def selector_of_class(ingress_class: Generic) -> SliceSelector | None:
    labels, namespace = ingress_class.metadata.labels, ingress_class.metadata.annotations.get(_HELM_NAMESPACE)
    if namespace and all(map(labels.get, _RELEASE_LABELS)):
        return SliceSelector(namespace, tuple((key, labels[key]) for key in _RELEASE_LABELS))
    service = _USUAL_SERVICES.get(ingress_class.spec.get("controller") or ingress_class.spec.get("controllerName", ""))
    return selector_of_service(service) if service else None


def selectors_of_gateway(gateway: ParentRef) -> set[SliceSelector]:
    """For a controller that makes pods for each Gateway: by Gateway API's own label, and by Envoy Gateway's."""
    envoy = "gateway.envoyproxy.io/owning-gateway"
    owner = (f"{envoy}-name", gateway.name), (f"{envoy}-namespace", gateway.namespace)
    if len(gateway.name) > 63:  # no label can hold it
        return set()
    return {
        SliceSelector(gateway.namespace, ((f"{GATEWAY.group}/gateway-name", gateway.name),)),
        SliceSelector("envoy-gateway-system", owner),
    }


class ProxyPods:
    def __init__(
        self,
        store: Store,
        services: Iterable[str],
        on_change: Callable[[Collection[str]], None],
        *,
        of_classes: bool,
        gateways: GatewayDefaults | None = None,
    ) -> None:
        self._store = store
        self._named = set(map(selector_of_service, services))
        for gateway in gateways.default() if gateways and of_classes else ():
            self._named |= selectors_of_gateway(gateway)
        self._on_change = on_change
        self._of_classes = of_classes
        self._watches: dict[SliceSelector, tuple[Informer[EndpointSlice], asyncio.Task[object]]] = {}
        self._node_addresses: dict[str, set[str]] = {}
        self._background = Background()
        self._changed, self._found = asyncio.Event(), asyncio.Event()

    async def run(self) -> NoReturn:
        await run_together({"watches": self._background.run(), "classes": self._follow(), "pods": self._publish()})

    async def synced(self) -> None:
        """A router that cannot find its proxies still serves."""
        async with move_on_after(FIRST_READ_SECONDS):
            await self._found.wait()

    async def _follow(self) -> NoReturn:
        selectors: dict[Kind[Generic], set[SliceSelector]] = {}
        has_failed = False
        while True:
            for kind in (INGRESS_CLASS, GATEWAY_CLASS) if self._of_classes else ():
                try:
                    classes = map(kind.parse, (await self._store.list(kind)).items)
                    selectors[kind] = {selector for one in classes if (selector := selector_of_class(one))}
                except NotFound:  # there is no Gateway API
                    selectors.pop(kind, None)
                except ApiError as error:
                    level, has_failed = logging.DEBUG if has_failed else logging.WARNING, True
                    log.log(level, "cannot look for ingress controllers", extra={"error": str(error)})
            self._watch(self._named.union(*selectors.values()))
            for informer, _ in self._watches.values():
                await informer.synced()
            self._changed.set()
            await asyncio.sleep(REREAD_SECONDS)

    def _watch(self, selectors: set[SliceSelector]) -> None:
        for selector in self._watches.keys() - selectors:
            self._watches.pop(selector)[1].cancel()
        for selector in selectors - self._watches.keys():
            informer = Informer(self._store, ENDPOINT_SLICE, FixedScope(selector.namespace), dict(selector.labels))
            informer.subscribe(lambda _old, _new: self._changed.set())
            self._watches[selector] = informer, self._background.spawn("watch a proxy's pods", informer.run())

    async def _publish(self) -> NoReturn:
        while True:
            await self._changed.wait()
            self._changed.clear()
            slices = [one for informer, _ in self._watches.values() for one in informer.all()]
            pods = [endpoint for one in slices for endpoint in one.endpoints if endpoint.get("nodeName")]
            for node in self._node_addresses.keys() - {pod["nodeName"] for pod in pods}:
                del self._node_addresses[node]
            self._on_change({address for pod in pods for address in await self._own_addresses(pod)})
            self._found.set()

    async def _own_addresses(self, pod: Json) -> set[str]:
        """One on the host's network has none: other callers come from its address too."""
        name = pod["nodeName"]
        if name not in self._node_addresses:
            try:
                node = await self._store.get(NODE, "", name)
            except ApiError as error:
                log.warning("cannot read a proxy's node", extra={"node": name, "error": str(error)})
                return set()
            self._node_addresses[name] = {one["address"] for one in node.get("status", {}).get("addresses", ())}
        return set(pod["addresses"]) - self._node_addresses[name]

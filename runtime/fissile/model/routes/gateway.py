"""A route's HTTPRoute: its Gateways, hosts and matches, and the grants that its namespace needs for it. No I/O.

Gateway API has no portable match for a path template, and a prefix also takes the URLs of the routes under it. So an
HTTPRoute names its Gateways in a request header, and the router serves such a request only from a route that is
exposed on those. A caller that sends the header itself gains nothing, as it only ever narrows what is served.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fissile.model.invoking import LOCATION_SEGMENT
from fissile.model.resources.core import Generic
from fissile.model.resources.httptrigger import ANY_METHOD, HTTPTriggerSpec
from fissile.model.resources.route_config import MAX_PATH, ParentRef, RouteConfig, fixed_start, is_under, parse_parent
from fissile.model.routes.ingress import Grants, exposed_hosts, provider_of
from fissile.model.schema.fields import Json
from fissile.model.schema.kind import Kind

GATEWAY_READY = "GatewayReady"  # a route's condition
HEADER = "X-Fissile-Gateway"

_API = "gateway.networking.k8s.io/v1"
HTTP_ROUTE = Kind(_API, "HTTPRoute", "httproutes", Generic)
GATEWAY = Kind(_API, "Gateway", "gateways", Generic)
GATEWAY_CLASS = Kind(_API, "GatewayClass", "gatewayclasses", Generic)


class GatewayDefaults(NamedTuple):
    """What the install fills in."""

    namespace: str
    gateway: str | None  # as `parse_parent` reads it

    def parents_of(self, spec: HTTPTriggerSpec) -> list[ParentRef]:
        """Each with its namespace. Empty if the route is on no Gateway."""
        if provider_of(spec) != "gateway":
            return []
        return self._resolved(_config(spec).gateway.parent_refs) or self.default()

    def needs_of(self, spec: HTTPTriggerSpec) -> Grants:
        """All HTTPRoutes are in one namespace, so a Gateway's own `allowedRoutes` cannot tell tenants apart."""
        default = self.default()
        others = (one for one in self.parents_of(spec) if not covers(default, str(one)))
        return Grants(
            hosts=frozenset(exposed_hosts(spec)),
            annotations=frozenset(_config(spec).annotations),
            gateways=frozenset(f"{one.namespace}/{one.name}" for one in others),
        )

    def default(self) -> list[ParentRef]:
        return self._resolved([parse_parent(self.gateway)] if self.gateway else [])

    def _resolved(self, parents: Iterable[ParentRef]) -> list[ParentRef]:
        return list(dict.fromkeys(replace(one, namespace=one.namespace or self.namespace) for one in parents))


def covers(parents: Iterable[ParentRef], other: str) -> bool:
    """Whether those have every listener that `other` has, which is a ParentRef as text."""
    listener, _, port = other.partition(":")
    return any(
        is_under(listener, str(replace(one, port=0))) and (not one.port or str(one.port) == port) for one in parents
    )


def header_value(parents: Iterable[ParentRef]) -> str:
    return ",".join(map(str, parents))


def narrowed_path(spec: HTTPTriggerSpec) -> str:
    """The prefix in `routeConfig`, if that leaves out some of the route."""
    given = _config(spec).path
    return "" if given in ("", spec.path) or is_under(fixed_start(spec.path), given) else given


def matches_of(spec: HTTPTriggerSpec) -> list[Json]:
    path = narrowed_path(spec) or fixed_start(spec.path)
    is_exact = path == spec.path and not spec.prefix
    methods = {*spec.all_methods, *(["OPTIONS"] if spec.cors_config else [])}
    locations: list[Json] = []
    if spec.invocation_mode != "sync":
        # An async call's Location lies under the path that took it.
        under = path.rstrip("/") + LOCATION_SEGMENT.rstrip("/")
        if is_exact and len(under) <= MAX_PATH:
            locations = [{"path": {"type": "PathPrefix", "value": under}}]
        else:
            is_exact, methods = False, methods | {"GET", "DELETE"}
    match: Json = {"path": {"type": "Exact" if is_exact else "PathPrefix", "value": path}}
    calls = [match] if ANY_METHOD in spec.methods else [match | {"method": method} for method in sorted(methods)]
    return calls + locations


def is_exposed(spec: HTTPTriggerSpec, parents: Sequence[ParentRef], header: str, host: str, path: str) -> bool:
    """Whether the route's own HTTPRoute, on `parents`, would have let that request in."""
    return (
        all(covers(parents, one) for one in header.split(","))
        and any(matches_host(one, host) for one in exposed_hosts(spec))
        and (not (prefix := narrowed_path(spec)) or is_under(path, prefix))
    )


def matches_host(pattern: str, host: str) -> bool:
    return host == pattern or (pattern.startswith("*") and host.endswith(pattern[1:]))


def _config(spec: HTTPTriggerSpec) -> RouteConfig:
    return spec.route_config or RouteConfig()

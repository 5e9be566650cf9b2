"""The public listener: the router's own paths, and then the routes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING

from fissile.http.server.request import Request
from fissile.model.fn import INVOKE_PREFIX
from fissile.model.invoking import INTERNAL_PREFIX
from fissile.model.schema.fields import Key
from fissile.services.router.api.server import PREFIXES
from fissile.services.router.balancing.call import Call, RouteTarget
from fissile.services.router.fdk.gateway import FdkGateway
from fissile.services.router.fdk.messages import ONLY_POST
from fissile.services.router.invocations import locations
from fissile.services.router.invocations.locations import Location
from fissile.services.router.invocations.options import asks_for_async, prefers_async
from fissile.services.router.listeners.apps import AppGateway
from fissile.services.router.listeners.gateways import GATEWAY_FIELD, GatewayFilter
from fissile.services.router.listeners.guards import Guards
from fissile.services.router.listeners.internal import InternalListener
from fissile.services.router.listeners.probes import Probes
from fissile.services.router.mcp.endpoint import PATHS as MCP_PATHS
from fissile.services.router.mcp.endpoint import McpEndpoint
from fissile.services.router.messages import failures, paths
from fissile.services.router.messages.cors import NO_ORIGINS, preflight_method
from fissile.services.router.messages.forwarding import HeaderPolicy
from fissile.services.router.messages.responses import NO_STORE, LocalResponses
from fissile.services.router.routing.pattern import Capture
from fissile.services.router.routing.routes import Destination, MissingTarget, Route, Routes, destination_of
from fissile.services.router.routing.table import Entry

if TYPE_CHECKING:
    from fissile.services.router.auth.login import JwtAuthenticator

_BY_NAME, _BY_ID = INTERNAL_PREFIX.encode(), INVOKE_PREFIX.encode()
_YIELDING = (b"/router-healthz", b"/readyz", b"/_version", _BY_NAME, _BY_ID)
_Matches = list[tuple[Entry[Route], Capture]]


@dataclass(eq=False)
class PublicListener:
    routes: Routes
    responses: LocalResponses
    probes: Probes
    internal: InternalListener
    fdk: FdkGateway
    apps: AppGateway
    authenticator: "JwtAuthenticator | None"
    header_policy: HeaderPolicy
    guards: Guards
    mcp: McpEndpoint
    gateways: GatewayFilter
    use_encoded_path: bool
    takes_signed: bool  # calls by name, which it passes on to `internal`
    takes_unsigned: bool
    is_fn_port: bool

    def __call__(self, request: Request) -> None:
        path, mark, query = request.target.partition(b"?")
        fields = request.fields.lower()
        # Before the first sync it is queued further down, and then comes here again.
        if fields.find(GATEWAY_FIELD) >= 0 and self.probes.synced.is_set() and not self.gateways.admits(request, path):
            self.responses.not_found(request)
            return
        destination = self.routes.cache.get((request.method, request.host, path)) or self._resolve(request, path)
        if destination is None:
            return
        route, function_path, parameters = destination
        # A route's own auth takes the login's place, as both may need the header Authorization.
        login = self.authenticator
        if login is not None and not route.spec.auth_type and not login.admits(request, route.cors):
            return
        caller_name = b""
        if route.is_guarded:
            caller = self.guards.admit(request, route, self)
            if caller is None:
                return
            caller_name, parameters = caller.name, parameters + caller.fields
        if not route.targets:
            self.responses.fail(request, failures.BROKEN_ROUTE if route.error else failures.NO_FUNCTION, route.cors)
            return
        route_target = route.targets[0] if len(route.targets) == 1 else route.pick(request)
        if isinstance(route_target, MissingTarget):
            self.responses.fail_for(route_target.metrics, request, failures.NO_FUNCTION, route.cors)
            return
        # Few calls have the word anywhere in their headers, and the rest are spared the search for two.
        if route.is_async or fields.find(b"async") >= 0:
            stored = self._divert(request, route_target, route, caller_name)
            if stored is None:
                return
            route_target = stored
        backend, target = route_target.backend, function_path + mark + query
        if backend.is_plain:
            self.header_policy.client(request)
            backend.admit(Call(request, route_target, target, parameters))
        elif backend.is_fdk:
            self.header_policy.client(request)
            self.fdk.take(request, route_target, parameters)
        elif call := self.apps.from_client(request, route_target, target, route, parameters):
            backend.admit(call)

    def _divert(
        self, request: Request, route_target: RouteTarget, route: Route | None, caller: bytes
    ) -> RouteTarget | None:
        """Where the call goes: to the database if it is async. None if the request has been responded to."""
        acceptor, mode = self.internal.invocations.acceptor, route.spec.invocation_mode if route else ""
        is_detached = route is None and (request.get(b"fn-invoke-type") or b"").lower() == b"detached"
        is_asked = is_detached or asks_for_async(request) or (acceptor.is_enabled and prefers_async(request))
        if mode == "sync" or not (mode or is_asked) or request.upgrade or preflight_method(request) is not None:
            return route_target
        if not (diverted := acceptor.divert(request, route_target)):
            return None
        acceptance = diverted[1]
        acceptance.base, acceptance.is_detached = request.target.partition(b"?")[0], is_detached
        acceptance.prefix = self.header_policy.origin_of(request).prefix
        acceptance.caller, dedup = caller, acceptance.options.dedup
        if caller and dedup:  # one caller's dedup key must not swallow another's call
            acceptance.options = acceptance.options._replace(dedup=sha256(dedup.encode() + caller).hexdigest()[:32])
        return diverted[0]

    def _invoke(self, request: Request, route_target: RouteTarget) -> None:
        """Fn's `/invoke/{id}`."""
        if request.method != b"POST":
            self.responses.fail(request, ONLY_POST)
        elif chosen := self._divert(request, route_target, None, b""):
            self.header_policy.client(request)
            if chosen is route_target:
                self.fdk.take(request, route_target)
            else:
                chosen.backend.admit(Call(request, chosen, b"/"))

    def _serve_location(self, request: Request, location: Location) -> None:
        """Under the CORS policy and the auth of the route that took the call."""
        host, base = paths.host_name(request.host), location.base
        # A Location has lost its route's final slash.
        matches = (self._match(host, path) for path in ((base, base + b"/") if base else (b"/",)))
        routes = [entry.route for each in matches for entry, _ in each]
        cors = next((route.cors for route in routes if route.cors), None)
        if preflight_method(request) is not None:
            self.responses.preflight(request, cors or NO_ORIGINS)
        elif (caller := self.guards.admit_to_location(request, routes, cors, self)) is None:
            return
        elif caller.name or self.authenticator is None or self.authenticator.admits(request, cors):
            may_serve = partial(self._may_serve, request)
            self.internal.api.take_location(request, location._replace(caller=caller.name), may_serve, cors)

    def _match(self, host: bytes, escaped: bytes) -> _Matches:
        path = escaped if self.use_encoded_path else paths.decoded(escaped)
        return self.routes.table.match(host, path, self.routes.owners_of(host))

    def _resolve(self, request: Request, escaped: bytes) -> Destination | None:
        """Where the request goes, or None if it has been taken care of."""
        if self._handles_own_path(request, escaped):
            return None
        path = escaped if self.use_encoded_path else paths.decoded(escaped)
        if (clean := paths.cleaned(path)) != path:
            location = paths.location(clean, is_escaped=self.use_encoded_path) + request.target[len(escaped) :]
            self.responses.send(request, 301, b"", b"Location: %b\r\n" % location)
            return None
        host = paths.host_name(request.host)
        owners = self.routes.owners_of(host)
        matches = self.routes.table.match(host, path, owners)
        if path in MCP_PATHS and self.mcp.takes(request, path, [entry.key for entry, _ in matches], owners):
            return None
        if request.method == b"OPTIONS":
            return self._resolve_options(request, escaped, path, matches)
        for entry, capture in matches:
            if request.method in entry.methods:
                if self.guards.refuses_url(request, entry, host, escaped):
                    return None
                destination = destination_of(entry, capture, escaped, matched_escaped=self.use_encoded_path)
                # A function may yet come to have this id, and then takes the URL with no change to the routes.
                # A call by name is the router's if it is signed, which the cache would not see. So is one for tools.
                if not escaped.startswith((_BY_ID, _BY_NAME)) and path not in MCP_PATHS:
                    self.routes.cache_match((request.method, request.host, escaped), destination)
                return destination
        self._miss(request, path, matches)
        return None

    def _resolve_options(self, request: Request, escaped: bytes, path: bytes, matches: _Matches) -> Destination | None:
        with_cors = [match for match in matches if match[0].route.cors]
        # A preflight is for the route that would take the request that it announces.
        announced = preflight_method(request)
        asked = next((match for match in matches if announced in match[0].methods), None)
        chosen = next((match for match in matches if request.method in match[0].methods), None)
        chosen = asked if asked in with_cors else chosen or next(iter(with_cors), None)
        if chosen is None:
            self._miss(request, path, matches)
        elif announced is not None and (cors := chosen[0].route.cors):
            self.responses.preflight(request, cors)
        elif not self.guards.refuses_url(request, chosen[0], paths.host_name(request.host), escaped):
            return destination_of(*chosen, escaped, matched_escaped=self.use_encoded_path)
        return None

    def _handles_own_path(self, request: Request, path: bytes) -> bool:
        """These come before the routes, or a template such as `/{name}` would take the probes and the login."""
        is_login = self.authenticator is not None and path == self.authenticator.path
        if (is_login or path.startswith(_YIELDING)) and self._yields(request, path, is_login):
            return False
        if self.probes.intercepts(request, path, self):
            return True
        if len(path) > paths.MAX_PATH_BYTES:
            self.responses.fail(request, failures.PATH_TOO_LONG)
        elif self.authenticator is not None and path == self.authenticator.path:
            request.peer = self.header_policy.address_of(request)  # whose wrong passwords are counted
            self._serve_own(request, b"POST", self.authenticator.log_in, guarded=False)
        elif path == b"/_version":
            self._serve_own(request, b"GET", self.responses.version)
        elif path.find(locations.SEGMENT) >= 0 and (location := locations.parse(path)):
            self._serve_location(request, location)
        elif path.startswith(_BY_NAME):
            self._call_by_name(request)
        elif (route_target := self.fdk.find(path)) and self._may_serve(request, route_target.backend.key[0]):
            if self._admits_by_name(request, route_target.backend.key):
                self._invoke(request, route_target)
        elif not path.startswith(b"/"):
            self.responses.not_found(request)
        else:
            return False
        return True

    def _yields(self, request: Request, path: bytes, is_login: bool) -> bool:
        """To a route for that host, unless the host is the router's own. A signature never goes to a function."""
        if request.get(b"x-fission-auth-signature") or len(path) > paths.MAX_PATH_BYTES:
            return False
        host = paths.host_name(request.host)
        if not self.probes.synced.is_set() or self.routes.admission.policy.is_shared(host.decode("latin-1")):
            return False
        routes = [entry.route for entry, _ in self._match(host, path) if entry.host]
        # Where the login guards a route, its callers need the login's path, and passwords must stay in the router.
        return bool(routes) and not (is_login and not all(route.spec.auth_type for route in routes))

    def _may_serve(self, request: Request, namespace: str) -> bool:
        owners = self.routes.owners_of(paths.host_name(request.host))
        return owners is None or namespace in owners

    def _call_by_name(self, request: Request) -> None:
        if self.takes_signed and request.get(b"x-fission-auth-signature"):
            (self.internal.api.take if request.target.startswith(PREFIXES) else self.internal.take_signed)(request)
        elif not self.takes_unsigned:
            self.responses.not_found(request)
        elif self._admits_by_name(request, self.internal.function_of(request.target)):
            self.internal.take_unsigned(request, is_trigger=False)

    def _admits_by_name(self, request: Request, function: Key | None) -> bool:
        """For an unsigned call that names a function, and so would pass by its routes' guards."""
        if self.authenticator is not None and not self.authenticator.admits(request, None):
            return False
        return not self.guards.refuses_function(request, function)

    def _miss(self, request: Request, path: bytes, matches: _Matches) -> None:
        if self.apps.follow_referer(request):
            return
        allowed = {method for entry, _ in matches for method in entry.methods}
        if path == b"/":
            self._serve_own(request, b"GET", lambda request: self.responses.send(request, 200, b"", NO_STORE, "/"))
        elif allowed:
            self.responses.not_allowed(request, allowed)
        elif self.is_fn_port and path == b"/version":
            self._serve_own(request, b"GET", self.responses.fn_version)
        else:
            self.fdk.not_found(request, path)

    def _serve_own(
        self, request: Request, method: bytes, serve: Callable[[Request], None], *, guarded: bool = True
    ) -> None:
        if preflight_method(request) is not None:
            self.responses.preflight(request)
        elif request.method != method:
            self.responses.not_allowed(request, [method])
        elif not guarded or self.authenticator is None or self.authenticator.admits(request, None):
            serve(request)

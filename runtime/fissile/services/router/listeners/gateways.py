"""Keeps a request that came through a Gateway from the routes that are not exposed there."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fissile.http.server.request import Request
from fissile.model.invoking import INTERNAL_PREFIX
from fissile.model.routes import gateway
from fissile.model.routes.gateway import GatewayDefaults
from fissile.services.router.invocations import locations
from fissile.services.router.messages import paths
from fissile.services.router.messages.cors import preflight_method
from fissile.services.router.routing.routes import CACHED_URL_BYTES, CACHED_URLS, Route, Routes

GATEWAY_FIELD = gateway.HEADER.lower().encode()
_BY_NAME = INTERNAL_PREFIX.encode()


@dataclass(eq=False)
class GatewayFilter:
    routes: Routes
    defaults: GatewayDefaults
    find_by_id: Callable[[bytes], object]  # the function that Fn's `/invoke/{id}` would call
    use_encoded_path: bool
    _admitted: set[tuple[bytes, bytes, bytes, bytes]] = field(default_factory=set)
    _version: int = -1

    def admits(self, request: Request, path: bytes) -> bool:
        """`path` is escaped. The routes must have been read."""
        header = b",".join(request.get_all(GATEWAY_FIELD))
        if not header:
            return True
        if len(path) > paths.MAX_PATH_BYTES or self.find_by_id(path):
            return False
        # A call by name is the router's own, unless it is unsigned and a route has the whole host.
        if path.startswith(_BY_NAME) and (
            request.get(b"x-fission-auth-signature") or not self.routes.is_whole_host(paths.host_name(request.host))
        ):
            return False
        if request.method == b"OPTIONS" or len(header) + len(request.host) + len(path) > CACHED_URL_BYTES:
            return self._decide(request, path, header)
        if self._version != self.routes.version or len(self._admitted) >= CACHED_URLS:
            self._admitted.clear()
            self._version = self.routes.version
        key = header, request.method, request.host, path
        if key not in self._admitted and self._decide(request, path, header):
            self._admitted.add(key)
        return key in self._admitted

    def _decide(self, request: Request, escaped: bytes, header: bytes) -> bool:
        location = locations.parse(escaped)
        escaped = (location.base or b"/") if location else escaped
        host, path = paths.host_name(request.host), escaped if self.use_encoded_path else paths.decoded(escaped)
        path = paths.cleaned(path)  # to which the router redirects

        def is_exposed(route: Route) -> bool:
            asked = (text.decode("latin-1") for text in (header, host, path))
            return gateway.is_exposed(route.spec, self.defaults.parents_of(route.spec), *asked)

        table, owners = self.routes.table, self.routes.owners_of(host)
        entries = [entry for entry, _ in table.match(host, path, owners)]
        if location:  # its MAC is what admits a caller. It has lost its route's final slash
            entries += [entry for entry, _ in table.match(host, path + b"/", owners)]
            return any(is_exposed(entry.route) for entry in entries)
        taking = next((entry for entry in entries if request.method in entry.methods), None)
        if request.method != b"OPTIONS":
            return taking is not None and is_exposed(taking.route)
        announced = preflight_method(request)
        asked = next((entry for entry in entries if announced in entry.methods), None)
        with_cors = [entry for entry in entries if entry.route.cors]
        chosen = asked if asked in with_cors else taking or next(iter(with_cors), None)
        return chosen is not None and is_exposed(chosen.route)

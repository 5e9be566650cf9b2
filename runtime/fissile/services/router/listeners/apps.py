"""Calls to functions that preserve their host: apps, and Lambda handlers.

Such a function is told its origin and its mount path. For one that ignores the mount path, redirects and cookies are
moved under it, and root-relative links are led back to it.
"""

from dataclasses import dataclass

from fissile.http.heads import Response, field
from fissile.http.server.request import Request
from fissile.model.invoking import MESSAGE_HEADER
from fissile.services.router.balancing.call import Call, RouteTarget
from fissile.services.router.messages import mounts, paths, streams
from fissile.services.router.messages.forwarding import HeaderPolicy, without_origin
from fissile.services.router.messages.headers import app_response_fields
from fissile.services.router.messages.origins import Origin
from fissile.services.router.messages.responses import NO_STORE, LocalResponses
from fissile.services.router.routing.addresses import Addresses
from fissile.services.router.routing.routes import Destination, Route, Routes, destination_of

_MESSAGE = MESSAGE_HEADER.encode()


class AppCall(Call):
    __slots__ = ("mount",)

    mount: mounts.Mount | None

    def on_response(self, response: Response) -> None:
        if self.streaming is not None:
            response.fields = streams.response_fields(self.streaming, self.request, response)
        fields, mount = response.fields, self.mount
        if response.status >= 500:
            self.take_traceback(response)
        if mount:
            fields = mount.moved(fields)
            if mount.is_bare and self.request.method in (b"GET", b"HEAD"):
                fields += b"Vary: Accept\r\n"  # a browser is redirected instead
        response.fields = app_response_fields(fields, self.request, self.id, self.route_target.cors)
        self.record(response.status)


@dataclass(eq=False)
class AppGateway:
    routes: Routes
    addresses: Addresses
    header_policy: HeaderPolicy
    responses: LocalResponses
    use_encoded_path: bool

    def from_client(
        self, request: Request, route_target: RouteTarget, target: bytes, route: Route | None, parameters: bytes = b""
    ) -> AppCall | None:
        """None if the request has been responded to. A call by name has no `route`."""
        function, origin = route_target.backend.key, self.header_policy.origin_of(request)
        if not origin.host:
            origin = origin._replace(host=self.addresses.of(function, b"").host)
        path, mark, query = request.target.partition(b"?")
        mount = mounts.mount_of(path, target.partition(b"?")[0])
        has_subpaths = route is None or bool(route.spec.prefix)
        is_bare = bool(mount) and has_subpaths and paths.decoded(path) == paths.decoded(mount)
        if is_bare and _is_navigation(request) and self._route_at(request, path + b"/") is route:
            self._redirect(request, b"%b%b/%b%b" % (origin.prefix, mount, mark, query))
            return None

        def is_anothers(url: bytes) -> bool:
            path = mounts.path_within(url, origin)
            other = self._route_at(request, path, b"GET") if path else None
            return other is not None and other is not route and other.spec.prefix != "/"

        is_known = self.addresses.is_known(function, origin.host, request.connection.local_address)
        self.header_policy.client_of_app(request, origin.fields(mount, is_known=is_known))
        if route and route_target.backend.is_lambda:
            parameters += route.lambda_line
        call = AppCall(request, route_target, target, parameters)
        # A route for one path has nothing under it.
        call.mount = mounts.Mount(origin, origin.prefix + mount, is_bare, is_anothers) if has_subpaths else None
        return call

    def from_trigger(self, request: Request, route_target: RouteTarget, target: bytes, extra: bytes = b"") -> AppCall:
        """It arrives as if by the function's route, so that the app accepts its host and builds links that work."""
        scheme, host, prefix = self.addresses.of(route_target.backend.key, request.host)
        # The consumer's own comes after any that the message has brought.
        about = request.get_all(_MESSAGE.lower())[-1:] if route_target.backend.is_lambda else []
        self.header_policy.trigger(request)
        ours = Origin(scheme, host, (request.peer,)).fields(prefix, is_known=True)
        request.fields = without_origin(request.fields) + ours
        call = AppCall(request, route_target, target, extra + (field(_MESSAGE, about[0]) if about else b""))
        call.mount = None
        return call

    def follow_referer(self, request: Request) -> bool:
        """Whether a request that no route takes was sent on to the app whose page has linked to it."""
        if not (referer := request.get(b"referer")):
            return False
        origin = self.header_policy.origin_of(request)
        page = mounts.path_within(referer, origin)
        found = self._find(request, page, b"GET") if page else None
        if not (page and found and found.route.spec.prefix and _preserves_host(found.route)):
            return False
        mount = mounts.mount_of(page, found.path)
        # That route takes the new URL, so this cannot happen twice.
        if not mount or self._route_at(request, mount + request.target.partition(b"?")[0]) is not found.route:
            return False
        self._redirect(request, origin.prefix + mount + request.target)
        return True

    def _redirect(self, request: Request, location: bytes) -> None:
        self.responses.send(request, 307, b"", b"Location: %b\r\n%b" % (location, NO_STORE))

    def _route_at(self, request: Request, path: bytes, method: bytes = b"") -> Route | None:
        found = self._find(request, path, method or request.method)
        return found.route if found else None

    def _find(self, request: Request, escaped: bytes, method: bytes) -> Destination | None:
        host, path = paths.host_name(request.host), escaped if self.use_encoded_path else paths.decoded(escaped)
        if len(escaped) > paths.MAX_PATH_BYTES or paths.cleaned(path) != path:
            return None
        for entry, capture in self.routes.table.match(host, path, self.routes.owners_of(host)):
            if method in entry.methods:
                return destination_of(entry, capture, escaped, matched_escaped=self.use_encoded_path)
        return None


def _is_navigation(request: Request) -> bool:
    return request.method in (b"GET", b"HEAD") and b"text/html" in (request.get(b"accept") or b"")


def _preserves_host(route: Route) -> bool:
    return any(isinstance(one, RouteTarget) and one.backend.preserves_host for one in route.targets)

"""The public listener: the router's own paths, and then the routes."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from fissile.model.invoking import INTERNAL_PREFIX
from fissile.router import failures, paths
from fissile.router.answers import Answers
from fissile.router.call import Call
from fissile.router.cors import preflight_method
from fissile.router.internal import Internal
from fissile.router.probes import Probes
from fissile.router.routes import Destination, Routes, destination_of
from fissile.wire.request import Request

if TYPE_CHECKING:
    from fissile.router.login import Gate

_BY_NAME = INTERNAL_PREFIX.encode()


class Public:
    """`takes_signed` and `takes_unsigned` say which calls by name it passes on to `internal`."""

    def __init__(
        self,
        routes: Routes,
        answers: Answers,
        probes: Probes,
        internal: Internal,
        gate: "Gate | None",
        *,
        use_encoded_path: bool,
        takes_signed: bool,
        takes_unsigned: bool,
    ) -> None:
        self._routes = routes
        self._remembered = routes.remembered
        self._answers = answers
        self._probes = probes
        self._internal = internal
        self._gate = gate
        self._use_encoded_path = use_encoded_path
        self._takes_signed = takes_signed
        self._takes_unsigned = takes_unsigned

    def __call__(self, request: Request) -> None:
        path, mark, query = request.target.partition(b"?")
        destination = self._remembered.get((request.method, request.host, path)) or self._resolve(request, path)
        if destination is None:
            return
        route, function_path, parameters = destination
        if self._gate is not None and not self._gate.admits(request, route.cors):
            return
        if not route.legs:
            self._answers.fail(request, failures.BROKEN_ROUTE if route.problem else failures.NO_FUNCTION, route.cors)
            return
        leg = route.legs[0] if len(route.legs) == 1 else route.draw()
        leg.backend.admit(Call(request, leg, function_path + mark + query, parameters))

    def _resolve(self, request: Request, escaped: bytes) -> Destination | None:
        """Where the request goes, or None if it has been taken care of."""
        if self._takes_own_path(request, escaped):
            return None
        path = escaped if self._use_encoded_path else paths.decoded(escaped)
        if (clean := paths.cleaned(path)) != path:
            location = paths.location(clean, is_escaped=self._use_encoded_path) + request.target[len(escaped) :]
            self._answers.send(request, 301, b"", b"Location: %b\r\n" % location)
            return None
        matches = self._routes.table.match(paths.host_name(request.host), path)
        with_cors = [match for match in matches if match[0].route.cors]
        # A preflight is for the route that would take the request that it announces.
        announced = preflight_method(request)
        asked = next((match for match in matches if announced in match[0].methods), None)
        chosen = next((match for match in matches if request.method in match[0].methods), None)
        if request.method == b"OPTIONS":
            chosen = asked if asked in with_cors else chosen or next(iter(with_cors), None)
        if chosen is None:
            self._miss(request, path, {method for entry, _ in matches for method in entry.methods})
            return None
        if announced is not None and (cors := chosen[0].route.cors):
            self._answers.preflight(request, cors)
            return None
        destination = destination_of(*chosen, escaped, matched_escaped=self._use_encoded_path)
        if request.method != b"OPTIONS":
            self._routes.remember((request.method, request.host, escaped), destination)
        return destination

    def _takes_own_path(self, request: Request, path: bytes) -> bool:
        """These come before the routes, or a template such as `/{name}` would take the probes and the login."""
        if self._probes.takes(request, path):
            return True
        if len(path) > paths.MAX_PATH_BYTES:
            self._answers.fail(request, failures.PATH_TOO_LONG)
        elif self._gate is not None and path == self._gate.path:
            self._serve_own(request, b"POST", self._gate.log_in, guarded=False)
        elif path == b"/_version":
            self._serve_own(request, b"GET", self._answers.version)
        elif path.startswith(_BY_NAME):
            self._call_by_name(request)
        elif not path.startswith(b"/"):
            self._answers.not_found(request)
        else:
            return False
        return True

    def _call_by_name(self, request: Request) -> None:
        if self._takes_signed and request.get(b"x-fission-auth-signature"):
            self._internal.take_signed(request)
        elif not self._takes_unsigned:
            self._answers.not_found(request)
        elif self._gate is None or self._gate.admits(request, None):
            self._internal.take_unsigned(request)

    def _miss(self, request: Request, path: bytes, allowed: set[bytes]) -> None:
        if path == b"/":
            self._serve_own(request, b"GET", lambda request: self._answers.send(request, 200, path="/"))
        elif allowed:
            self._answers.send(request, 405, b"", b"Allow: %b\r\n" % b", ".join(sorted(allowed)))
        else:
            self._answers.not_found(request)

    def _serve_own(
        self, request: Request, method: bytes, serve: Callable[[Request], None], *, guarded: bool = True
    ) -> None:
        if preflight_method(request) is not None:
            self._answers.preflight(request)
        elif request.method != method:
            self._answers.send(request, 405, b"", b"Allow: %b\r\n" % method)
        elif not guarded or self._gate is None or self._gate.admits(request, None):
            serve(request)

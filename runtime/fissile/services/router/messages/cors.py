"""A route's CORS policy, as header lines that are worked out once."""

from collections.abc import Iterable

from fissile.base.units import parse_duration
from fissile.http.heads import FieldFilter, RequestHead, field
from fissile.model.resources.httptrigger import CorsConfig

without_cors_fields = FieldFilter(prefixes=[b"access-control-"])
_AUTH_HEADERS = {"apikey": ("Authorization", "X-API-Key"), "jwt": ("Authorization",)}


class Cors:
    """`config` has passed `route_error`."""

    __slots__ = ("_origins", "_preflight", "_response")

    def __init__(self, config: CorsConfig, route_methods: Iterable[str] = (), auth_type: str = "") -> None:
        named = {name.strip().lower() for entry in config.allow_headers for name in entry.split(",")}
        of_auth = [name for name in _AUTH_HEADERS.get(auth_type, ()) if name.lower() not in named]
        self._origins = {origin.lower().encode() for origin in config.allow_origins}
        credentials = b"Access-Control-Allow-Credentials: true\r\n" if config.allow_credentials else b""
        self._response = credentials + _listing(b"Access-Control-Expose-Headers", config.expose_headers)
        self._preflight = (
            credentials
            + _listing(b"Access-Control-Allow-Methods", config.allow_methods or sorted(route_methods))
            + _listing(b"Access-Control-Allow-Headers", [*config.allow_headers, *of_auth])
            + (b"Access-Control-Max-Age: %d\r\n" % int(parse_duration(config.max_age)) if config.max_age else b"")
        )

    def preflight_fields(self, origin: bytes | None) -> bytes:
        """Empty if the origin is refused."""
        allowed = self._allow(origin)
        return allowed and allowed + self._preflight

    def response_fields(self, origin: bytes | None) -> bytes:
        allowed = self._allow(origin)
        return allowed and allowed + self._response

    def _allow(self, origin: bytes | None) -> bytes:
        # The response for `*` has no `Vary`, so a cache may reuse it for a request with or without an origin.
        if b"*" in self._origins:
            return b"Access-Control-Allow-Origin: *\r\n"
        if origin is not None and origin.lower() in self._origins:
            return field(b"Access-Control-Allow-Origin", origin)
        return b""


def preflight_method(request: RequestHead) -> bytes | None:
    """The method that a preflight asks about, or None if the request is not one."""
    if request.method != b"OPTIONS" or request.get(b"origin") is None:
        return None
    return request.get(b"access-control-request-method")


def _listing(name: bytes, values: list[str]) -> bytes:
    return field(name, ", ".join(values).encode()) if values else b""


NO_ORIGINS = Cors(CorsConfig())

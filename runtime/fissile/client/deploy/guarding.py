"""The settings that guard a route and give it a CORS policy: their parsers, and their place in the route's spec.

`route`, `deploy`, project files and Pulumi share them. Only the value `none` takes a guard away.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from fissile.base.errors import UserError
from fissile.base.units import parse_duration
from fissile.client.deploy import scalars
from fissile.model.resources.guards import AUTH_TYPES, NONE, parse_rate
from fissile.model.schema.fields import Json

JWT = {"jwt_issuer": "issuer", "jwt_audience": "audiences", "jwks_url": "jwksUrl"}
CORS = {
    "cors_origins": "allowOrigins",
    "cors_methods": "allowMethods",
    "cors_headers": "allowHeaders",
    "cors_expose_headers": "exposeHeaders",
    "cors_credentials": "allowCredentials",
    "cors_max_age": "maxAge",
}
GUARDS = ("auth", *JWT, "rate_limit")
KEYS = (*GUARDS, *CORS)

_UNITS = {"s": "s sec second", "m": "m min minute", "h": "h hr hour"}


def of_settings(settings: Mapping[str, Any]) -> Json:
    """The fields that they declare. An issuer implies `jwt`."""
    given = {key: settings[key] for key in KEYS if settings.get(key) is not None}
    found = {key: (list(value) if isinstance(value, tuple) else value) or None for key, value in given.items()}
    if found.get("jwt_issuer"):
        found.setdefault("auth", "jwt")
    return found


def of_route(spec: Json) -> Json:
    auth, cors = _part(spec, "auth"), _part(spec, "corsConfig")
    found = {"auth": auth.get("type"), "rate_limit": spec.get("rateLimit")}
    found |= {key: auth.get(field) for key, field in JWT.items()}
    found |= {key: cors.get(field) for key, field in CORS.items()}
    return {key: value or None for key, value in found.items()}


def left_on(spec: Json, changes: Mapping[str, Any]) -> list[str]:
    """The guards that the changes no longer declare, and that `write_route` so leaves as they are."""
    live = of_route(spec)
    return [key for key in ("auth", "rate_limit") if changes.get(key, NONE) is None and live[key] not in (None, NONE)]


def write_route(spec: Json, changes: Mapping[str, Any]) -> None:
    if "auth" not in left_on(spec, changes):
        _write_auth(spec, changes)
    if limit := changes.get("rate_limit"):
        spec["rateLimit"] = limit
    if CORS.keys() & changes:
        _write_cors(spec, changes)


def _write_auth(spec: Json, changes: Mapping[str, Any]) -> None:
    auth = _part(spec, "auth")
    if (chosen := changes.get("auth")) and chosen != auth.get("type"):
        auth = {"type": chosen}
    auth = _with(auth, JWT, changes)
    if auth.get("type") != "jwt" and (stray := [key for key, field in JWT.items() if field in auth]):
        raise UserError(f"{stray[0]} is for auth jwt, and the route's auth is {auth.get('type', NONE)}.", "Change one.")
    if auth.get("type") == "jwt" and not auth.get("issuer"):
        raise UserError(
            "Auth jwt needs an issuer.", "Give --jwt-issuer, or jwt_issuer, the URL that tokens have as iss."
        )
    if auth.get("type") == "jwt" and not auth.get("audiences"):
        cause = "Auth jwt needs an audience, or a token that was made for anyone else would do."
        raise UserError(cause, "Give --jwt-audience, or jwt_audience, what tokens have as aud.")
    if auth:
        spec["auth"] = auth


def _write_cors(spec: Json, changes: Mapping[str, Any]) -> None:
    cors = _with(_part(spec, "corsConfig"), CORS, changes)
    if cors.get("allowOrigins"):
        spec["corsConfig"] = cors
    elif given := [key for key in CORS if changes.get(key)]:
        raise UserError(f"{given[0]} needs origins to allow.", "Give --cors-origin, or cors_origins.")
    else:
        spec.pop("corsConfig", None)


def _part(spec: Json, field: str) -> Json:
    return dict(found) if isinstance(found := spec.get(field), dict) else {}


def _with(part: Json, places: Mapping[str, str], changes: Mapping[str, Any]) -> Json:
    changed = {field: changes[key] for key, field in places.items() if key in changes}
    return {field: value for field, value in (part | changed).items() if value or field not in changed}


def _auth(value: object) -> str:
    if (word := re.sub("[-_]", "", scalars.normalized(value))) not in AUTH_TYPES:
        raise ValueError("apikey, jwt or none")
    return word


def _rate(value: object) -> str:
    calls, _, unit = (text := scalars.normalized(value)).partition("/")
    short = next((one for one, names in _UNITS.items() if unit in names.split()), "")
    with suppress(UserError):
        if text == NONE or parse_rate(f"{calls}/{short}"):
            return text if text == NONE else f"{calls}/{short}"
    raise ValueError("calls for each second, minute or hour, such as 5/s, 10/m or 1000/h, or none")


def _items(value: object) -> list[str]:
    try:
        return [scalars.line(item) for item in (value if isinstance(value, list | tuple) else [value])]
    except ValueError:
        raise ValueError("a string, or a list of strings") from None


def _audiences(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_items(value)))


def _listed(tidy: Callable[[str], str]) -> Callable[[object], tuple[str, ...]]:
    """An item may be several with commas between them, as in the header itself."""
    return lambda value: tuple(
        dict.fromkeys(tidy(one.strip()) for item in _items(value) for one in item.split(",") if one.strip())
    )


def _origin(text: str) -> str:
    """An address bar adds the final slash."""
    return text.lower().removesuffix("/")


def _age(value: object) -> str:
    text = f"{word}s" if (word := scalars.normalized(value)).isdecimal() else word
    with suppress(UserError):
        if parse_duration(text) >= 0:
            return text
    raise ValueError("seconds such as 600, or a duration such as 10m")


PARSERS: dict[str, Callable[[Any], Any]] = {
    "auth": _auth,
    "jwt_issuer": scalars.line,
    "jwt_audience": _audiences,
    "jwks_url": scalars.line,
    "rate_limit": _rate,
    "cors_origins": _listed(_origin),
    "cors_methods": _listed(str.upper),
    "cors_headers": _listed(str),
    "cors_expose_headers": _listed(str),
    "cors_credentials": scalars.switch,
    "cors_max_age": _age,
}

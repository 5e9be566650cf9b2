"""The flags that guard a route and give it a CORS policy, and what a command says of a guard afterwards."""

from collections.abc import Callable

from fissile.cli.framework import output, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.client.api import view
from fissile.client.deploy import guarding
from fissile.model.kinds import API_KEY, HTTP_TRIGGER
from fissile.model.schema.fields import Json


def _list(key: str, names: str, text: str) -> tuple[str, Flag]:
    return key, Flag(names, text, values.or_empty(guarding.PARSERS[key], ()), repeat=True)


# An empty --auth is refused, as a script's unset variable must not open a route.
_FLAGS = dict(
    [
        ("auth", Flag("auth", "What callers must send: apikey, jwt, or none to open it", guarding.PARSERS["auth"])),
        ("jwt_issuer", Flag("jwt-issuer", "The URL that tokens have as iss", guarding.PARSERS["jwt_issuer"])),
        _list("jwt_audience", "jwt-audience", "What tokens must have as aud. Of several, one will do"),
        (
            "jwks_url",
            Flag(
                "jwks-url",
                "The issuer's keys. Otherwise they are discovered",
                values.or_empty(guarding.PARSERS["jwks_url"]),
            ),
        ),
        (
            "rate_limit",
            Flag(
                "rate-limit",
                "Calls for each key, token subject or client address: 5/s, 10/m, 1000/h, or none",
                guarding.PARSERS["rate_limit"],
            ),
        ),
        _list(
            "cors_origins", "cors-origin/cors-origins", "An origin that browsers may call from, or *. Empty ends CORS"
        ),
        _list("cors_methods", "cors-method/cors-methods", "A method that they may use. Otherwise the route's"),
        _list("cors_headers", "cors-header/cors-headers", "A header that they may send, such as Content-Type"),
        _list("cors_expose_headers", "cors-expose-header/cors-expose-headers", "A response header that they may read"),
        ("cors_credentials", Flag("cors-credentials", "They may send cookies", values.switch)),
        (
            "cors_max_age",
            Flag(
                "cors-max-age",
                "How long they keep a preflight, such as 10m",
                values.or_empty(guarding.PARSERS["cors_max_age"]),
            ),
        ),
    ]
)
FLAGS = tuple(_FLAGS.values())
FLAGS_OF_KEYS = {key: flag.name for key, flag in _FLAGS.items()}


def settings(call: Invocation) -> Json:
    """Those that flags give, by their keys in a project file."""

    def joined(lists: list[tuple[str, ...]]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item for one in lists for item in one))

    given = {key: flag for key, flag in _FLAGS.items() if flag.name in call}
    return {key: joined(call[flag.name]) if flag.repeat else call[flag.name] for key, flag in given.items()}


def set_guards(call: Invocation, spec: Json) -> None:
    guarding.write_route(spec, guarding.of_settings(settings(call)))


def announce(call: Invocation, name: str, report: Callable[[str], None] = output.say) -> None:
    """Says how to call the route if it has a guard, and warns of the ways to its function that have none."""
    from fissile.client.deploy.apply import routes_to

    route = view(HTTP_TRIGGER, call.api.get(HTTP_TRIGGER, call.namespace, name))
    if not (route.spec.auth and route.spec.auth_type):
        return
    if route.spec.auth_type == "jwt":
        report(f"Callers need a token of {route.spec.auth.issuer}, in `Authorization: Bearer TOKEN`.")
    elif not any(name in raw["spec"].get("routes", ()) for raw in call.api.list(API_KEY, call.namespace)):
        report("Callers need an API key in `X-API-Key`, and the route has none yet. This prints one:")
        report(f"  fissile apikey create --name {name[:59].rstrip('-.')}-key --route {name} -n {call.namespace}")
    for function in route.spec.function_ref.functions:
        others = (view(HTTP_TRIGGER, raw) for raw in routes_to(call.api, call.namespace, function))
        if open_ones := [one.metadata.name for one in others if not one.spec.auth_type]:
            output.warn(f"Anyone can still call Function {function!r} through its open routes: {', '.join(open_ones)}.")

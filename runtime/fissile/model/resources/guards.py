"""A route's guards: who may call it, and how often."""

import re
from typing import Annotated, Literal, NamedTuple, get_args
from urllib.parse import urlsplit

from msgspec import Meta

from fissile.base.errors import UserError
from fissile.model.schema.fields import Value
from fissile.model.schema.rules import SchemaRule, Transition, quoted

NONE = "none"
GUARDED = "Guarded"  # a condition
AuthType = Literal["apikey", "jwt", "none"]
AUTH_TYPES: tuple[AuthType, ...] = get_args(AuthType)
MAX_AUDIENCES = 32

_RATE = r"([1-9][0-9]{0,8})/([smh])"
_RATE_ADVICE = "give a number of calls for each second, minute or hour, as in 5/s, 10/m or 1000/h, or none"
_SECONDS = {"s": 1, "m": 60, "h": 3600}

RateLimit = Annotated[str, Meta(pattern=rf"^({_RATE}|{NONE})?\Z", max_length=16, extra={"advice": _RATE_ADVICE})]
Text = Annotated[str, Meta(max_length=2048)]


class RouteAuth(Value, frozen=True, kw_only=True):
    type: AuthType  # What callers must send. `none` opens a route that was guarded.
    issuer: Text = ""  # For `jwt`: the tokens' `iss`, which is the URL under which the issuer's keys are discovered.
    # For `jwt`: a token's `aud` must have one of these.
    audiences: Annotated[list[Text], Meta(max_length=MAX_AUDIENCES, extra={"set": True})] = []
    jwks_url: Text = ""  # For `jwt`: where the keys are, if the issuer has no OpenID Connect discovery.


class Rate(NamedTuple):
    calls: int
    seconds: int


def parse_rate(text: str) -> Rate | None:
    """None for no limit."""
    if text in ("", NONE):
        return None
    if not (found := re.fullmatch(_RATE, text)):
        raise UserError(f"{quoted(text)} is not a rate limit: {_RATE_ADVICE}.")
    return Rate(int(found[1]), _SECONDS[found[2]])


def check_auth(auth: RouteAuth | None) -> None:
    if auth is None:
        return
    if auth.type != "jwt":
        if auth.issuer or auth.audiences or auth.jwks_url:
            raise UserError(f"an issuer, an audience and a JWKS URL are for auth jwt, and this route's is {auth.type}.")
        return
    if not auth.issuer:
        raise UserError("auth jwt needs an issuer.", "Give the URL that its tokens have as iss.")
    if not (auth.audiences and all(auth.audiences)):
        raise UserError("auth jwt needs an audience, or a token that the issuer made for anyone else would do.")
    _check_url(auth.jwks_url or auth.issuer, "JWKS URL" if auth.jwks_url else "issuer")


def _check_url(url: str, what: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("https", "http") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if "@" in url.partition("//")[2].partition("/")[0]:
        raise UserError(f"the {what} cannot hold a user or a password.")
    if not is_valid or not url.isprintable() or " " in url:
        raise UserError(f"the {what} {quoted(url)} is not a URL such as https://login.example.com.")


# A client that does not know these fields, as Fission's CLI does not, writes a route back without them.
GUARD_RULES = (
    Transition(
        "spec",
        "the route is guarded, and this update leaves out auth. Keep it, or open the route by setting auth to none",
        "has(self.auth) || !has(oldSelf.auth) || oldSelf.auth.type == 'none'",
        lambda new, old: "auth" in new or not _has_auth(old),
    ),
    Transition(
        "spec",
        "the route has a rate limit, and this update leaves it out. Keep it, or remove it by setting it to none",
        "(has(self.rateLimit) && self.rateLimit != '') || !has(oldSelf.rateLimit) || oldSelf.rateLimit in ['', 'none']",
        lambda new, old: new.get("rateLimit") or not re.fullmatch(_RATE, str(old.get("rateLimit"))),
    ),
    SchemaRule(
        "spec.auth",
        "jwt needs an issuer and an audience",
        "self.type != 'jwt' "
        "|| (has(self.issuer) && self.issuer != '' && has(self.audiences) && size(self.audiences) > 0)",
        lambda auth: auth["type"] != "jwt" or (auth.get("issuer") and auth.get("audiences")),
    ),
)


def _has_auth(spec: dict[str, object]) -> bool:
    auth = spec.get("auth")
    return isinstance(auth, dict) and auth.get("type") in ("apikey", "jwt")

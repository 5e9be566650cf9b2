"""Bearer tokens: the header `Authorization: Bearer TOKEN`."""

import hmac
from collections.abc import Mapping


def parse(authorization: str) -> str:
    """The token in the header's value, or "" if there is none."""
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def token_in(headers: Mapping[str, str]) -> str:
    return parse(headers.get("Authorization", ""))


def is_one_of(headers: Mapping[str, str], *tokens: str) -> bool:
    given = token_in(headers).encode(errors="replace")
    return any(hmac.compare_digest(given, token.encode()) for token in tokens if token)

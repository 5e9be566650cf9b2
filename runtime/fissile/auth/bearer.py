"""Bearer tokens: the header `Authorization: Bearer TOKEN`."""

import hmac
from collections.abc import Mapping

from fissile.auth.keys import Keys


def parse(authorization: str) -> str:
    """The token in the header's value, or "" if there is none."""
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def token_in(headers: Mapping[str, str]) -> str:
    return parse(headers.get("Authorization", ""))


def is_one_of(headers: Mapping[str, str], *tokens: str) -> bool:
    given = token_in(headers).encode(errors="replace")
    return any(hmac.compare_digest(given, token.encode()) for token in tokens if token)


def token_of(namespace: str, key: bytes) -> str:
    """A token for Fn's API on a cluster. It names the one namespace that it is good for."""
    return f"{namespace}.{key.hex()}"


def namespace_of(keys: Keys, token: str) -> str | None:
    if not token.isascii():
        return None
    namespace, _, secret = token.partition(".")
    accepted = (key for keyring in keys.of("fn-api").accepted(namespace) for key in keyring.accepted)
    return namespace if any(hmac.compare_digest(secret, key.hex()) for key in accepted) else None

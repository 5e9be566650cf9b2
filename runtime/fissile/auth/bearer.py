"""The header `Authorization: Bearer TOKEN`."""

import hmac
from collections.abc import Mapping


def token_in(headers: Mapping[str, str]) -> str:
    """Empty if there is none."""
    scheme, _, token = headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def is_one_of(headers: Mapping[str, str], *tokens: str) -> bool:
    given = token_in(headers).encode(errors="replace")
    return any(hmac.compare_digest(given, token.encode()) for token in tokens if token)

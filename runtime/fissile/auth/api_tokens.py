"""Bearer tokens for Fn's API on a cluster. Each names the one namespace that it is good for."""

import hmac

from fissile.auth.keys import Keys


def token_of(namespace: str, key: bytes) -> str:
    return f"{namespace}.{key.hex()}"


def namespace_of(keys: Keys, token: str) -> str | None:
    if not token.isascii():
        return None
    namespace, _, secret = token.partition(".")
    accepted = (key for keyring in keys.of("fn-api").accepted(namespace) for key in keyring.accepted)
    return namespace if any(hmac.compare_digest(secret, key.hex()) for key in accepted) else None

"""Bearer tokens for Fn's API on a cluster. Each names the one namespace that it is good for."""

import hmac

from fissile.wire.keys import Keyring

_PURPOSE = "fn-api"


def token_for(master: Keyring, namespace: str) -> str:
    return f"{namespace}.{master.derive(_PURPOSE, namespace).current.hex()}"


def namespace_of(master: Keyring, token: str) -> str | None:
    if not token.isascii():
        return None
    namespace, _, proof = token.partition(".")
    keys = master.derive(_PURPOSE, namespace).accepted
    return namespace if any(hmac.compare_digest(proof, key.hex()) for key in keys) else None

"""Paths and signing-key names for calling a function by name, with no route."""

INTERNAL_PREFIX = "/fission-function/"
FISSION_SERVICE = "router-internal"  # `Keyring.for_fission_service` of this calls any function

# Each holds one key, as raw bytes under `key`.
NAMESPACE_KEY_SECRET = "fissile-key-invoke"  # in a served namespace, and good for that one
INSTALL_KEY_SECRET = "fissile-key-invoke-all"  # in the install namespace: FISSION_SERVICE's key

MESSAGE_HEADER = "X-Fissile-Message"  # its id, receive count and group, which only a Lambda handler's server sees
NONCE_HEADER = "X-Fissile-Auth-Nonce"


def function_scope(namespace: str, function: str) -> str:
    """The scope of the key that calls this function alone. A namespace's scope is its name."""
    return f"{namespace}/{function}"


def function_path(namespace: str, function: str) -> str:
    """Fission leaves out the namespace `default`. Here that form would let a subpath name another function."""
    return f"{INTERNAL_PREFIX}{namespace}/{function}"


def signed_target(target: str, nonce: str | None) -> str:
    """What to sign as the target. A router takes each nonce once, so such a call cannot be replayed to it."""
    return f"{target}#{nonce}" if nonce else target

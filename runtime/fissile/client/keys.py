"""Reads the derived signing keys that an install keeps in Secrets."""

import base64

from fissile.auth.keys import Keyring
from fissile.client.api import Api
from fissile.kube.errors import Forbidden
from fissile.model.kinds import SECRET


def read_key(api: Api, namespace: str, name: str, field: str = "key") -> Keyring | None:
    """None if it is missing, or not the caller's to read."""
    try:
        secret = api.read(SECRET, namespace, name)
    except Forbidden:
        return None
    return Keyring(base64.b64decode(secret.data[field])) if secret and field in secret.data else None

"""A function's request to the router's API, as its agent sends it on. Both ends are here. No I/O.

It is signed and encrypted with the agent key of the function's namespace, as a runner reaches its load balancers only
at their public address. The content is a line of JSON and then the body, and so is that of the reply.
"""

import json
from typing import Any, NamedTuple

from fissile.auth import encryption
from fissile.auth.keys import Keyring
from fissile.auth.signatures import SIGNATURE_HEADER
from fissile.auth.tokens import control_header

# What an agent tells the API: the id of the call that asks, or else its log ID.
PARENT_HEADER = "X-Fissile-Parent"
AGENT_PATH = "/fission-function/_agent"  # under the prefix of calls by name, which no route can take
RECIPIENT = "router"
SOCKET = "api.sock"  # in a worker's socket folder
SOCKET_VARIABLE = "FISSILE_API_SOCKET"  # its path, in a container that has no FISSILE_SOCKET_DIR

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_SEALED_BYTES = MAX_BODY_BYTES + 1024 * 1024


class Sealed(NamedTuple):
    fields: bytes
    body: bytes
    reply_key: encryption.ReplyKey


def pack(about: dict[str, Any], body: bytes) -> bytes:
    return b"%b\n%b" % (json.dumps(about).encode(), body)


def unpack(content: bytes) -> tuple[dict[str, Any], bytes]:
    about, _, body = content.partition(b"\n")
    return json.loads(about), body


def seal(keys: Keyring, namespace: str, content: bytes, now: float) -> Sealed:
    path = AGENT_PATH.encode()
    body, reply_key = encryption.encrypt(keys, RECIPIENT, path, content)
    token = control_header(keys, RECIPIENT, path, body, now)
    return Sealed(b"%b: %b %b\r\n" % (SIGNATURE_HEADER.encode(), namespace.encode(), token), body, reply_key)

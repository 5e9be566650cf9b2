"""Who made a call, and the credentials in its headers. No I/O."""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import quote

from fissile.auth.apikeys import PREFIX
from fissile.http.heads import RequestHead

_PREFIX = PREFIX.encode()
_NAME_BYTES = 1024
# The HeaderPolicy removes both from every request.
_CALLER, _CLAIMS = b"X-Fissile-Caller: %b\r\n", b"X-Fissile-Claims: %b\r\n"


class Caller(NamedTuple):
    name: bytes  # such as `apikey:ci`
    fields: bytes  # the header lines that tell the function


ANONYMOUS = Caller(b"", b"")


def key_caller(key_name: str) -> Caller:
    name = b"apikey:" + key_name.encode()
    return Caller(name, _CALLER % name)


def token_caller(claims: Mapping[str, Any]) -> Caller:
    """A token that a client has got for itself may have no subject."""
    subject = next((str(claims[name]) for name in ("sub", "client_id", "azp") if claims.get(name) is not None), "")
    name = b"jwt:" + quote(subject, safe="!#$&'()*+/:=?@[]|", errors="surrogatepass").encode()
    if len(name) > _NAME_BYTES:
        name = b"jwt:sha256:" + sha256(name).hexdigest().encode()
    as_json = json.dumps(claims, separators=(",", ":")).encode()  # all in printable ASCII
    return Caller(name, _CALLER % name + _CLAIMS % as_json)


def bearer_token(request: RequestHead) -> bytes:
    scheme, _, token = (request.get(b"authorization") or b"").partition(b" ")
    return token.lstrip(b" \t") if scheme.lower() == b"bearer" else b""


def api_key(request: RequestHead) -> bytes:
    """The other of the two headers may hold credentials that are the function's own business."""
    key = request.get(b"x-api-key") or b""
    return key if key.startswith(_PREFIX) else bearer_token(request) or key

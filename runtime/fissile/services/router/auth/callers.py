"""Who made a call, and the credentials in its headers. No I/O."""

from typing import NamedTuple

from fissile.auth.apikeys import PREFIX
from fissile.http.heads import RequestHead

_PREFIX = PREFIX.encode()


class Caller(NamedTuple):
    name: bytes  # such as `apikey:ci`
    fields: bytes  # the header lines that tell the function


ANONYMOUS = Caller(b"", b"")


def caller_field(name: bytes) -> bytes:
    """The HeaderPolicy removes every header that starts as this one does, from every request."""
    return b"X-Fissile-Caller: %b\r\n" % name


def bearer_token(request: RequestHead) -> bytes:
    scheme, _, token = (request.get(b"authorization") or b"").partition(b" ")
    return token.lstrip(b" \t") if scheme.lower() == b"bearer" else b""


def api_key(request: RequestHead) -> bytes:
    """The other of the two headers may hold credentials that are the function's own business."""
    key = request.get(b"x-api-key") or b""
    return key if key.startswith(_PREFIX) else bearer_token(request) or key

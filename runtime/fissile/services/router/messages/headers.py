"""The headers that the router sets on the way to a function and on the way back."""

import re
from binascii import hexlify
from random import getrandbits
from urllib.parse import unquote_to_bytes

from fissile.http.heads import FieldFilter, Response, field
from fissile.http.server.request import Request
from fissile.model.schema.fields import Metadata
from fissile.protocol.request_ids import LOG_ID_HEADER, escaped, is_request_id, request_id_of
from fissile.services.router.messages.cors import Cors, without_cors_fields

REQUEST_ID = b"X-Fission-Request-Id"
ERROR_SOURCE = b"X-Fissile-Error"
FISSIONS_COMPONENT = b"X-Fission-Component"
MAX_TRACEBACK = 4096

_NOSNIFF = b"X-Content-Type-Options: nosniff\r\n"
_VARY = b"Vary: Origin\r\n"
_ANY_ORIGIN = re.compile(rb"^access-control-allow-origin:[ \t]*\*[ \t]*\r", re.M)
_without_our_fields = FieldFilter([REQUEST_ID, LOG_ID_HEADER, ERROR_SOURCE, FISSIONS_COMPONENT])
without_request_id = FieldFilter([REQUEST_ID])
_without_log_id = FieldFilter([LOG_ID_HEADER])


def chosen_id(request: Request) -> bytes | None:
    """What the caller has sent as its request's ID, which may not be valid."""
    if request.fields.lower().find(b"x-fission-request-id:") < 0:
        return None
    return request.get(b"x-fission-request-id")


def new_log_id(chosen: bytes | None) -> bytes:
    """See `protocol.request_ids`."""
    own = hexlify(getrandbits(64).to_bytes(8))
    return own if chosen is None or not is_request_id(chosen) else b"%b@%b" % (escaped(chosen), own)


def shown_id(log_id: bytes) -> bytes:
    """The request's ID, with no search where the caller chose none."""
    return log_id if len(log_id) == 16 else request_id_of(log_id)


def log_id_field(log_id: bytes) -> bytes:
    return b"%b: %b\r\n" % (LOG_ID_HEADER, log_id) if log_id.find(b"@") >= 0 else b""


def with_log_id(fields: bytes, old: bytes, new: bytes) -> bytes:
    """A function's header lines, as those of another request."""
    line = b"X-Fission-Request-Id: %b\r\n"
    return _without_log_id(fields).replace(line % shown_id(old), line % shown_id(new)) + log_id_field(new)


def traceback_in(response: Response) -> str:
    """A built-in server sends it in the header that every router removes, so that no caller can come to see it."""
    encoded = response.get(b"x-fissile-error") or b""
    return unquote_to_bytes(encoded).decode(errors="replace")[-MAX_TRACEBACK:]


def function_fields(function: Metadata) -> bytes:
    values = {
        b"Uid": function.uid,
        b"Name": function.name,
        b"Namespace": function.namespace,
        b"Resourceversion": function.resource_version,
    }
    return b"".join(field(b"X-Fission-Function-" + name, value.encode()) for name, value in values.items())


def parameter_name(variable: str) -> bytes:
    """As Go spells header names: `userId` gives `Userid`."""
    return "-".join(word.capitalize() for word in f"X-Fission-Params-{variable}".split("-")).encode()


def request_fields(fields: bytes, url: bytes, ours: bytes, request_id: bytes) -> bytes:
    """The function sees these, after the HeaderPolicy. The parser has rejected control bytes in the target."""
    return b"%b%bX-Fission-Full-Url: %b\r\nX-Fission-Request-Id: %b\r\n" % (fields, ours, url, request_id)


def response_fields(fields: bytes, request: Request, log_id: bytes, cors: Cors | None) -> bytes:
    """What the client sees. With no `cors`, the function's own CORS headers stand."""
    if cors is not None:
        fields = without_cors_fields(fields) + cors.response_fields(request.get(b"origin"))
    lower = fields.lower()
    if lower.find(b"fissi") >= 0:
        fields = _without_our_fields(fields)
    has_nosniff = (b"\n" + lower).find(b"\nx-content-type-options:") >= 0
    is_public = lower.find(b"access-control-") >= 0 and _ANY_ORIGIN.search(lower)
    return b"%b%b%bX-Fission-Request-Id: %b\r\n" % (
        fields,
        b"" if has_nosniff else _NOSNIFF,
        b"" if is_public else _VARY,
        shown_id(log_id),
    )


def app_response_fields(fields: bytes, request: Request, log_id: bytes, cors: Cors | None) -> bytes:
    """With no `nosniff`, which would make a browser refuse a script or a page whose type its server has left out."""
    if cors is not None:
        fields = without_cors_fields(fields) + cors.response_fields(request.get(b"origin")) + _VARY
    if fields.lower().find(b"fissi") >= 0:
        fields = _without_our_fields(fields)
    return b"%bX-Fission-Request-Id: %b\r\n" % (fields, shown_id(log_id))

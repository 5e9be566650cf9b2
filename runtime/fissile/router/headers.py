"""The headers that the router sets on the way to a function and on the way back."""

import re
from random import getrandbits

from fissile.model.resources.fields import Metadata
from fissile.router.cors import Cors, without_cors_fields
from fissile.wire.heads import FieldFilter, field
from fissile.wire.request import Request

REQUEST_ID = b"X-Fission-Request-Id"
ERROR_SOURCE = b"X-Fissile-Error"

_NOSNIFF = b"X-Content-Type-Options: nosniff\r\n"
_VARY = b"Vary: Origin\r\n"
_ANY_ORIGIN = re.compile(rb"^access-control-allow-origin:[ \t]*\*[ \t]*\r", re.M)
_UNDERSCORED_FORWARDING = re.compile(rb"^x(?:_forwarded[-_]|-forwarded_)[^\n]*\n", re.M | re.I)
_without_forgeries = FieldFilter(
    [b"x-fission-full-url", REQUEST_ID, b"x-forwarded-for"],
    [b"x-fission-function-", b"x-fission-params-", b"x-fission-auth-", b"x-fissile-"],
)
_without_scheme = FieldFilter([b"x-forwarded-proto"])
_without_our_answers = FieldFilter([REQUEST_ID, ERROR_SOURCE])


def new_request_id() -> bytes:
    return b"%016x" % getrandbits(64)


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


def as_https(fields: bytes) -> bytes:
    return _without_scheme(fields) + b"X-Forwarded-Proto: https\r\n"


def request_fields(request: Request, ours: bytes, request_id: bytes) -> bytes:
    """What the function sees. The parser has already refused control bytes in the target and the host."""
    fields, host, peers = request.fields, request.host, request.peer
    lower = fields.lower()
    forwarded = b"Forwarded: host=%b;\r\nX-Forwarded-Host: %b\r\n" % (host, host)
    if lower.find(b"forwarded") >= 0:  # `in` on bytes costs twice as much
        peers = b", ".join([*request.get_all(b"x-forwarded-for"), peers])
        fields = _UNDERSCORED_FORWARDING.sub(b"", _without_forgeries(fields))
        if request.get(b"forwarded") or request.get(b"x-forwarded-host"):
            forwarded = b""
    elif lower.find(b"fissi") >= 0:
        fields = _without_forgeries(fields)
    return b"%b%b%bX-Forwarded-For: %b\r\nX-Fission-Full-Url: %b\r\nX-Fission-Request-Id: %b\r\n" % (
        fields,
        ours,
        forwarded,
        peers,
        request.target,
        request_id,
    )


def response_fields(fields: bytes, request: Request, request_id: bytes, cors: Cors | None) -> bytes:
    """What the client sees. With no `cors`, the function's own CORS headers stand."""
    if cors is not None:
        fields = without_cors_fields(fields) + cors.response_fields(request.get(b"origin"))
    lower = fields.lower()
    if lower.find(b"fissi") >= 0:
        fields = _without_our_answers(fields)
    has_nosniff = (b"\n" + lower).find(b"\nx-content-type-options:") >= 0
    is_public = lower.find(b"access-control-") >= 0 and _ANY_ORIGIN.search(lower)
    return b"%b%b%bX-Fission-Request-Id: %b\r\n" % (
        fields,
        b"" if has_nosniff else _NOSNIFF,
        b"" if is_public else _VARY,
        request_id,
    )

"""What a function's `streaming.protocol` means for its requests and responses. No I/O."""

import re

from fissile.http.heads import FieldFilter, RequestHead, Response
from fissile.model.resources.streaming import Streaming
from fissile.services.router.messages.failures import Failure

_EVENTS = b"text/event-stream"
# What servers say of a body whose type the code has left out.
_DEFAULT_TYPE = re.compile(rb"(?:text/(?:html|plain)|application/octet-stream)\b|\Z", re.I)
_without_type = FieldFilter([b"content-type"])
_ONLY_WEBSOCKETS = Failure(
    426, "function", "the function takes only WebSockets", b"Upgrade: websocket\r\n", "protocol_mismatch"
)
_NO_WEBSOCKETS = Failure(
    400, "function", "the function takes no WebSockets; set its streaming protocol to auto", reason="protocol_mismatch"
)


def refusal(streaming: Streaming, request: RequestHead) -> Failure | None:
    is_websocket = (request.upgrade or b"").lower() == b"websocket"
    if streaming.protocol == "websocket":
        return None if is_websocket else _ONLY_WEBSOCKETS
    return _NO_WEBSOCKETS if is_websocket and streaming.protocol in ("sse", "chunked") else None


def response_fields(streaming: Streaming, request: RequestHead, response: Response) -> bytes:
    """The function's own choices stand."""
    fields, content_type = response.fields, response.get(b"content-type") or b""
    if response.status == 101:
        return fields
    if streaming.protocol == "sse" and response.status == 200:
        # A browser's EventSource asks for this type, and takes no other.
        if _EVENTS in (request.get(b"accept") or b"").lower() and _DEFAULT_TYPE.match(content_type):
            fields, content_type = b"%bContent-Type: %b\r\n" % (_without_type(fields), _EVENTS), _EVENTS
        if content_type.lower().startswith(_EVENTS) and response.get(b"cache-control") is None:
            fields += b"Cache-Control: no-cache\r\n"
    # Without it, nginx in front holds the pieces back.
    return fields + (b"X-Accel-Buffering: no\r\n" if response.get(b"x-accel-buffering") is None else b"")

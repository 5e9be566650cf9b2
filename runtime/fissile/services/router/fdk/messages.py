"""The messages of Fn's container contract: what an FDK is sent, what its reply means, and Fn's errors. No I/O."""

import json
import re
import time
from typing import NamedTuple

from fissile.http.heads import HOP_NAMES, FieldFilter, Response
from fissile.model.fn.ids import call_id
from fissile.services.router.messages.failures import START_FAILED, Failure

_AS_HTTP = re.compile(rb"^(?!content-type:)(?=.)", re.M | re.I)
_FROM_HTTP = re.compile(rb"^(?:fn-http-h-(?!:)|(?=content-type:))(.*\n)", re.M | re.I)
without_call_fields = FieldFilter([b"fn-call-id", b"fn-deadline"])
# Behind their prefix, these got past the parser.
_without_hop = FieldFilter(HOP_NAMES)
_RETRY_LATER = b"Retry-After: 15\r\n"


class FdkReply(NamedTuple):
    status: int
    fields: bytes = b""
    error: str = ""  # if there is one, the function's own body is dropped


def http_fields(fields: bytes, method: bytes, url: bytes) -> bytes:
    wrapped = _AS_HTTP.sub(b"Fn-Http-H-", fields)
    return b"%bFn-Http-Method: %b\r\nFn-Http-Request-Url: %b\r\nFn-Intent: httprequest\r\n" % (wrapped, method, url)


def call_id_field(invocation_id: str) -> bytes:
    """An async call keeps one Fn-Call-Id, from its 202 through all its attempts. Any other gets a new one."""
    return b"Fn-Call-Id: %b\r\n" % call_id(bytes.fromhex(invocation_id))


def deadline_field(seconds_since_epoch: float) -> bytes:
    return time.strftime("Fn-Deadline: %Y-%m-%dT%H:%M:%SZ\r\n", time.gmtime(seconds_since_epoch)).encode()


def read_reply(response: Response, *, as_http: bool) -> FdkReply:
    if response.status == 502:
        return FdkReply(502, error="the function failed; its log says why")
    if response.status == 504:
        return FdkReply(504, error="the function timed out")
    if response.status != 200:
        return FdkReply(502, error=f"the function answered {response.status}, which an FDK may not")
    if not as_http:
        return FdkReply(200, without_call_fields(response.fields))
    status = response.get(b"fn-http-status") or b"200"
    if not re.fullmatch(rb"[2-9]\d\d", status):
        return FdkReply(502, error="the function's Fn-Http-Status is not a final HTTP status")
    return FdkReply(int(status), without_call_fields(_without_hop(b"".join(_FROM_HTTP.findall(response.fields)))))


class FnFailure(Failure):
    """A Failure in Fn's format, for a call that came to `/invoke` or `/t`."""

    @classmethod
    def of(cls, failure: Failure) -> "FnFailure":
        reason = failure.labels[1]
        if failure.message == START_FAILED.message:
            return cls(502, failure.component, failure.message, b"", reason)
        if failure.status in (429, 503):
            return cls(503, failure.component, failure.message, _RETRY_LATER, reason)
        return cls(failure.status, failure.component, failure.message, failure.fields, reason)

    def body(self, log_id: bytes, detail: str = "", request_fields: bytes = b"") -> bytes:
        return error_body(f"{self.message}: {detail}" if detail else self.message)


def error_body(message: str) -> bytes:
    return json.dumps({"message": message}).encode() + b"\n"


NO_SUCH_FUNCTION = FnFailure(404, "router", "there is no function with this id")
NO_SUCH_TRIGGER = FnFailure(404, "router", "there is no trigger with this app and source")
ONLY_POST = FnFailure(405, "router", "a function is invoked with POST", b"Allow: POST\r\n")

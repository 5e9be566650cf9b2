"""The error responses that the platform itself gives for a call. Each says which part failed, and why."""

import json
import re
from dataclasses import dataclass
from typing import Literal

from fissile.http.heads import JSON
from fissile.http.server.request import Request
from fissile.model.unsupported import TOPICS
from fissile.protocol.request_ids import request_id_of
from fissile.services.router.messages.cors import Cors
from fissile.services.router.messages.headers import ERROR_SOURCE, FISSIONS_COMPONENT, response_fields
from fissile.services.router.messages.paths import MAX_PATH_BYTES

RETRY_SOON = b"Retry-After: 1\r\n"
CLIENT_DISCONNECT = "router", "client_disconnect"  # the failure counter's labels for a caller who left

_TRACE_ID = re.compile(rb"^(?:fn-http-h-)?traceparent:[ \t]*[0-9a-f]{2}-([0-9a-f]{32})-", re.I | re.M)
# Not from the standard library's phrases, which change between versions of Python.
_REASONS = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    408: "request_timeout",
    413: "body_too_large",
    414: "path_too_long",
    429: "too_many_requests",
    431: "headers_too_large",
    501: "not_implemented",
    503: "unavailable",
}
# Fission names the part at fault in words of its own, which its CLI prints and its dashboards select.
_FISSIONS_COMPONENTS = {
    "capacity_exceeded": "executor",
    "function_error": "function",
    "function_timeout": "timeout",
    "stream_idle": "timeout",
    "stream_max_duration": "timeout",
}


@dataclass(frozen=True)
class Failure:
    status: int
    component: Literal["router", "executor", "worker", "function"]
    message: str
    fields: bytes = b""
    reason: str = ""  # for programs. Without one it is the status in words, such as `not_found`

    @property
    def labels(self) -> tuple[str, str]:
        """Fission's component, and the reason."""
        reason = self.reason or _REASONS.get(self.status, "internal_error")
        return _FISSIONS_COMPONENTS.get(reason, self.component), reason

    def send(self, request: Request, log_id: bytes, cors: Cors | None, detail: str = "", sent: bytes = b"") -> None:
        """`sent` holds the header lines that were meant for the function."""
        body = self.body(log_id, detail, sent or request.fields)
        request.respond(
            self.status, body, response_fields(JSON + self.fields, request, log_id, cors) + self.added_fields
        )

    @property
    def added_fields(self) -> bytes:
        needs_retry = self.status == 429 and b"retry-after:" not in self.fields.lower()
        return RETRY_SOON * needs_retry + source_fields(self.component, self.labels[0])

    def body(self, log_id: bytes, detail: str = "", request_fields: bytes = b"") -> bytes:
        trace = _TRACE_ID.search(request_fields)
        document = {
            "error": f"{self.message}: {detail}" if detail else self.message,
            "component": self.component,
            "reason": self.labels[1],
            "requestId": request_id_of(log_id).decode(),
            "traceId": trace and trace[1].decode(),
            "message": detail,
        }
        return json.dumps({key: value for key, value in document.items() if value}).encode() + b"\n"


def source_fields(ours: str, fissions: str) -> bytes:
    """The header lines that tell the platform's errors from a function's."""
    return b"%b: %b\r\n%b: %b\r\n" % (ERROR_SOURCE, ours.encode(), FISSIONS_COMPONENT, fissions.encode())


def _full(message: str) -> Failure:
    return Failure(429, "router", message, RETRY_SOON, "capacity_exceeded")


NOT_SYNCED = Failure(503, "router", "the router has not read its routes yet", RETRY_SOON)
NO_ROUTE = Failure(404, "router", "no route has this host and path", b"Cache-Control: no-store\r\n", "route_not_found")
NO_FUNCTION = Failure(404, "router", "the function does not exist", reason="function_not_found")
NO_VERSION = Failure(
    404, "router", "the function has no such alias or version", b"X-Fission-Route-Miss: 1\r\n", "version_not_found"
)
BROKEN_ROUTE = Failure(404, "router", "the route is not valid; its conditions say why", reason="route_invalid")
NO_TOPICS = Failure(501, "router", TOPICS)
UNSIGNED = Failure(401, "router", "this request needs a valid signature")
ORIGIN_REFUSED = Failure(403, "router", "no CORS policy allows this origin", reason="origin_not_allowed")
QUEUE_FULL = _full("too many calls are waiting for a worker")
WORKERS_FULL = _full("every worker stayed busy; raise concurrency or requestsPerPod")
OVERLOADED = _full("calls come faster than they end; raise concurrency or requestsPerPod")
START_FAILED = Failure(503, "executor", "the function could not be started", reason="specialization_failed")
NO_EXECUTOR = Failure(
    503, "executor", "the function has no worker, and no executor answered", RETRY_SOON, "executor_unavailable"
)
NO_ROOM = Failure(503, "executor", "the memory budget has no room for another worker", RETRY_SOON, "capacity_exceeded")
START_TIMED_OUT = Failure(504, "executor", "no worker was ready in time", reason="specialization_timeout")
TIMED_OUT = Failure(504, "function", "the function did not answer within its timeout", reason="function_timeout")
STREAM_IDLE = Failure(504, "function", "the stream was silent for its idle timeout", reason="stream_idle")
STREAM_TOO_LONG = Failure(504, "function", "the stream reached its maximum duration", reason="stream_max_duration")
WORKER_DIED = Failure(
    502, "worker", "the worker ended before it answered; the call may have run", reason="function_error"
)
PATH_TOO_LONG = Failure(414, "router", f"the path exceeds {MAX_PATH_BYTES} bytes")

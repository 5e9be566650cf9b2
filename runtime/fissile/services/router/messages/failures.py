"""The error responses that the platform itself gives for a call. Each says which part failed."""

import json
from dataclasses import dataclass
from typing import Literal

from fissile.http.heads import JSON
from fissile.http.server.request import Request
from fissile.services.router.messages.cors import Cors
from fissile.services.router.messages.headers import ERROR_SOURCE, response_fields
from fissile.services.router.messages.paths import MAX_PATH_BYTES

RETRY_SOON = b"Retry-After: 1\r\n"


@dataclass(frozen=True)
class Failure:
    status: int
    component: Literal["router", "executor", "worker", "function"]
    message: str
    fields: bytes = b""

    def send(self, request: Request, request_id: bytes, cors: Cors | None, detail: str = "") -> None:
        body = self._body(f"{self.message}: {detail}" if detail else self.message, request_id)
        fields = response_fields(JSON + self.fields, request, request_id, cors)
        fields += b"%b: %b\r\n" % (ERROR_SOURCE, self.component.encode())
        request.respond(self.status, body, fields)

    def _body(self, error: str, request_id: bytes) -> bytes:
        body = json.dumps({"error": error, "component": self.component, "requestId": request_id.decode()})
        return body.encode() + b"\n"


NOT_SYNCED = Failure(503, "router", "the router has not read its routes yet", RETRY_SOON)
NO_FUNCTION = Failure(404, "router", "the function does not exist")
NO_VERSION = Failure(404, "router", "the function has no such alias or version", b"X-Fission-Route-Miss: 1\r\n")
BROKEN_ROUTE = Failure(404, "router", "the route is not valid; its conditions say why")
QUEUE_FULL = Failure(429, "router", "too many calls are waiting for a worker", RETRY_SOON)
WORKERS_FULL = Failure(429, "router", "every worker stayed busy; raise concurrency or requestsPerPod", RETRY_SOON)
OVERLOADED = Failure(429, "router", "calls come faster than they end; raise concurrency or requestsPerPod", RETRY_SOON)
START_FAILED = Failure(503, "executor", "the function could not be started")
NO_EXECUTOR = Failure(503, "executor", "the function has no worker, and no executor answered", RETRY_SOON)
NO_ROOM = Failure(503, "executor", "the memory budget has no room for another worker", RETRY_SOON)
START_TIMED_OUT = Failure(504, "executor", "no worker was ready in time")
TIMED_OUT = Failure(504, "function", "the function did not answer within its timeout")
WORKER_DIED = Failure(502, "worker", "the worker ended before it answered; the call may have run")
PATH_TOO_LONG = Failure(414, "router", f"the path exceeds {MAX_PATH_BYTES} bytes")

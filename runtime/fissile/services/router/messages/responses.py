"""The responses that the router makes itself."""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from fissile import __version__
from fissile.http.heads import JSON
from fissile.http.server.request import Request
from fissile.model.invoking import LOCATION_SEGMENT
from fissile.services.router.messages.cors import NO_ORIGINS, Cors
from fissile.services.router.messages.failures import NO_ROUTE, NO_TOPICS, ORIGIN_REFUSED, UNSIGNED, Failure
from fissile.services.router.messages.headers import chosen_id, new_log_id, response_fields, shown_id
from fissile.services.router.metrics import ByMethod, RouterMetrics

access_log = logging.getLogger("fissile.router.access")

NO_STORE = b"Cache-Control: no-store\r\n"  # for a response that a Referer may change


@dataclass
class LocalResponses:
    """Sends and counts the router's own responses. `path` is a metric label, so must not come from the client."""

    metrics: RouterMetrics
    logs: bool

    def send(self, request: Request, status: int, body: bytes = b"", fields: bytes = b"", path: str = "") -> None:
        request.respond(status, body, self.fields_for(request, status, fields, None, path))

    def fields_for(self, request: Request, status: int, fields: bytes, cors: Cors | None, path: str) -> bytes:
        """For a response that the caller sends itself."""
        return response_fields(fields, request, self._count(request, status, self.metrics.own(path)), cors)

    def fail(self, request: Request, failure: Failure, cors: Cors | None = None, path: str = "") -> None:
        self.fail_for(self.metrics.own(path), request, failure, cors)

    def fail_for(self, metrics: ByMethod, request: Request, failure: Failure, cors: Cors | None) -> None:
        """Counted as a call to the function that those metrics are of."""
        metrics[request.method].failures[" ".join(failure.labels)] += 1
        failure.send(request, self._count(request, failure.status, metrics), cors)

    def unsigned(self, request: Request) -> None:
        self.fail(request, UNSIGNED)

    def not_found(self, request: Request) -> None:
        self.fail(request, NO_TOPICS if request.target.startswith(b"/v1/eventing/topic/") else NO_ROUTE)

    def not_allowed(self, request: Request, methods: Iterable[bytes]) -> None:
        allowed = b", ".join(sorted(methods))
        self.fail(request, Failure(405, "router", f"this path takes {allowed.decode()}", b"Allow: %b\r\n" % allowed))

    def rejection(self, request: Request | None, status: int, error: str) -> tuple[bytes, bytes]:
        """The header lines and the body for a client that broke the protocol or a limit, perhaps within its head."""
        failure, log_id = Failure(status, "router", error), new_log_id(chosen_id(request) if request else None)
        fields = b"%bX-Content-Type-Options: nosniff\r\nX-Fission-Request-Id: %b\r\n" % (JSON, shown_id(log_id))
        return fields + failure.added_fields, failure.body(log_id)

    def preflight(self, request: Request, cors: Cors = NO_ORIGINS) -> None:
        if fields := cors.preflight_fields(request.get(b"origin")):
            self.send(request, 204, b"", fields)
        else:
            self.fail(request, ORIGIN_REFUSED)

    def version(self, request: Request) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        about = {
            "Build": {"GitCommit": "", "BuildDate": "", "Version": __version__},
            "ServerTime": {"Timezone": "UTC", "CurrentTime": now},
        }
        self.send(request, 200, json.dumps(about).encode(), JSON, "/_version")

    def fn_version(self, request: Request) -> None:
        self.send(request, 200, json.dumps({"version": __version__}).encode(), JSON, "/version")

    def _count(self, request: Request, status: int, metrics: ByMethod) -> bytes:
        log_id = new_log_id(chosen_id(request))
        series = metrics[request.method]
        series.to_head[status].observe(0)
        series.to_end.observe(0)
        if self.logs:
            access_log.info("request", extra=access_fields(request, log_id, status))
        return log_id


def access_fields(request: Request, log_id: bytes, status: int) -> dict[str, object]:
    """The query is left out, as it often holds credentials. So is the secret of an invocation's Location."""
    before, segment, _ = request.target.partition(b"?")[0].partition(LOCATION_SEGMENT.encode())
    path = before + segment
    return {
        "request_id": shown_id(log_id).decode(),
        **({} if log_id == shown_id(log_id) else {"log_id": log_id.decode()}),
        "client": request.peer.decode(),
        "method": request.method.decode(),
        "path": path.decode(errors="backslashreplace") + "***" * bool(segment),
        "status": status,
    }

"""The responses that the router makes itself."""

import json
import logging
from dataclasses import dataclass
from datetime import UTC, datetime

from fissile import __version__
from fissile.http.heads import JSON, PLAIN_TEXT
from fissile.http.server.request import Request
from fissile.model.invoking import LOCATION_SEGMENT
from fissile.services.router.messages.cors import NO_ORIGINS, Cors
from fissile.services.router.messages.failures import Failure
from fissile.services.router.messages.headers import ERROR_SOURCE, new_request_id, response_fields
from fissile.services.router.metrics import ByMethod, RouterMetrics

access_log = logging.getLogger("fissile.router.access")

NO_STORE = b"Cache-Control: no-store\r\n"  # for a response that a Referer may change


@dataclass
class LocalResponses:
    """Sends and counts the router's own responses. `path` is a metric label, so must not come from the client."""

    metrics: RouterMetrics
    logs: bool

    def send(self, request: Request, status: int, body: bytes = b"", fields: bytes = b"", path: str = "") -> None:
        request_id = self._count(request, status, self.metrics.own(path))
        request.respond(status, body, response_fields(fields, request, request_id, None))

    def fields_for(self, request: Request, status: int, fields: bytes, cors: Cors | None, path: str) -> bytes:
        """For a response that the caller sends itself."""
        return response_fields(fields, request, self._count(request, status, self.metrics.own(path)), cors)

    def fail(self, request: Request, failure: Failure, cors: Cors | None = None, path: str = "") -> None:
        failure.send(request, self._count(request, failure.status, self.metrics.own(path)), cors)

    def fail_for(self, metrics: ByMethod, request: Request, failure: Failure, cors: Cors | None) -> None:
        """Counted as a call to the function that those metrics are of."""
        failure.send(request, self._count(request, failure.status, metrics), cors)

    def unsigned(self, request: Request) -> None:
        """Empty, as Fission's is. The header tells a trigger that this 401 is not its function's."""
        fields = response_fields(b"", request, self._count(request, 401, self.metrics.own("")), None)
        request.respond(401, b"", fields + ERROR_SOURCE + b": router\r\n")

    def not_found(self, request: Request) -> None:
        self.send(request, 404, b"404 page not found\n", PLAIN_TEXT + NO_STORE)

    def preflight(self, request: Request, cors: Cors = NO_ORIGINS) -> None:
        fields = cors.preflight_fields(request.get(b"origin"))
        self.send(request, 204 if fields else 403, b"", fields)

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
        request_id = new_request_id()
        series = metrics[request.method]
        series.to_head[status].observe(0)
        series.to_end.observe(0)
        if self.logs:
            access_log.info("request", extra=access_fields(request, request_id, status))
        return request_id


def access_fields(request: Request, request_id: bytes, status: int) -> dict[str, object]:
    """The query is left out, as it often holds credentials. So is the secret of an invocation's Location."""
    before, segment, _ = request.target.partition(b"?")[0].partition(LOCATION_SEGMENT.encode())
    path = before + segment
    return {
        "request_id": request_id.decode(),
        "client": request.peer.decode(),
        "method": request.method.decode(),
        "path": path.decode(errors="backslashreplace") + "***" * bool(segment),
        "status": status,
    }

"""Requests to the API, with no I/O. Steps yield requests and pauses, so one text serves blocking and async code."""

import json
import random
import re
import sys
import time
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple, TypeVar

from fissile_sdk._errors import Error

T = TypeVar("T")

RETRY_SECONDS = 60  # with a platform that has no room, or is restarting

_INHERITED = (
    *(b"x-fission-request-id", b"x-fission-invocation-depth", b"x-fissile-callers", b"x-fission-function-name"),
    *(b"x-fissile-log-id", b"traceparent", b"tracestate", b"baggage"),
)
_HEADER = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+: [^\x00-\x08\x0a-\x1f\x7f]*")
_FRAMING = ("host", "connection", "content-length", "transfer-encoding", "expect", "upgrade")


class Request(NamedTuple):
    message: bytes
    deadline: float | None  # by `time.monotonic`


class Response(NamedTuple):
    status: int
    headers: dict[str, str]  # by lower-case name
    body: bytes

    @property
    def is_platforms(self) -> bool:
        return "x-fissile-error" in self.headers

    @property
    def value(self) -> Any:
        """JSON and text are decoded."""
        kind, _, parameters = self.headers.get("content-type", "").lower().partition(";")
        if (not self.body and not kind.startswith(("text/", "application/octet-stream"))) or self.status == 204:
            return None
        try:
            if kind.strip().endswith(("/json", "+json")):
                return json.loads(self.body)
            if kind.startswith("text/") or not kind:
                return self.body.decode(parameters.partition("charset=")[2].strip('" ') or "utf-8")
        except (ValueError, LookupError):
            pass
        return self.body

    def error(self) -> Error:
        document = self.value if isinstance(self.value, dict) else {}
        message = document.get("error") or document.get("message") or f"the platform responded {self.status}"
        return Error(message, document.get("code") or document.get("component") or "", self.status)


Steps = Generator["Request | float", Any, T]  # a number is a pause


def parse(message: bytes) -> Response:
    head, end, body = message.partition(b"\r\n\r\n")
    status, *lines = head.decode("latin-1").split("\r\n")
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    if not end or len(body) < int(headers.get("content-length", 0)):
        raise Error("the connection to the platform closed before its reply ended", "no_reply")
    return Response(int(status.split()[1]), headers, body)


def deadline_in(seconds: float | None) -> float | None:
    return None if seconds is None else time.monotonic() + seconds


def ask(
    method: str, target: str, body: bytes = b"", headers: Mapping[str, str] = {}, deadline: float | None = None
) -> Steps[Response]:
    """It tries again only what the platform has surely not begun, or what changes nothing."""
    lines = [f"{name}: {value}" for name, value in headers.items()]
    for line in lines:
        if not _HEADER.fullmatch(line) or line.partition(":")[0].lower() in _FRAMING:
            raise ValueError(f"the header {line.partition(':')[0]!r} cannot be sent")
    head = [f"{method} {target} HTTP/1.1", "Host: localhost", "Connection: close", f"Content-Length: {len(body)}"]
    given = {name.lower().encode() for name in headers}
    message = b"\r\n".join([*(line.encode() for line in (*head, *lines)), *_lineage(given), b"", body])
    pause, give_up = 0.05, min(time.monotonic() + RETRY_SECONDS, deadline or float("inf"))
    while True:
        response: Response = yield Request(message, deadline)
        if not _may_repeat(method, response) or time.monotonic() + pause > give_up:
            return response
        yield random.uniform(pause / 2, pause)
        pause = min(pause * 2, 2)


def _may_repeat(method: str, response: Response) -> bool:
    if not response.is_platforms or "x-fissile-state" in response.headers:  # that is a stored result
        return False
    code = response.error().code
    if code in ("no_reply", "capability_unavailable"):
        return method == "GET" and response.status in (502, 503)
    # A 429 that asks for more than a second is a backlog at its limit, which the caller must hear of.
    return response.status in (429, 503) and response.headers.get("retry-after") == "1"


def _lineage(given: set[bytes]) -> list[bytes]:
    """The built-in server knows which call this code runs for. Under any other, the worker's agent works it out."""
    server = sys.modules.get("_fissile_server.connection")
    if not (request := server and server.current.get()):
        return []
    found = ((name, request.header(name) or request.header(b"fn-http-h-" + name)) for name in _INHERITED)
    lines = [b"%b: %b" % (name, value) for name, value in found if value and name not in given]
    return [*lines, b"X-Fissile-Call: %b" % request.token]

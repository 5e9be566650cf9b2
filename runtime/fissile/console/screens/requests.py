"""Calls by hand: a test request, and a timer's run."""

import time

from fissile.base.errors import UserError
from fissile.client import calls
from fissile.client.api import view
from fissile.console.connection import Scope
from fissile.console.documents import Document, Named, Reply, reply_of
from fissile.console.masking import mask_for
from fissile.model.invoking import ID_HEADER
from fissile.model.kinds import TIME_TRIGGER
from fissile.model.names import function_of, qualified
from fissile.model.resources.httptrigger import Method
from fissile.protocol.invocations import parse_id


class TestRequest(Named):
    alias: str = ""
    method: Method = "GET"
    path: str = ""  # with any query
    headers: str = ""  # a line for each
    body: str = ""
    is_async: bool = False


class Outcome(Document):
    function: str
    reply: Reply
    started: float
    seconds: float
    request_id: str
    invocation: str  # of an async call


def send(scope: Scope, test: TestRequest) -> Outcome:
    headers = calls.headers_of(_header(line) for line in test.headers.splitlines() if line.strip())
    target, suffix = qualified(test.name, test.alias), calls.suffix_of(test.path, [])
    return _call(scope, calls.Request(target, test.method, suffix, headers, test.body.encode(), test.is_async))


def run_timer(scope: Scope, timer: Named) -> Outcome:
    return _call(scope, calls.run_of(view(TIME_TRIGGER, scope.api.get(TIME_TRIGGER, scope.namespace, timer.name))))


def _header(line: str) -> tuple[str, str]:
    try:
        return calls.parse_header(line.strip())
    except ValueError as wanted:
        raise UserError(f"{line[:60]!r} is not a header.", f"Write {wanted}.") from None


def _call(scope: Scope, request: calls.Request) -> Outcome:
    name = function_of(request.target)
    mask, started = mask_for(scope, scope.function(name).view), time.time()
    with calls.send(scope.api, scope.namespace, request) as response:
        reply = reply_of(response, mask)
    return Outcome(
        function=name,
        reply=reply,
        started=started,
        seconds=time.time() - started,
        request_id=response.getheader("X-Fission-Request-Id") or "",
        invocation=(response.status == 202 and parse_id(response.getheader(ID_HEADER) or "")) or "",
    )

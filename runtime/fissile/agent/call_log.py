"""The lines that an agent adds to a function's log, for the calls that the function could not report itself."""

import asyncio
import re
from collections.abc import Callable

from fissile.http.proxy.calls import Call, Outcome
from fissile.protocol.request_ids import LOG_ID_HEADER, MARK

OUT_OF_MEMORY = "ran out of memory"
STOPPED = "the worker was stopped"
NOTICE_SECONDS = 2
"""After a call's connection breaks: how long it may take to notice that its runtime has exited."""
CAUSE_SECONDS = 15
"""And how long the kubelet or the container engine may then take to say why."""
_ID_LINES = [
    re.compile(rb"(?:^|\n)%b: *(%b)\r" % (name, MARK.encode()), re.IGNORECASE)
    for name in (LOG_ID_HEADER, b"x-fission-request-id")
]


def _log_id(call: Call) -> str:
    return next((found[1].decode() for line in _ID_LINES if (found := line.search(call.fields))), "")


def outcome_of(cause: str) -> str:
    """What became of a call whose runtime ended for that cause."""
    return f"{'was killed' if OUT_OF_MEMORY in cause else 'was cut off' if cause == STOPPED else 'crashed'}: {cause}"


class CallLog:
    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._broken: list[str] = []  # the IDs of the calls that wait for a cause
        self._cause = ""
        self._has_exited = False
        self._timer: asyncio.TimerHandle | None = None

    def note(self, text: str, request_id: str = "") -> None:
        # The mark is the one that the built-in servers put on what a call prints.
        self._write(f"fissile: {text}{request_id and ' fissile_request='}{request_id}\n")

    def call_failed(self, call: Call, outcome: Outcome, timeout: float) -> None:
        if not (request_id := _log_id(call)):
            return
        if outcome == "timeout":
            self.note(f"request {request_id} timed out after {timeout:g} s", request_id)
        elif not call.request.gone:
            self._broken.append(request_id)
            if self._cause:
                self.flush()
            elif self._timer is None:
                self._timer = asyncio.get_running_loop().call_later(NOTICE_SECONDS, self._wait_if_exited)

    def call_cancelled(self, call: Call) -> None:
        if request_id := _log_id(call):
            self.note(f"request {request_id} was cancelled", request_id)

    def runtime_exited(self, cause: str = "") -> None:
        """The cause may follow in a later call."""
        self._has_exited = True
        if cause and not self._cause:
            self._cause = cause.partition("\n")[0]
            self.flush()

    def flush(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        unexplained = "the runtime exited" if self._has_exited else "the server gave no complete response"
        broken, self._broken, self._timer = self._broken, [], None
        for request_id in broken:
            self.note(f"request {request_id} {outcome_of(self._cause or unexplained)}", request_id)

    def _wait_if_exited(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(CAUSE_SECONDS if self._has_exited else 0, self.flush)

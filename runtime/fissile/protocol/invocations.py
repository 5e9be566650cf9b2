"""The documents of the router's API for invocations and statistics, which the CLI reads. Times are Unix seconds."""

import re
from typing import Literal

from msgspec import Struct

State = Literal["queued", "running", "succeeded", "failed", "cancelled", "skipped"]
Kind = Literal["async", "sync", "timer"]

UNFINISHED = ("queued", "running")
MAX_LISTED = 1000
MAX_WAIT_SECONDS = 60
MAX_STEPS = 50_000  # rows of statistics in one reply
MAX_STEPPED_MINUTES = 500_000  # that those add up: one for each function, minute and router with calls
SHOWN_INPUT_BYTES = 64 * 1024
KEPT_INPUT_BYTES = 4096  # of a call that has succeeded or was cancelled

ID_PREFIX = "asyncinv/"  # as in Fission. Wherever an id is taken, it may be left out
_ID = re.compile(rf"(?:{ID_PREFIX})?([0-9a-f]{{32}})")

# The upper bounds of the latency histogram, in seconds. The database has a column for each, and one for the rest.
BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


def parse_id(text: str) -> str | None:
    """Without its prefix."""
    found = _ID.fullmatch(text)
    return found[1] if found else None


class Attempt(Struct, kw_only=True, omit_defaults=True, rename="camel"):
    """One run of the function. It is also stored in this form."""

    started_at: float
    seconds: float = 0
    status: int = 0  # of the response; 0 if there was none
    revision: str = ""
    worker: str = ""
    request_id: str = ""  # where it is not the invocation's
    error: str = ""
    traceback: str = ""


class Status(Struct, kw_only=True, rename="camel"):
    """What the holder of a Location is told."""

    invocation_id: str
    state: State
    created_at: float
    attempts: int = 0
    next_attempt_at: float | None = None
    finished_at: float | None = None
    status_code: int | None = None
    error: str | None = None


class Description(Status, kw_only=True):
    """What the namespace's own users and functions are told."""

    namespace: str
    function: str
    qualifier: str = ""  # the alias or the version that its caller named
    kind: Kind
    trigger: str = ""
    method: str = ""
    path: str = ""  # with no query, as that often holds credentials
    request_id: str = ""
    log_id: str = ""  # what its log lines are marked with. It differs where the caller chose the request's ID
    depth: int = 0
    parent: str = ""  # the invocation that made it, with its prefix, if the history has that one
    started_at: float | None = None  # of the attempt that is running
    reason: str = ""
    history: list[Attempt] = []


class Page(Struct, kw_only=True):
    invocations: list[Description]
    cursor: str = ""  # asks for the next page, if there is one


class Input(Struct, kw_only=True):
    """What is kept of an async call's request, with nothing that looks like a secret in its query or headers."""

    query: str
    headers: dict[str, str]
    body: bytes  # its start
    size: int  # of the whole body


class Retried(Struct, kw_only=True):
    """One batch of dead letters that were queued again."""

    count: int
    cursor: str = ""  # asks for the next batch, if there is one


class Count(Struct, kw_only=True):
    """One function's stored invocations of one kind and state."""

    namespace: str
    function: str
    kind: Kind
    state: State
    calls: int
    bytes: int
    latest: float = 0  # when the last of them ended, if they have


class Statistics(Struct, kw_only=True, rename="camel"):
    """One function's calls in one minute or a longer step, or since a time."""

    namespace: str
    function: str
    minute: int  # its first second
    errors: int  # calls with a status of 400 or more
    seconds: float  # that all the calls took together
    buckets: list[int]  # how many calls fell in each of BUCKETS, and then above them

    @property
    def calls(self) -> int:
        return sum(self.buckets)

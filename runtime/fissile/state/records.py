"""An invocation, and its row. The structs below are stored as MessagePack, so a new field needs a default."""

import hashlib
import os
import re
from typing import Any, TypeVar

from msgspec import Struct, msgpack

from fissile.model.names import qualified
from fissile.protocol.invocations import KEPT_INPUT_BYTES, UNFINISHED, Attempt, Kind, State
from fissile.state.base import Row

T = TypeVar("T")

KEPT_ATTEMPTS = 20  # the first, and the latest ones
_ROW_BYTES = 256  # what a row and its index entries take, besides what it holds
_CONTENT_TYPE = re.compile(rb"^content-type:[^\r]{0,256}", re.I | re.M)


class Policy(Struct, frozen=True, kw_only=True):
    """Fixed at acceptance."""

    attempts: int
    backoff_base: float
    backoff_cap: float
    jitter: bool
    max_age: float
    on_success: str
    on_failure: str


class Terms(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is known of a call from its start, and never changes."""

    created: float
    request_id: str = ""
    method: str = ""
    path: str = ""
    depth: int = 0
    parent: str = ""  # the id that the call which made it has, or gets if it fails
    qualifier: str = ""  # the alias or the version that its caller named
    secret: bytes = b""  # from which its Locations are made
    caller: bytes = b""  # a keyed digest of its credentials
    policy: Policy | None = None  # only an async call has one


class Progress(Struct, kw_only=True, omit_defaults=True):
    deadline: float = 0  # no attempt starts after it
    attempts: int = 0  # that may have run the function
    failures: int = 0  # those that count against the policy
    interruptions: int = 0  # those whose router stopped
    history: list[Attempt] = []
    reason: str = ""  # why it was given up or skipped, in Fission's words where it has some
    error: str = ""  # what went wrong last, in words that any caller may read

    def add(self, attempt: Attempt) -> None:
        self.attempts += 1
        self.history.append(attempt)
        del self.history[1 : -(KEPT_ATTEMPTS - 1)]


class Body(Struct, frozen=True, omit_defaults=True):
    """A small body is `data`. A large one is the `payload` of that name in storage, and `data` is its start."""

    data: bytes = b""
    payload: str = ""
    size: int = 0


class StoredRequest(Struct, frozen=True, kw_only=True, omit_defaults=True):
    url: bytes  # the path and query that the caller sent
    target: bytes  # and those that the function sees
    host: bytes = b""
    route: str = ""  # the template that its metrics are labelled with
    fields: bytes = b""  # header lines, without the credentials
    body: Body = Body()

    def remnant(self) -> "StoredRequest":
        """Enough to show what a call was about, once it will never be sent again."""
        found, body = _CONTENT_TYPE.search(self.fields), Body(self.body.data[:KEPT_INPUT_BYTES], size=self.body.size)
        return StoredRequest(url=b"", target=b"", fields=found[0] + b"\r\n" if found else b"", body=body)


class StoredResponse(Struct, frozen=True, kw_only=True, omit_defaults=True):
    status: int
    fields: bytes = b""
    body: Body = Body()


class Invocation(Struct, kw_only=True):
    id: str
    namespace: str
    function: str
    kind: Kind
    state: State
    # While it is queued, when it may start. While it runs, when its lease ends. After that, when it ended.
    due: float
    started: float = 0  # its open attempt
    lease: str = ""
    source: str = ""  # its trigger, as in `timer/NAME`
    dedup: str | None = None
    terms: Terms
    progress: Progress
    request: StoredRequest | None = None  # a dead letter keeps it whole, and other finished calls its remnant
    credentials: bytes | None = None  # header lines
    response: StoredResponse | None = None
    qualifier: str = ""  # the version or the alias that its next attempt goes to. Such a version is not pruned

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.function

    @property
    def target(self) -> tuple[str, str]:
        return self.namespace, qualified(self.function, self.qualifier)

    @property
    def is_finished(self) -> bool:
        return self.state not in UNFINISHED

    @property
    def payloads(self) -> list[str]:
        return [part.body.payload for part in (self.request, self.response) if part and part.body.payload]

    @property
    def size(self) -> int:
        """What counts against the limits on bytes."""
        size = _ROW_BYTES + len(self.credentials or b"") + len(self.terms.path)
        for attempt in self.progress.history:
            size += 128 + len(attempt.error) + len(attempt.traceback)
        if request := self.request:
            size += len(request.url) + len(request.target) + len(request.fields)
            size += request.body.size if request.body.payload else len(request.body.data)
        return size + (len(self.response.fields) + self.response.body.size if self.response else 0)

    def finish(self, state: State, now: float) -> None:
        self.state, self.due, self.lease, self.credentials = state, now, "", None
        # A dead letter that is retried goes where its alias then leads, as that may be the fix.
        self.qualifier = self.terms.qualifier if state == "failed" and self.request else ""
        if state != "failed" and self.request:
            self.request = self.request.remnant()
        if state != "succeeded":  # so that the sender can try again
            self.dedup = None


def new_id(now: float, of: str = "") -> str:
    """The time comes first, so that new rows are neighbours in the index. `of` makes the same id each time."""
    rest = hashlib.sha256(of.encode()).digest()[:10] if of else os.urandom(10)
    return f"{int(now * 1000):012x}{rest.hex()}"


def log_mark(log_id: str) -> int:
    """A log ID may have 600 characters, so the index has a digest. It is 0 only for none."""
    return int.from_bytes(hashlib.blake2b(log_id.encode(), digest_size=8).digest(), signed=True) | 1 if log_id else 0


_ALWAYS = "id, namespace, function, kind, state, due, started, lease, source, dedup, terms, progress"
WHOLE = f"{_ALWAYS}, request, credentials, response, qualifier"
SUMMARY = f"{_ALWAYS}, NULL, NULL, NULL, qualifier"

INSERT = f"""INSERT INTO fissile_invocations ({WHOLE}, bytes, parent, log_mark)
    VALUES ({", ".join(f"${n}" for n in range(1, 20))})"""
UPDATE = """UPDATE fissile_invocations SET state = $2, due = $3, lease = $4, dedup = $5, progress = $6, request = $7,
    credentials = $8, response = $9, qualifier = $10, bytes = $11 WHERE id = $1"""

_encode = msgpack.Encoder().encode
_terms, _progress = msgpack.Decoder(Terms).decode, msgpack.Decoder(Progress).decode
_request, _response = msgpack.Decoder(StoredRequest).decode, msgpack.Decoder(StoredResponse).decode


def to_insert(one: Invocation) -> tuple[Any, ...]:
    plain = one.id, one.namespace, one.function, one.kind, one.state, one.due, one.started, one.lease, one.source
    return *plain, one.dedup, _encode(one.terms), *_changing(one), one.terms.parent, log_mark(one.terms.request_id)


def to_update(one: Invocation) -> tuple[Any, ...]:
    return one.id, one.state, one.due, one.lease, one.dedup, *_changing(one)


def from_row(row: Row) -> Invocation:
    """Of the columns WHOLE or SUMMARY."""
    return Invocation(
        id=row[0],
        namespace=row[1],
        function=row[2],
        kind=row[3],
        state=row[4],
        due=row[5],
        started=row[6],
        lease=row[7],
        source=row[8],
        dedup=row[9],
        terms=_terms(row[10]),
        progress=_progress(row[11]),
        request=row[12] and _request(row[12]),
        credentials=row[13],
        response=row[14] and _response(row[14]),
        qualifier=row[15],
    )


def _changing(one: Invocation) -> tuple[Any, ...]:
    request, response = one.request and _encode(one.request), one.response and _encode(one.response)
    return _encode(one.progress), request, one.credentials, response, one.qualifier, one.size

"""Async calls, timer runs and failed calls: the list, one in detail, and retrying or cancelling."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from msgspec import Meta, structs

from fissile.client.api import view
from fissile.client.invocations import invocation_path
from fissile.console.connection import Scope
from fissile.console.documents import Body, Document, Mask, Nothing, Reply, body_of, optional, reply_of
from fissile.console.masking import mask_for
from fissile.model.kinds import FUNCTION
from fissile.protocol.invocations import ID_PREFIX, UNFINISHED, Description, Kind, State

PAGE_SIZE = 50

Seconds = Annotated[int, Meta(ge=0, le=10**9)]


class Row(Document):
    id: str
    function: str
    kind: Kind
    trigger: str
    state: State
    request: str
    created: float
    seconds: float | None  # of the last attempt
    attempts: int
    error: str


class Matching(Document):
    function: str = ""
    within: Seconds = 0  # how far back; 0 is all that is kept


class ListQuery(Matching):
    state: State | None = None
    kind: Kind | None = None
    timer: str = ""
    parent: str = ""
    log_id: str = ""
    cursor: str = ""


class Rows(Document):
    rows: list[Row]
    cursor: str  # of the next page


class Identified(Document):
    id: str


class Attempt(Document):
    number: int
    started: float
    seconds: float | None  # None while it runs
    status: int = 0
    revision: str = ""
    worker: str = ""
    error: str = ""
    traceback: str = ""


class Input(Document):
    query: str
    headers: list[tuple[str, str]]
    body: Body


class Detail(Document):
    row: Row
    qualifier: str
    reason: str
    parent: str
    request_id: str
    log_id: str
    finished: float | None
    next_attempt: float | None
    attempts: list[Attempt]
    input: Input | None
    result: Reply | None
    spawned: Rows
    notes: list[str]


class Retried(Document):
    count: int


def read(scope: Scope, query: ListQuery) -> Rows:
    filters = structs.asdict(query)
    page = scope.router.page(PAGE_SIZE, since=_since(filters.pop("within")), **filters)
    return Rows(rows=rows_of(scope, page.invocations), cursor=page.cursor)


def read_one(scope: Scope, query: Identified) -> Detail:
    path = invocation_path(query.id)
    one = scope.router.ask(Description, "GET", path)
    mask, notes = mask_for(scope, scope.api.read(FUNCTION, scope.namespace, one.function)), list[str]()
    given = result = None
    with optional(notes, "Its input and result are not shown."):
        if one.kind == "async" and (kept := scope.router.input(query.id)):
            body = structs.replace(body_of(kept.body, mask, is_cut=len(kept.body) < kept.size), size=kept.size)
            headers = [(name, mask(value)) for name, value in kept.headers.items()]
            given = Input(query=mask(kept.query), headers=headers, body=body)
        if one.kind == "async" and one.state not in UNFINISHED:
            with scope.router.open("GET", f"{path}/result") as response:
                # Otherwise it is the platform's word for a call that got no response, or that has just been retried.
                if not response.getheader("X-Fissile-Error") and response.getheader("X-Fissile-State") == one.state:
                    result = reply_of(response, mask)
    return Detail(
        row=_row(one, mask),
        qualifier=one.qualifier,
        reason=one.reason,
        parent=one.parent.removeprefix(ID_PREFIX),
        request_id=one.request_id,
        log_id=one.log_id,
        finished=one.finished_at,
        next_attempt=one.next_attempt_at,
        attempts=_attempts(one, mask),
        input=given,
        result=result,
        spawned=read(scope, ListQuery(parent=query.id)),
        notes=notes,
    )


def retry(scope: Scope, asked: Identified) -> Nothing:
    scope.router.ask(Description, "POST", f"{invocation_path(asked.id)}/retry")
    return Nothing()


def cancel(scope: Scope, asked: Identified) -> Nothing:
    scope.router.ask(Description, "DELETE", invocation_path(asked.id))
    return Nothing()


def retry_all(scope: Scope, asked: Matching) -> Retried:
    return Retried(count=scope.router.retry_all(function=asked.function, since=_since(asked.within)))


def rows_of(scope: Scope, found: list[Description]) -> list[Row]:
    def mask_of(name: str) -> Mask:
        return mask_for(scope, view(FUNCTION, functions[name]) if name in functions else None)

    functions, names = scope.raw(FUNCTION) if found else {}, list({one.function for one in found})
    with ThreadPoolExecutor(8) as threads:  # each may ask the target for Secrets
        masks = dict(zip(names, threads.map(mask_of, names), strict=True))
    return [_row(one, masks[one.function]) for one in found]


def _since(within: int) -> float:
    return within and time.time() - within


def _row(one: Description, mask: Mask) -> Row:
    return Row(
        id=one.invocation_id.removeprefix(ID_PREFIX),
        function=one.function,
        kind=one.kind,
        trigger=one.trigger,
        state=one.state,
        request=mask(f"{one.method} {one.path}".strip()),
        created=one.created_at,
        seconds=one.history[-1].seconds if one.history else None,
        attempts=one.attempts,
        error=mask(one.error or "") if one.state != "succeeded" else "",
    )


def _attempts(one: Description, mask: Mask) -> list[Attempt]:
    """Only the first and the latest are kept, so the numbers may have a gap."""
    ended = max(one.attempts - (one.state == "running"), len(one.history))
    found = [
        Attempt(
            number=1 if index == 0 else ended - len(one.history) + index + 1,
            started=run.started_at,
            seconds=run.seconds,
            status=run.status,
            revision=run.revision,
            worker=run.worker,
            error=mask(run.error),
            traceback=mask(run.traceback),
        )
        for index, run in enumerate(one.history)
    ]
    return [*found, Attempt(number=ended + 1, started=one.started_at, seconds=None)] if one.started_at else found

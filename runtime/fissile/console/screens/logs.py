"""Logs. The page asks again and again for what is new, so it needs no stream and survives any restart."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Annotated

from msgspec import Meta

from fissile.base.errors import UserError
from fissile.client.api import view
from fissile.client.informer import Cached
from fissile.client.inspect import logs
from fissile.console import activity
from fissile.console.connection import Scope
from fissile.console.documents import Document
from fissile.console.masking import mask_for
from fissile.model.kinds import FUNCTION
from fissile.model.resources.function import Function
from fissile.protocol.log_lines.calls import log_id_in
from fissile.protocol.log_lines.formats import unmarked
from fissile.protocol.logs import MAX_ENTRIES, REQUEST_ID

SHOWN_LINES = 500
MERGED_FUNCTIONS = 10
LATE_SECONDS = 3  # by which one worker's line may arrive after another's
CLOCK_SECONDS = 2  # between a router's clock and a worker's
SKEW_SECONDS = 600  # and this machine's

Time = Annotated[float, Meta(ge=0, le=4e9)]


class Query(Document):
    function: str = ""  # empty for the most active ones together
    search: Annotated[str, Meta(max_length=500)] = ""
    since: Time = 0


class CallQuery(Document):
    function: str
    call: Annotated[str, Meta(pattern=REQUEST_ID)]
    created: Time = 0  # if it is known, no earlier line is read
    started: Time = 0  # its last attempt
    ended: Time = 0  # 0 while it may still print


class Line(Document):
    """Or the lines of one traceback."""

    key: str
    time: float
    function: str
    worker: str
    text: str
    call: str  # its log ID


class Log(Document):
    lines: list[Line]
    notes: list[str]
    is_cut: bool  # there were earlier ones
    next_since: float = 0


def read(scope: Scope, query: Query) -> Log:
    notes: list[str] = []
    functions = [scope.function(query.function)] if query.function else _most_active(scope, notes)
    depth = MAX_ENTRIES if query.search else SHOWN_LINES * 4
    read_one = partial(_lines, scope, notes, depth, since=int(query.since) * 10**9)
    with ThreadPoolExecutor(MERGED_FUNCTIONS) as threads:
        every = sorted((line for lines in threads.map(read_one, functions) for line in lines), key=lambda one: one.time)
    # After the masking, so that a search cannot spell out a Secret.
    wanted = query.search.casefold()
    found = [one for one in every if wanted in one.text.casefold() or query.search == one.call]
    return Log(
        lines=found[-SHOWN_LINES:],
        is_cut=len(found) > SHOWN_LINES,
        next_since=max(int(every[-1].time) - LATE_SECONDS, query.since) if every else query.since,
        notes=list(dict.fromkeys(notes)),
    )


def read_call(scope: Scope, query: CallQuery) -> Log:
    notes: list[str] = []
    function, earliest = scope.function(query.function), int(max(query.created - SKEW_SECONDS, 0)) * 10**9
    found = _lines(scope, notes, MAX_ENTRIES, function, request_id=query.call, since=earliest)
    if not found and query.started:
        since, until = (
            int((at + margin) * 1e9) for at, margin in ((query.started, -0.1), (query.ended, CLOCK_SECONDS))
        )
        around = _lines(scope, notes, MAX_ENTRIES, function, since=since, until=until if query.ended else None)
        if found := [one for one in around if not one.call]:
            notes.append("No line has this call's mark, so these are the unmarked lines of that time.")
    return Log(lines=found[-SHOWN_LINES:], is_cut=len(found) > SHOWN_LINES, notes=list(dict.fromkeys(notes)))


def _lines(scope: Scope, notes: list[str], depth: int, function: Cached[Function], **filters: object) -> list[Line]:
    name, query = function.view.metadata.name, logs.query_for(function.raw, count=depth, **filters)
    entries = logs.history(scope.api, name, query, notes.append, lines=depth)
    mask = mask_for(scope, function.view if entries else None)
    return [
        Line(
            key=f"{name} {one.worker} {one.time}",
            time=one.time / 1e9,
            function=name,
            worker=one.worker,
            text=mask(unmarked(one.text)),
            call=log_id_in(one.text),
        )
        for one in entries
    ]


def _most_active(scope: Scope, notes: list[str]) -> list[Cached[Function]]:
    functions = list(scope.raw(FUNCTION).values())
    if len(functions) > MERGED_FUNCTIONS:
        notes.append(f"These lines are of the {MERGED_FUNCTIONS} most active functions. Choose one to see any other.")
        calls = {}
        with suppress(UserError):
            calls = activity.recent_calls(scope)
        functions.sort(key=lambda raw: (calls.get(raw["metadata"]["name"], 0), raw["metadata"]["creationTimestamp"]))
    return [Cached(raw, view(FUNCTION, raw)) for raw in functions[-MERGED_FUNCTIONS:]]

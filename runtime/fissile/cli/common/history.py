"""Prints invocations and statistics."""

import codecs
import math
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from fissile.base.errors import UserError
from fissile.cli.framework import output
from fissile.cli.framework.command import Invocation
from fissile.client.inspect.metrics import CallCounts
from fissile.model.kinds import FUNCTION
from fissile.protocol.invocations import ID_PREFIX, Description, Input

LOG_LINES = 40
INPUT_BYTES = 4096


def table(calls: Iterable[Description], *, namespaces: bool) -> None:
    headings = (
        "ID",
        "FUNCTION",
        "TRIGGER",
        "STATE",
        "CREATED",
        "TOOK",
        "ATTEMPTS",
        *["NAMESPACE"] * namespaces,
        "ERROR",
    )
    rows = (
        (
            *(one.invocation_id.removeprefix(ID_PREFIX), one.function, one.trigger or one.kind, one.state),
            *(local_time(one.created_at), _duration(one.history[-1].seconds) if one.history else "", one.attempts),
            *[one.namespace] * namespaces,
            textwrap.shorten(one.error or "", 100, placeholder="...") if one.state != "succeeded" else "",
        )
        for one in calls
    )
    output.table(headings, rows)


def describe(call: Invocation, one: Description, sent: Input | None = None) -> None:
    """With the last failure's traceback. Where the server sent none, that is among what the call printed."""
    ended, waits = one.finished_at, one.next_attempt_at
    logs = f"fissile logs {one.function} --namespace {one.namespace} --request-id {one.log_id or one.request_id}"
    facts = {
        "Invocation": one.invocation_id,
        "Function": f"{one.namespace}/{one.function}",
        "Trigger": one.trigger or one.kind,
        "Parent": one.parent,
        "Request": f"{one.method} {one.path}".strip() + (f"?{sent.query}" if sent and sent.query else ""),
        "State": f"{one.state} ({one.reason})" if one.reason else one.state,
        "Created": local_time(one.created_at),
        "Ended": ended and local_time(ended),
        "Starts": waits and local_time(waits),
        "Error": one.error,
        "Log": one.request_id and logs,
    }
    print(output.printable("\n".join(f"{f'{name}:':<12}{value}" for name, value in facts.items() if value)))
    if sent and (sent.headers or sent.size):
        print(output.printable(f"\nInput:\n{textwrap.indent(_input(sent), '  ')}"))
    if not one.history:
        return
    print()
    output.table(
        ("STARTED", "TOOK", "STATUS", "REVISION", "WORKER", "ERROR"),
        (
            (local_time(run.started_at), _duration(run.seconds), run.status or "", run.revision, run.worker, run.error)
            for run in one.history
        ),
    )
    failure = next((run for run in reversed(one.history) if run.error), None)
    if failure and (text := failure.traceback or _printed(call, one, failure.started_at)):
        print(output.printable(f"\n{text.rstrip()}"))


def latency(counts: CallCounts, share: float) -> str:
    seconds = counts.latency(share)
    if seconds is None or math.isinf(seconds):
        return "" if seconds is None else ">60s"
    return f"<{seconds * 1000:g}ms" if seconds < 1 else f"<{seconds:g}s"


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def _input(sent: Input) -> str:
    start = sent.body[:INPUT_BYTES]
    is_whole = len(start) == sent.size
    try:  # the cut may fall within a character
        body = codecs.getincrementaldecoder("utf-8")().decode(start, is_whole)
        body += "" if is_whole else f"\n(the first {len(start)} of {sent.size} bytes)"
    except UnicodeError:
        body = f"({sent.size} bytes that are not text; -o json has them in base64)"
    return ("".join(f"{name}: {value}\n" for name, value in sent.headers.items()) + f"\n{body}").strip()


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s"


def _printed(call: Invocation, one: Description, since: float) -> str:
    from fissile.client.inspect import logs
    from fissile.protocol.log_lines.formats import unmarked

    with suppress(UserError):
        function = call.api.get(FUNCTION, one.namespace, one.function)
        query = logs.query_for(
            function,
            count=LOG_LINES,
            since=int((since - 5) * 1e9),  # clocks differ
            request_id=one.log_id or one.request_id,
        )
        return "\n".join(unmarked(entry.text) for entry in logs.history(call.api, one.function, query, output.warn))
    return ""

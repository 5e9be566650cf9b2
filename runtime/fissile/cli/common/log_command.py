"""The flags and the body of `fissile logs` and `fn log`."""

import re
import sys
import time
from datetime import datetime
from functools import cache, partial

from fissile.base.errors import UserError
from fissile.cli.framework import output, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.model.kinds import FUNCTION
from fissile.protocol.logs import MAX_ENTRIES, REQUEST_ID, LogEntry

LOG_IDS_SHOWN = 5


def _request_id(text: str) -> str:
    if not re.match(REQUEST_ID, text):
        raise ValueError("the value of an X-Fission-Request-Id header")
    return text


def flags(count: int) -> tuple[Flag, ...]:
    lines = values.whole(0, MAX_ENTRIES)
    return (
        Flag("follow/-f", "Go on printing, from every worker, until Ctrl-C", values.switch),
        Flag("recordcount/tail", "How many lines or tracebacks; a filter lifts this", lines, default=str(count)),
        Flag("since", "Only what is newer than this, such as 10m, 14:30 or 2030-01-31T14:30:00Z", values.instant),
        Flag("until", "Only what is older than this", values.instant),
        Flag("request-id", "Only what the call with this X-Fission-Request-Id printed", _request_id),
        Flag("reverse/-r", "The last line first", values.switch),
        Flag("detail/-d", "Start each line with its worker's name", values.switch),
        Flag("pod", "This worker's alone"),
    )


def show(call: Invocation, name: str, *, with_times: bool) -> None:
    from fissile.cli.common import versioning
    from fissile.client.inspect import logs, workers
    from fissile.protocol.log_lines.formats import unmarked

    versions = versioning.chosen_versions(call) if call.get("alias") or call.get("version") else []

    @cache
    def is_chosen(worker: str) -> bool:
        """Only a worker that still runs can be told to be a version's."""
        return not versions or any(
            pod["metadata"]["name"] == worker for pod in workers.of_versions(call.api, call.namespace, name, versions)
        )

    def write(*entries: LogEntry) -> None:
        for entry in entries:
            if call["pod"] in (None, entry.worker) and is_chosen(entry.worker):
                start = f"{_local_time(entry.time)} " * with_times + f"{entry.worker} " * call["detail"]
                for line in unmarked(entry.text).split("\n"):
                    text = output.printable(start + line) if sys.stdout.isatty() else start + line
                    output.line(text, flush=call["follow"])

    since, until = call["since"], call["until"]
    filtered = since is not None or until is not None or call["request-id"]
    if call["follow"] and (call["reverse"] or until is not None):
        raise UserError(f"Give either --follow or --{'reverse' if call['reverse'] else 'until'}.")
    if since is not None and until is not None and since > until:
        raise UserError("--since is later than --until.", "Swap them.")
    count = MAX_ENTRIES if filtered and "recordcount" not in call else call["recordcount"]
    function = call.api.get(FUNCTION, call.namespace, name)
    age = None if since is None else time.time() - since / 1e9
    follow = partial(logs.follow, call.api, call.namespace, name, write, count, age, call["request-id"])
    if call["follow"] and not (count and (filtered or with_times)):
        follow()
    if not count:
        return
    query = logs.query_for(
        function,
        count=MAX_ENTRIES if versions else count,
        since=since or 0,
        until=until,
        worker=call["pod"],
        request_id=call["request-id"],
    )
    found = logs.history(call.api, name, query, output.warn, call.get("dbtype") if "dbtype" in call else None)
    if call["request-id"]:
        _warn_of_reused_id(found)
    found = [entry for entry in found if is_chosen(entry.worker)][-count:] if versions else found
    if call["follow"]:  # which gives the earlier lines of the workers that still run
        running = {pod["metadata"]["name"] for pod in workers.of_function(call.api, call.namespace, name)}
        write(*(entry for entry in found if entry.worker not in running))
        follow()
    if not found and call["pod"] and not filtered:
        raise UserError(f"There is no log of a worker {call['pod']!r}.", f"See `fissile fn pods --name {name}`.")
    if not found:
        output.say(f"No worker of Function {name!r} has printed anything{' that matches' if filtered else ''}")
    if len(found) == MAX_ENTRIES:
        output.warn(f"Only the last {MAX_ENTRIES} lines are shown.")
    write(*(found[::-1] if call["reverse"] else found))


def _warn_of_reused_id(entries: list[LogEntry]) -> None:
    from fissile.protocol.log_lines.calls import log_id_in

    log_ids = list(dict.fromkeys(filter(None, (log_id_in(entry.text) for entry in entries))))
    if len(log_ids) > 1:
        shown = ", ".join(log_ids[-LOG_IDS_SHOWN:])
        output.warn(f"{len(log_ids)} calls had this request ID. For one alone, give its log ID. The latest: {shown}")


def _local_time(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds / 1e9).astimezone().isoformat(timespec="milliseconds")

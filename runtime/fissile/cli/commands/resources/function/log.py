"""`fn log`."""

import re
import sys
import time
from functools import partial

from fissile.base.errors import UserError
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.model import names
from fissile.model.kinds import FUNCTION
from fissile.protocol.logs import MAX_ENTRIES, REQUEST_ID, LogEntry, LogQuery

commands = Commands(flags.FUNCTION_NAMESPACE)


def _request_id(text: str) -> str:
    if not re.match(REQUEST_ID, text):
        raise ValueError("the value of an X-Fission-Request-Id header")
    return text


@commands.add(
    "log/logs",
    "Print what a Function's workers have printed, in time order.",
    flags.NAME,
    Flag("follow/-f", "Go on printing, from every worker, until Ctrl-C", values.switch),
    Flag(
        "recordcount", "How many lines or tracebacks; a filter lifts this", values.whole(0, MAX_ENTRIES), default="20"
    ),
    Flag("since", "Only what is newer than this, such as 10m", values.duration),
    Flag("request-id", "Only what the call with this X-Fission-Request-Id printed", _request_id),
    Flag("reverse/-r", "The last line first", values.switch),
    Flag("detail/-d", "Start each line with its worker's name", values.switch),
    Flag("pod", "This worker's alone"),
    Flag("all-pods", "", values.switch),  # they always are
    Flag("dbtype", "", values.choice("kubernetes", "influxdb"), default="kubernetes"),  # binding only if given
    Flag("pod-namespace", ""),  # workers are always in their function's
    example="fissile fn log --name hi -f",
)
def log(call: Invocation) -> None:
    from fissile.cli.common import logs, pods
    from fissile.services.logs.formats import nanoseconds

    def write(worker: str, line: str) -> None:
        if call["pod"] in (None, worker):
            text = f"{worker} {line}" if call["detail"] else line
            output.line(output.printable(text) if sys.stdout.isatty() else text, flush=call["follow"])

    def show(entries: list[LogEntry]) -> None:
        for entry in entries:
            for line in entry.text.split("\n"):
                write(entry.worker, line)

    filtered = call["since"] is not None or call["request-id"]
    if call["follow"] and call["reverse"]:
        raise UserError("Give either --follow or --reverse.")
    count = MAX_ENTRIES if filtered and "recordcount" not in call else call["recordcount"]
    function = call.api.get(FUNCTION, call.namespace, call["name"])
    follow = partial(logs.follow, call, call["name"], write, count, call["since"], call["request-id"])
    if call["follow"] and not (filtered and count):
        follow()
    if not count:
        return
    environment = function["spec"].get("environment", {}).get("name")
    query = LogQuery(
        namespace=call.namespace,
        function_uid=function["metadata"]["uid"],
        shared_uid=names.shared_log_uid(environment) if environment else None,
        shared_since=nanoseconds(function["metadata"]["creationTimestamp"]),
        count=count,
        since=0 if call["since"] is None else time.time_ns() - int(call["since"] * 1e9),
        worker=call["pod"],
        request_id=call["request-id"],
    )
    dbtype = call["dbtype"] if "dbtype" in call else None  # noqa: SIM401 (`get` would give the default)
    found = logs.history(call, call["name"], query, dbtype)
    if call["follow"]:  # which gives the earlier lines of the workers that still run
        running = {pod["metadata"]["name"] for pod in pods.of_function(call, call["name"])}
        show([entry for entry in found if entry.worker not in running])
        follow()
    if not found and call["pod"] and not filtered:
        raise UserError(
            f"There is no log of a worker {call['pod']!r}.", f"See `fissile fn pods --name {call['name']}`."
        )
    if not found:
        output.say(f"No worker of Function {call['name']!r} has printed anything{' that matches' if filtered else ''}")
    if len(found) == MAX_ENTRIES:
        output.warn(f"Only the last {MAX_ENTRIES} lines are shown.")
    show(found[::-1] if call["reverse"] else found)

"""`fn log`."""

import sys

from fissile.cli import flags, output, values
from fissile.cli.grammar import Commands, Flag
from fissile.cli.invocation import Invocation
from fissile.model.errors import UserError
from fissile.model.kinds import FUNCTION

commands = Commands()


@commands.add(
    "log/logs",
    "Print what a Function's newest worker has printed.",
    flags.NAME,
    Flag("follow/-f", "Go on printing, from every worker, until Ctrl-C", values.switch),
    Flag("recordcount", "How many lines, for each worker", values.whole(0), default="20"),
    Flag("reverse/-r", "The last line first", values.switch),
    Flag("detail/-d", "Start each line with its worker's name", values.switch),
    Flag("pod", "This worker's alone"),
    Flag("all-pods", "Every worker's", values.switch),
    Flag("dbtype", "", values.choice("kubernetes"), default="kubernetes"),
    Flag("pod-namespace", ""),  # workers are always in their function's
    flags.FUNCTION_NAMESPACE,
    example="fissile fn log --name hi -f",
)
def log(call: Invocation) -> None:
    from fissile.cli import logs

    def write(worker: str, line: str) -> None:
        if call["pod"] in (None, worker):
            text = f"{worker} {line}" if call["detail"] else line
            print(output.printable(text) if sys.stdout.isatty() else text, flush=call["follow"])

    if call["follow"] and call["reverse"]:
        raise UserError("Give either --follow or --reverse.")
    call.api.get(FUNCTION, call.namespace, call["name"])
    if call["follow"]:
        logs.follow(call, call["name"], write, call["recordcount"])
    found = logs.recent(call, call["name"], call["recordcount"])
    if call["pod"] and call["pod"] not in found:
        raise UserError(f"There is no log of a worker {call['pod']!r}. See `fissile fn pods --name {call['name']}`.")
    if not found:
        output.say(f"No worker of Function {call['name']!r} has printed anything")
    workers = list(found) if call["all-pods"] or call["pod"] else list(found)[-1:]
    lines = [(worker, line) for worker in workers for line in found[worker].splitlines()]
    for worker, line in reversed(lines) if call["reverse"] else lines:
        write(worker, line)

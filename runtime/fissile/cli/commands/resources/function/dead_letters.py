"""`fn dlq`: Fission's commands for the async calls that were given up."""

import sys
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

from fissile.base.errors import UserError
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.model.schema.fields import Json

if TYPE_CHECKING:
    from fissile.client.invocations import RouterApi

commands = Commands(Flag("queue", ""))

_PATH = "/v1/async/dlq/"
_FUNCTION = Flag("function", "Only this function's", values.label)
_PAGE = 200


@commands.add(
    "dlq list",
    "List the async calls that were given up, the latest first.",
    _FUNCTION,
    Flag("limit", "How many", values.whole(1, 100_000), default="100"),
    flags.ALL_NAMESPACES,
    flags.OUTPUT,
)
def list_(call: Invocation) -> None:
    found = list(islice(_messages(call, _router(call)), call["limit"]))
    if call["output"] in ("json", "yaml"):
        output.document(found, call["output"])
    else:
        keys = "id", "function", "reason", "attempts", "diedAt", "namespace"
        output.table(
            ("ID", "FUNCTION", "REASON", "ATTEMPTS", "DIED", "NAMESPACE"), ([*map(one.get, keys)] for one in found)
        )


@commands.add("dlq show", "Show one, with its request but no credentials.", Flag("id", "Its id", required=True))
def show(call: Invocation) -> None:
    output.document(_router(call).ask(Json, "GET", f"{_PATH}show", id=call["id"], queue=call["queue"]), "json")


@commands.add(
    "dlq redrive",
    "Queue them again, with their attempts and their age as new.",
    Flag("id", "One to queue", repeat=True),
    Flag("all", "All of the namespace", values.switch),
    _FUNCTION,
)
def redrive(call: Invocation) -> None:
    if bool(call["id"]) == call["all"]:
        raise UserError("Give either --id or --all.")
    router = _router(call)
    ids = call["id"] or [one["id"] for one in _messages(call, router)][::-1]
    count = sum(
        router.ask(Json, "POST", f"{_PATH}redrive", {"ids": ids[start : start + _PAGE]}, queue=call["queue"])["count"]
        for start in range(0, len(ids), _PAGE)
    )
    if call["id"] and count < len(ids):
        raise UserError(f"Only {count} of the {len(ids)} are dead letters of {call.namespace!r}.", "See `fn dlq list`.")
    output.say(f"Queued {count} again")


@commands.add(
    "dlq purge",
    "Delete the namespace's dead letters for good.",
    _FUNCTION,
    Flag("yes/-y", "Do not ask first", values.switch),
)
def purge(call: Invocation) -> None:
    router = _router(call)
    whose = f"Function {call['function']!r}" if call["function"] else f"namespace {call.namespace!r}"
    if not call["yes"]:
        if not sys.stdin.isatty():
            raise UserError(f"This would delete every dead letter of {whose}.", "Add --yes.")
        print(f"Delete every dead letter of {whose}? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise UserError("Nothing was deleted.")
    purged = router.ask(Json, "POST", f"{_PATH}purge", function=call["function"], queue=call["queue"])
    output.say(f"Deleted {purged['count']}")


def _router(call: Invocation) -> "RouterApi":
    from fissile.client.invocations import RouterApi

    return RouterApi(call.api, call.listed_namespace)


def _messages(call: Invocation, router: "RouterApi") -> Iterator[Json]:
    token = ""
    while True:
        query = {"function": call["function"], "queue": call["queue"], "limit": _PAGE, "token": token}
        page = router.ask(Json, "GET", f"{_PATH}list", **query)
        yield from page["messages"]
        if not (token := page["nextToken"]):
            return

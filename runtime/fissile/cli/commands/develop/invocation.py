"""`fissile invocation`."""

import sys
import time
from typing import get_args

import msgspec

from fissile.base.errors import UserError
from fissile.cli.common import history
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Argument, Commands, Flag, Invocation
from fissile.client.invocations import Refused, RouterApi, invocation_path
from fissile.protocol.invocations import MAX_WAIT_SECONDS, UNFINISHED, Description, Kind, State

commands = Commands()

_ID = Argument("id", "The invocation's id")


@commands.add(
    "list",
    "List async calls, timer runs and failed synchronous calls, the latest first.",
    Flag("function", "Only this function's", values.label),
    Flag("timer", "Only this timer's runs"),
    Flag("parent", "Only the calls that this invocation made"),
    Flag("state", "Only those in this state", values.choice(*get_args(State))),
    Flag("kind", "Only those of this kind", values.choice(*get_args(Kind))),
    Flag("since", "Only what had not ended by then, such as 10m, 14:30 or 2030-01-31T14:30:00Z", values.instant),
    Flag("limit", "How many", values.whole(1, 100_000), default="50"),
    flags.ALL_NAMESPACES,
    flags.OUTPUT,
    example="fissile invocation list --state failed --since 12h\nfissile invocation list --function resize -o json",
)
def list_(call: Invocation) -> None:
    filters = {name: call[name] for name in ("function", "timer", "parent", "state", "kind")}
    router = RouterApi(call.api, call.listed_namespace)
    found = list(router.invocations(call["limit"], since=(call["since"] or 0) / 1e9, **filters))
    if call["output"] in ("json", "yaml"):
        output.document(msgspec.to_builtins(found), call["output"])
    else:
        history.table(found, namespaces=call["all-namespaces"])
    if len(found) == call["limit"] and "limit" not in call:
        output.say(f"These are the latest {len(found)}. --limit shows more.")


@commands.add("get", "Show one, with its input, each attempt and the traceback of its last failure.", _ID, flags.OUTPUT)
def get(call: Invocation) -> None:
    router = RouterApi(call.api, call.namespace)
    found = router.ask(Description, "GET", invocation_path(call["id"]))
    try:
        sent = router.input(found.invocation_id) if found.kind == "async" else None
    except Refused as refusal:
        sent = None
        if refusal.status != 403:  # a viewer sees no input
            output.warn(f"Its input cannot be read. {refusal}")
    if call["output"] in ("json", "yaml"):
        shown = msgspec.to_builtins(found) | ({"input": msgspec.to_builtins(sent)} if sent else {})
        output.document(shown, call["output"])
    else:
        history.describe(call, found, sent)


@commands.add(
    "result",
    "Wait for an async call to end, and print its response. One that did not succeed exits 1.",
    _ID,
    Flag("timeout/-t", "How long to wait. Otherwise until it ends", values.duration),
)
def result(call: Invocation) -> None:
    router, path = RouterApi(call.api, call.namespace), invocation_path(call["id"])
    deadline = time.monotonic() + (call["timeout"] if "timeout" in call else float("inf"))
    while True:
        wait = min(max(deadline - time.monotonic(), 0), MAX_WAIT_SECONDS / 2)
        with router.open("GET", f"{path}/result", wait=wait) as reply:
            if (state := reply.getheader("X-Fissile-State")) not in UNFINISHED:
                if not reply.getheader("X-Fissile-Error"):
                    output.write_bytes(iter(lambda: reply.read1(64 * 1024), b""), None)
                break
        if time.monotonic() >= deadline:
            raise UserError(f"It is still {state}.", "Ask again later.")
        time.sleep(0.1)
    if sys.stdout.isatty():  # or the prompt would follow the body on its line
        print(flush=True)
    if state == "cancelled":
        raise UserError("It was cancelled.")
    if state != "succeeded":
        error = router.ask(Description, "GET", path).error
        raise UserError(f"It failed: {error}", f"See `fissile invocation get {call['id']}`.")


@commands.add("cancel", "Cancel an async call, and stop its code if that is running.", _ID)
def cancel(call: Invocation) -> None:
    found = RouterApi(call.api, call.namespace).ask(Description, "DELETE", invocation_path(call["id"]))
    output.say(f"{found.invocation_id} cancelled")


@commands.add(
    "retry",
    "Queue a failed async call again, with its attempts and its age as new.",
    Argument("id", "The invocation's id", default=""),
    Flag("all", "Every failed async call of the namespace", values.switch),
    Flag("function", "With --all, only this function's", values.label),
    Flag("since", "With --all, only what has failed since then, such as 10m or 14:30", values.instant),
    example="fissile invocation retry ID\nfissile invocation retry --all --function resize --since 2h",
)
def retry(call: Invocation) -> None:
    if bool(call["id"]) == call["all"]:
        raise UserError("Give either an invocation's id or --all.")
    if call["id"] and ("function" in call or "since" in call):
        raise UserError("--function and --since are for --all.")
    router = RouterApi(call.api, call.namespace)
    if call["all"]:
        output.say(f"Queued {router.retry_all(function=call['function'], since=(call['since'] or 0) / 1e9)} again")
        return
    found = router.ask(Description, "POST", f"{invocation_path(call['id'])}/retry")
    output.say(f"{found.invocation_id} queued")

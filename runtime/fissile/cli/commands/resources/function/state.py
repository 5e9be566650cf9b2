"""`fn state`."""

import os
import sys
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING
from urllib.parse import quote

from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.http.blocking import Response
from fissile.model.kinds import FUNCTION
from fissile.model.schema.fields import Json
from fissile.protocol.state import PATH, TTL_HEADER, VERSION_HEADER

if TYPE_CHECKING:
    from fissile.client.invocations import RouterApi

commands = Commands(flags.FUNCTION_NAMESPACE)

_NAME = Flag("name", "The Function", required=True)
_KEY = Flag("key", "The key", required=True)
_IF_VERSION = Flag("if-version", "Only if the key has this version. 0 is none", values.whole(0, 10**18 - 1))


@commands.add("state get", "Print a key's value, and its version on stderr.", _NAME, _KEY)
def get(call: Invocation) -> None:
    with _open(call, "GET") as reply:
        output.write_bytes([reply.read(), b"\n" * sys.stdout.isatty()], None)
        output.say(f"version: {reply.getheader(VERSION_HEADER)}")


@commands.add(
    "state set",
    "Set a key. The SDK reads a value as JSON, or else as text.",
    _NAME,
    _KEY,
    Flag("value", "The value", required=True),
    Flag("ttl", "How long it lasts. 0 is for ever", values.duration),
    _IF_VERSION,
    example="fissile fn state set --name counter --key visits --value 0",
)
def set_(call: Invocation) -> None:
    with _open(call, "PUT", os.fsencode(call["value"])) as reply:
        output.say(f"version: {reply.getheader(VERSION_HEADER)}")


@commands.add("state delete", "Delete a key.", _NAME, _KEY, _IF_VERSION)
def delete(call: Invocation) -> None:
    with _open(call, "DELETE"):
        output.say(f"Key {call['key']!r} deleted")


@commands.add("state list", "List a Function's keys.", _NAME, Flag("prefix", "Only those that start with this"))
def list_(call: Invocation) -> None:
    router, cursor = _router(call), ""
    while True:
        page = router.ask(Json, "GET", PATH, function=call["name"], prefix=call["prefix"], limit=1000, cursor=cursor)
        print("".join(f"{output.printable(key)}\n" for key in page["keys"]), end="")
        if not (cursor := page["cursor"]):
            return


def _router(call: Invocation) -> "RouterApi":
    from fissile.client.invocations import RouterApi

    call.api.get(FUNCTION, call.namespace, call["name"])
    return RouterApi(call.api, call.namespace)


def _open(call: Invocation, method: str, body: bytes = b"") -> AbstractContextManager[Response]:
    headers = {TTL_HEADER: f"{call['ttl']:f}"} if "ttl" in call else {}
    headers |= {"If-Match": str(call["if-version"])} if "if-version" in call else {}
    path = f"{PATH}/{quote(os.fsencode(call['key']), safe='').replace('.', '%2E')}"
    return _router(call).open(method, path, body, headers, function=call["name"])

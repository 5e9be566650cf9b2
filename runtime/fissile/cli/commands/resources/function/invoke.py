"""`fn test`."""

import os
import sys
from pathlib import Path

from fissile.base.errors import UserError
from fissile.cli.common import versioning
from fissile.cli.common.calling import Request, send, suffix_of
from fissile.cli.framework import flags, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.model.resources.httptrigger import METHODS

commands = Commands(flags.FUNCTION_NAMESPACE)


@commands.add(
    "test",
    "Call a Function by name, with no route. The reply's body goes to stdout, and a status from 400 up exits 1.",
    flags.NAME,
    versioning.ALIAS,
    versioning.VERSION,
    Flag("method", "The method", values.choice(*METHODS), default="GET"),
    Flag("header/-H", "NAME:VALUE", values.header, repeat=True),
    Flag("body/-b", "The body"),
    Flag("body-file", "A file to send as the body. `-` is stdin"),
    Flag("query/-q", "KEY=VALUE", repeat=True),
    Flag("subpath", "The path that the function sees"),
    Flag("timeout/-t", "How long to wait. Otherwise a cold start and the function's own timeout", values.duration),
    Flag("async", "Store the call, and print its id for `fissile invocation result`", values.switch),
    Flag("dbtype", ""),
    example="fissile fn test --name hi -q name=Ada\n"
    "fissile fn test --name items --method POST -H Content-Type:application/json -b '{\"id\": 7}'",
)
def test(call: Invocation) -> int:
    request = Request(call["method"], suffix_of(call["subpath"] or "", call["query"]), _headers(call), _body(call))
    return send(call, versioning.chosen(call), request, is_async=call["async"])


def _headers(call: Invocation) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, text in call["header"]:
        value = os.fsencode(text).decode("latin-1")  # the bytes as typed
        headers[name.title()] = f"{headers[name.title()]}, {value}" if name.title() in headers else value
    for framing in ("Content-Length", "Transfer-Encoding"):  # the body decides these
        headers.pop(framing, None)
    return headers


def _body(call: Invocation) -> bytes:
    if call["body-file"] and "body" in call:
        raise UserError("Give either --body or --body-file.")
    if call["body-file"]:
        return sys.stdin.buffer.read() if call["body-file"] == "-" else Path(call["body-file"]).read_bytes()
    return os.fsencode(call["body"] or "")

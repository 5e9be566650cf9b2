"""`fn test`."""

import os
import sys
from pathlib import Path

from fissile.base.errors import UserError
from fissile.cli.common import versioning
from fissile.cli.common.calling import send
from fissile.cli.framework import flags, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.client.calls import Request, headers_of, parse_header, suffix_of
from fissile.model.resources.httptrigger import METHODS

commands = Commands(flags.FUNCTION_NAMESPACE)


@commands.add(
    "test",
    "Call a Function by name, with no route. The reply's body goes to stdout, and a status from 400 up exits 1.",
    flags.NAME,
    versioning.ALIAS,
    versioning.VERSION,
    Flag("method", "The method", values.choice(*METHODS), default="GET"),
    Flag("header/-H", "NAME:VALUE", parse_header, repeat=True),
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
    suffix, headers = suffix_of(call["subpath"] or "", call["query"]), headers_of(call["header"])
    return send(call, Request(versioning.chosen(call), call["method"], suffix, headers, _body(call), call["async"]))


def _body(call: Invocation) -> bytes:
    if call["body-file"] and "body" in call:
        raise UserError("Give either --body or --body-file.")
    if call["body-file"]:
        return sys.stdin.buffer.read() if call["body-file"] == "-" else Path(call["body-file"]).read_bytes()
    return os.fsencode(call["body"] or "")

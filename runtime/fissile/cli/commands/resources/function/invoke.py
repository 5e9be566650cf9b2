"""`fn test`."""

import os
import sys
from pathlib import Path
from urllib.parse import quote, urlencode

from fissile.base.errors import UserError
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.client.api import view
from fissile.http.blocking import Truncated
from fissile.model.kinds import FUNCTION
from fissile.model.resources.httptrigger import METHODS

commands = Commands(flags.FUNCTION_NAMESPACE)


@commands.add(
    "test",
    "Call a Function by name, with no route. The reply's body goes to stdout, and a status from 400 up exits 1.",
    flags.NAME,
    Flag("method", "The method", values.choice(*METHODS), default="GET"),
    Flag("header/-H", "NAME:VALUE", values.header, repeat=True),
    Flag("body/-b", "The body"),
    Flag("body-file", "A file to send as the body. `-` is stdin"),
    Flag("query/-q", "KEY=VALUE", repeat=True),
    Flag("subpath", "The path that the function sees"),
    Flag("timeout/-t", "How long to wait. Otherwise a cold start and the function's own timeout", values.duration),
    Flag("dbtype", ""),
    example="fissile fn test --name hi -q name=Ada\n"
    "fissile fn test --name items --method POST -H Content-Type:application/json -b '{\"id\": 7}'",
)
def test(call: Invocation) -> int:
    from fissile.client.router import call_function

    spec = view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"])).spec
    with call_function(
        call.api,
        call.namespace,
        call["name"],
        method=call["method"],
        suffix=_suffix(call["subpath"] or "", call["query"]),
        headers=_headers(call),
        body=_body(call),
        timeout=call["timeout"] or spec.load_seconds + spec.call_seconds,
    ) as reply:
        output.trace("\n".join(f"{name}: {value}" for name, value in reply.headers.items()))
        try:
            output.write_bytes(iter(lambda: reply.read1(64 * 1024), b""), None)
        except Truncated:
            raise UserError("The reply broke off.", f"See `fissile fn describe --name {call['name']}`.") from None
    if sys.stdout.isatty():  # or the prompt would follow the body on its line
        print(flush=True)
    if reply.status < 400:
        return 0
    from fissile.cli.common import logs

    log = logs.excerpt(call, call["name"], 20) if reply.status >= 500 else ""
    message = f"Function {call['name']!r} responded {reply.status} {reply.reason}."
    output.error(f"{message} Its workers' last output:\n{log}" if log else message)
    return 1


def _suffix(subpath: str, query: list[str]) -> str:
    path, _, own_query = subpath.partition("?")
    if {".", ".."} & set(path.split("/")):
        raise UserError(f"--subpath {subpath!r} has a `.` or `..` in it.", "Give the path in full.")
    pairs = urlencode([os.fsencode(text).partition(b"=")[::2] for text in query])
    joined = "&".join(filter(None, (quote(os.fsencode(own_query), safe="=&%+"), pairs)))
    return (f"/{quote(os.fsencode(path.lstrip('/')), safe='/%')}" if path else "") + (f"?{joined}" if joined else "")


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

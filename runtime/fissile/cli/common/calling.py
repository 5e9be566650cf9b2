"""Calls a function by name and prints its response, for `fn test` and `tt run`."""

import os
import sys
from typing import NamedTuple
from urllib.parse import quote, urlencode

from fissile.base.errors import UserError
from fissile.cli.framework import output
from fissile.cli.framework.command import Invocation
from fissile.client.api import view
from fissile.http.blocking import Truncated
from fissile.model.invoking import ID_HEADER, MODE_HEADER
from fissile.model.kinds import FUNCTION


class Request(NamedTuple):
    method: str
    suffix: str  # the escaped subpath and query
    headers: dict[str, str]
    body: bytes


def send(call: Invocation, target: str, request: Request, *, is_async: bool) -> int:
    """`target` is a function's name, with any `:ALIAS` or `:VERSION`."""
    from fissile.client import releases
    from fissile.client.router import call_function

    name, _, qualifier = target.partition(":")
    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, name))
    spec = releases.resolve(call.api, function, qualifier)[0].spec.snapshot if qualifier else function.spec
    with call_function(
        call.api,
        call.namespace,
        target,
        method=request.method,
        suffix=request.suffix,
        headers=request.headers | ({MODE_HEADER: "async"} if is_async else {}),
        body=request.body,
        timeout=call.get("timeout") or spec.load_seconds + spec.call_seconds,
    ) as reply:
        if is_async and reply.status == 202:
            print(f"Accepted (202)\ninvocationId: {reply.getheader(ID_HEADER)}")
            return 0
        output.trace("\n".join(f"{name}: {value}" for name, value in reply.headers.items()))
        try:
            output.write_bytes(iter(lambda: reply.read1(64 * 1024), b""), None)
        except Truncated:
            raise UserError("The reply broke off.", f"See `fissile fn describe --name {name}`.") from None
    if sys.stdout.isatty():  # or the prompt would follow the body on its line
        print(flush=True)
    if reply.status < 400:
        return 0
    from fissile.cli.common import logs

    log = logs.excerpt(call, name, 20) if reply.status >= 500 else ""
    message = f"Function {name!r} responded {reply.status} {reply.reason}."
    output.error(f"{message} Its workers' last output:\n{log}" if log else message)
    return 1


def suffix_of(subpath: str, query: list[str]) -> str:
    path, _, own_query = subpath.partition("?")
    if {".", ".."} & set(path.split("/")):
        raise UserError(f"--subpath {subpath!r} has a `.` or `..` in it.", "Give the path in full.")
    pairs = urlencode([os.fsencode(text).partition(b"=")[::2] for text in query])
    joined = "&".join(filter(None, (quote(os.fsencode(own_query), safe="=&%+"), pairs)))
    return (f"/{quote(os.fsencode(path.lstrip('/')), safe='/%')}" if path else "") + (f"?{joined}" if joined else "")

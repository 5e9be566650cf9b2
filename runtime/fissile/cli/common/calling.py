"""Calls a function by name and prints its response, for `fn test` and `tt run`."""

import sys

from fissile.base.errors import UserError
from fissile.cli.framework import output
from fissile.cli.framework.command import Invocation
from fissile.client import calls
from fissile.http.blocking import Truncated
from fissile.model.invoking import ID_HEADER
from fissile.model.names import function_of


def send(call: Invocation, request: calls.Request) -> int:
    name = function_of(request.target)
    with calls.send(call.api, call.namespace, request, call.get("timeout")) as reply:
        if request.is_async and reply.status == 202:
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
    from fissile.client.inspect import logs

    log = logs.excerpt(call.api, call.namespace, name, 20) if reply.status >= 500 else ""
    message = f"Function {name!r} responded {reply.status} {reply.reason}."
    output.error(f"{message} Its workers' last output:\n{log}" if log else message)
    return 1

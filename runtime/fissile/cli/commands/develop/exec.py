"""`fissile exec`."""

import os
import signal
import subprocess

from fissile.cli.framework.command import Argument, Commands, Invocation
from fissile.client import sdk_socket

commands = Commands()


@commands.add(
    "",
    "Run a program on this machine, with the API of the target's namespace at $FISSILE_API_SOCKET.\n"
    "Node finds `fissile-sdk` then. Python's `fissile_sdk` runs this by itself.",
    Argument("command", "The program and its arguments, after `--`", repeat=True),
    example="fissile exec -- node backfill.js",
)
def exec_(call: Invocation) -> int:
    modules = os.pathsep.join(filter(None, (os.environ.get("NODE_PATH"), str(sdk_socket.NODE_MODULES))))
    with sdk_socket.serving(call.api, call.namespace) as variables:
        program = subprocess.Popen(call["command"], env=os.environ | variables | {"NODE_PATH": modules})
        # A terminal sends the program its Ctrl-C too.
        before = (
            signal.signal(signal.SIGINT, signal.SIG_IGN),
            signal.signal(signal.SIGTERM, lambda *_: program.terminate()),
        )
        try:
            status = program.wait()
        finally:
            signal.signal(signal.SIGINT, before[0])
            signal.signal(signal.SIGTERM, before[1])
    return status if status >= 0 else 128 - status

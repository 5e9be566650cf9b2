"""`fissile logs`."""

from fissile.cli.common import log_command
from fissile.cli.framework.command import Argument, Commands, Invocation

commands = Commands()


@commands.add(
    "",
    "Print a function's log, with the time of each line.",
    Argument("name", "The Function"),
    *log_command.flags(100),
    example="fissile logs shop --follow\nfissile logs shop --since 2h --until 90m",
)
def logs(call: Invocation) -> None:
    log_command.show(call, call["name"], with_times=True)

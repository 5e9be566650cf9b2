"""`fn log`."""

from fissile.cli.common import log_command, versioning
from fissile.cli.framework import flags, later, values
from fissile.cli.framework.command import Commands, Flag, Invocation

commands = Commands(flags.FUNCTION_NAMESPACE)


@commands.add(
    "log/logs",
    "Print what a Function's workers have printed, in time order.",
    flags.NAME,
    versioning.ALIAS,
    versioning.VERSION,
    *log_command.flags(20),
    Flag("all-pods", "", values.switch),  # they always are
    Flag("dbtype", "", later.choice("kubernetes", "influxdb"), default="kubernetes"),  # binding only if given
    Flag("pod-namespace", ""),  # workers are always in their function's
    example="fissile fn log --name hi -f",
)
def log(call: Invocation) -> None:
    log_command.show(call, call["name"], with_times=False)

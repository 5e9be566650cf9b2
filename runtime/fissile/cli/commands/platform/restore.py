"""`fissile restore`."""

from pathlib import Path

from fissile.cli.framework import output, values
from fissile.cli.framework.command import Argument, Commands, Flag, Invocation
from fissile.settings.home import Home

commands = Commands()


@commands.add(
    "",
    "Fill $FISSILE_HOME from a backup. Its node must be stopped; load balancers and runners may go on.",
    Argument("file", "A file from `fissile backup`"),
    Flag("force/-f", "Move aside the state that is there", values.switch),
    example="fissile restore /backups/fissile.tar",
)
def restore(call: Invocation) -> None:
    from fissile.node.backup import restore as read

    home = Home.default()
    found, aside = read(home, Path(call["file"]), replace=call["force"])
    output.say(f"Restored {found.objects} objects and {found.archives} archives into {home.root}")
    if aside:
        output.say(f"What was there is in {aside}")

"""`fissile backup`."""

from pathlib import Path

from fissile.cli.framework import output
from fissile.cli.framework.command import Argument, Commands, Invocation
from fissile.settings.home import Home

commands = Commands()


@commands.add(
    "",
    "Save the databases, archives and keys of the node in $FISSILE_HOME to one file, while it runs or not.\n"
    "The file holds every Secret.",
    Argument("file", "The tar file to write"),
    example="fissile backup /backups/fissile.tar",
)
def backup(call: Invocation) -> None:
    from fissile.node.backup import backup as write

    home = Home.default()
    saved = write(home, Path(call["file"]))
    output.say(f"Saved {saved.objects} objects and {saved.archives} archives from {home.root} to {call['file']}")

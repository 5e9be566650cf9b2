"""`fissile fn`."""

from fissile.cli.commands.resources.function import create, invoke, log, revisions, show
from fissile.cli.framework.command import Commands

commands = Commands()
for part in (create, invoke, show, log, revisions):
    commands.by_name |= part.commands.by_name

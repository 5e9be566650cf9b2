"""`fissile fn`."""

from fissile.cli.commands.resources.function import containers, create, describe, invoke, log, revisions, show
from fissile.cli.framework.grammar import Commands

commands = Commands()
for part in (create, containers, invoke, describe, show, log, revisions):
    commands.by_name |= part.commands.by_name

"""`fissile fn`."""

from fissile.cli.commands.resources.function import (
    create,
    dead_letters,
    invoke,
    log,
    revisions,
    show,
    state,
    tools,
    versions,
)
from fissile.cli.framework.command import Commands

commands = Commands()
for part in (create, invoke, show, log, revisions, versions, dead_letters, state, tools):
    commands.by_name |= part.commands.by_name

"""`fissile fn`."""

from fissile.cli.commands.function import calling, containers, defining, listing, revisions
from fissile.cli.grammar import Commands

commands = Commands(defining.commands, containers.commands, calling.commands, listing.commands, revisions.commands)

"""`fissile fn`."""

from fissile.cli.commands.function import calling, containers, defining, describing, listing, log, revisions
from fissile.cli.framework.grammar import Commands

commands = Commands(*(part.commands for part in (defining, containers, calling, describing, listing, log, revisions)))

"""`fissile secret`."""

from fissile.cli.datamaps import commands_for
from fissile.model.kinds import SECRET

commands = commands_for(SECRET)

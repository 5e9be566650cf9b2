"""`fissile secret`."""

from fissile.cli.common.datamaps import commands_for
from fissile.model.kinds import SECRET

commands = commands_for(SECRET)

"""`fissile configmap`."""

from fissile.cli.datamaps import commands_for
from fissile.model.kinds import CONFIG_MAP

commands = commands_for(CONFIG_MAP)

"""`fissile configmap`."""

from fissile.cli.common.datamaps import commands_for
from fissile.model.kinds import CONFIG_MAP

commands = commands_for(CONFIG_MAP)

"""One module per command group. Each has `commands = Commands()` and a line in `fissile.cli.groups`."""

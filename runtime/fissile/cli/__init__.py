"""The `fissile` program."""

"""Settings as a process is given them."""

import msgspec


def as_variable(settings):
    return settings.variable, msgspec.json.encode(settings).decode()

"""A function's variables. A value that comes from another resource may be secret, so it travels in a Secret."""

import base64
from collections.abc import Mapping

from pulumi import Input, Output

from fissile.model.kinds import SECRET
from fissile.model.schema.fields import Json
from fissile_pulumi.apps.base import AppComponent
from fissile_pulumi.settings.parse import SettingsError

Variables = Mapping[str, Input[str | int | float | bool]]


def placeholders(variables: Variables) -> list[Json]:
    """Enough for the model to check their names."""
    return [{"name": name, "value": ""} for name in variables]


def declare(owner: AppComponent, variables: Variables) -> list[Json]:
    """The Function's `env`. New values make a new Secret, and so a new Revision, which `up` then waits for."""

    def text(name: str, value: object) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, float) and value.is_integer():
            return str(int(value))  # every number comes from Pulumi as a float
        if not isinstance(value, str | int | float):
            raise SettingsError(f"{owner.title}: the variable {name} is {type(value).__name__}.", "Make it a string.")
        return str(value)

    def encoded(name: str) -> Output[str]:
        return Output.from_input(variables[name]).apply(
            lambda value: base64.b64encode(text(name, value).encode()).decode()
        )

    later = [name for name, value in variables.items() if isinstance(value, Output) or hasattr(value, "__await__")]
    entries: Json = {name: {"value": text(name, value)} for name, value in variables.items() if name not in later}
    if later:
        secret = owner.declare_versioned(SECRET, "variables", data={name: encoded(name) for name in later})
        secret_name = Output.unsecret(secret.metadata["name"])
        entries |= {name: {"valueFrom": {"secretKeyRef": {"name": secret_name, "key": name}}} for name in later}
    return [{"name": name, **entries[name]} for name in sorted(entries)]

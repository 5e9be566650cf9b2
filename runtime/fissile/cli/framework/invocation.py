"""Invocation: a command's flag values and its API client, which connects on first use."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from fissile.cli.framework import output

if TYPE_CHECKING:
    from fissile.client.api import Api

# The key of every per-kind flag such as --fnNamespace, which only old scripts use.
OLD_NAMESPACE_FLAGS = ("fnNamespace", "triggerNamespace", "canaryNamespace", "pkgNamespace", "envNamespace")


class Invocation:
    """One run of a command. `call["poolsize"]` is a flag's value or default; `in` tells whether it was given."""

    def __init__(self, given: dict[str, Any], defaults: dict[str, Any]) -> None:
        self._given, self._values = given, defaults | given
        self.target_choice: str | None = None  # for a command that outranks `fissile target`
        output.verbosity = self["verbosity"]

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def get(self, name: str) -> Any:
        """For code that several commands share: None where this one has no such flag."""
        return self._values.get(name)

    @cached_property
    def api(self) -> "Api":
        from fissile.client.api import Api
        from fissile.client.target import resolve

        target = resolve(self["kube-context"], self.target_choice)
        api = Api(target, on_first_write=lambda: output.say(f"Target: {target.description}"), trace=output.trace)
        if target.is_ambiguous:
            api.announce_target()
        return api

    @property
    def given_namespace(self) -> str | None:
        return next(filter(None, map(self._given.get, ("namespace", *OLD_NAMESPACE_FLAGS))), None)

    @property
    def chosen_namespace(self) -> str | None:
        return self.given_namespace or os.environ.get("FISSION_DEFAULT_NAMESPACE")

    @property
    def namespace(self) -> str:
        return self.chosen_namespace or self.api.target.namespace

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "api" in self.__dict__:
            self.api.close()

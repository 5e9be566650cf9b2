"""What a command is made of: its Flags, its group of Commands, and the Invocation that its function is given."""

import copy
import os
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from fissile.cli.framework import output
from fissile.cli.framework.values import namespace, switch, whole

if TYPE_CHECKING:
    from fissile.client.api import Api

# The key of every per-kind flag such as --fnNamespace, which only old scripts use.
OLD_NAMESPACE_FLAGS = ("fnNamespace", "triggerNamespace", "canaryNamespace", "pkgNamespace", "envNamespace")

Run = Callable[["Invocation"], int | None]


class Flag:
    """A flag. `names` is like `force/-f`, and the first is the key of its value. `read` is a parser from `values`.

    A flag with no help is left out of the help: it is only there for old scripts.
    """

    def __init__(
        self,
        names: str,
        help_: str,
        read: Callable[[str], Any] = str,
        *,
        default: str | None = None,
        required: bool = False,
        repeat: bool = False,
    ) -> None:
        self.name = names.split("/")[0]
        self.spellings = [name if name.startswith("-") else f"--{name}" for name in names.split("/")]
        self.help, self.read, self.default, self.required, self.repeat = help_, read, default, required, repeat

    @property
    def unset(self) -> Any:
        """The value when the flag is not given."""
        value = None if self.default is None else self.read(self.default)
        if self.repeat:
            return [] if value is None else [value]
        return bool(value) if self.read is switch else value

    def optional(self) -> Self:
        flag = copy.copy(self)
        flag.required = False
        return flag

    def spelled(self, *spellings: str) -> Self:
        flag = copy.copy(self)
        flag.spellings = list(spellings)
        return flag


class Argument(Flag):
    """A positional word. With `repeat` it takes all that are left."""

    def __init__(self, name: str, help_: str, *, default: str | None = None, repeat: bool = False) -> None:
        super().__init__(name, help_, default=default, required=default is None, repeat=repeat)
        self.spellings = []


GLOBAL_FLAGS = (
    Flag("namespace/-n", "The namespace. Otherwise $FISSION_DEFAULT_NAMESPACE, or the kube context's", namespace),
    Flag("kube-context", "Work on this cluster, even while a node runs on this machine"),
    Flag("verbosity/-v", "0 shows only errors, 2 also shows each request", whole(0), default="1"),
    Flag("help/-h", "Show this help", switch),
)


class Command:
    def __init__(self, names: str, summary: str, flags: Iterable[Flag], run: Run, example: str) -> None:
        self.names, self.summary, self.run, self.example = names.split("/"), summary, run, example
        self.own_flags = tuple(flags)
        assert len({flag.name for flag in self.own_flags}) == len(self.own_flags), f"{names!r} has a flag twice"
        self.flags = {flag.name: flag for flag in (*GLOBAL_FLAGS, *self.own_flags)}
        self.by_spelling = {spelling: flag for flag in self.flags.values() for spelling in flag.spellings}


class Commands:
    """One group's commands, each of which also takes the `common` flags.

    A group that is itself a command, as `fissile start` is, has one named ``""``. A name may be two words.
    """

    def __init__(self, *common: Flag) -> None:
        self._common = common
        self.by_name: dict[str, Command] = {}

    def add(self, names: str, summary: str, *flags: Flag, example: str = "") -> Callable[[Run], Run]:
        """Decorates the command's function, which returns nothing or an exit status."""

        def register(run: Run) -> Run:
            command = Command(names, summary, (*flags, *self._common), run, example)
            self.by_name.update(dict.fromkeys(command.names, command))
            return run

        return register

    def under(self, word: str) -> "Commands":
        """Those of two words that start with that one, by their second."""
        inner = Commands()
        named = ((name.partition(" "), command) for name, command in self.by_name.items())
        inner.by_name = {rest: command for (first, _, rest), command in named if first == word and rest}
        return inner


class Invocation:
    """One run of a command. `call["poolsize"]` is a flag's value or default; `in` tells whether it was given."""

    def __init__(self, command: Command, given: dict[str, Any]) -> None:
        self._given = given
        self._values = {name: flag.unset for name, flag in command.flags.items()} | given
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
        api = Api(target, on_first_write=lambda: output.say(f"Target: {target.description}"), on_response=output.trace)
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

    @property
    def listed_namespace(self) -> str | None:
        """None with `--all-namespaces`."""
        return None if self.get("all-namespaces") else self.namespace

    def close(self) -> None:
        if "api" in self.__dict__:
            self.api.close()

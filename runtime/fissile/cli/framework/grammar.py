"""Commands and flags as data, and the parser that reads them.

Scripts written for Fission rely on Go's flag grammar, which neither argparse nor click has whole: a switch takes
`=false` but never the next word, any other flag takes the next word even if it starts with a dash, global flags
stand anywhere, and nothing is abbreviated.
"""

from collections.abc import Callable, Iterable
from typing import Any

from fissile.base.errors import UserError
from fissile.cli.framework.invocation import Invocation
from fissile.cli.framework.values import namespace, switch, whole

Run = Callable[[Invocation], int | None]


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
        self.flags = {flag.name: flag for flag in (*GLOBAL_FLAGS, *self.own_flags)}
        self.by_spelling = {spelling: flag for flag in self.flags.values() for spelling in flag.spellings}


class Commands:
    """One group's commands, each of which also takes the `common` flags.

    A group that is itself a command, as `fissile start` is, has one named ``""``.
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


def unknown(what: str, word: str, known: Iterable[str], path: str) -> UserError:
    import difflib

    near = difflib.get_close_matches(word, list(known), n=1)
    hint = f"Did you mean {near[0]}?" if near else f"See `{path} --help`."
    return UserError(f"`{path}` has no {what} {word!r}.", hint)


def first_word(words: list[str], path: str) -> tuple[str | None, list[str]]:
    """The first word that is no global flag or its value, and all the others."""
    flags = {spelling: flag for flag in GLOBAL_FLAGS for spelling in flag.spellings}
    index = 0
    while index < len(words) and words[index].startswith("-"):
        spelling, value = _split(words[index])
        if spelling not in flags:
            raise UserError(f"Name a command before {spelling!r}.", f"See `{path} --help`.")
        index += 2 if value is None and flags[spelling].read is not switch else 1
    return (words[index] if index < len(words) else None), words[:index] + words[index + 1 :]


def parse(command: Command, words: list[str], path: str) -> dict[str, Any]:
    """The value of each flag and argument that was given, by name."""
    given: dict[str, Any] = {}
    positional: list[str] = []
    left = words[::-1]
    while left:
        word = left.pop()
        if word == "--":
            positional += left[::-1]
            break
        if word == "-" or not word.startswith("-"):
            positional.append(word)
            continue
        spelling, text = _split(word)
        if (flag := command.by_spelling.get(spelling)) is None:
            raise unknown("flag", spelling, command.by_spelling, path)
        if flag.read is switch and text and not word.startswith("--") and word[2] != "=":
            left.append(f"-{text}")  # several switches in one word, as in -fd
            text = None
        if text is None and flag.read is not switch and not left:
            raise UserError(f"{spelling} needs a value.", f"See `{path} --help`.")
        _keep(given, flag, spelling, text if text is not None else "true" if flag.read is switch else left.pop())
    if given.get("help"):
        return given
    for argument in (flag for flag in command.own_flags if isinstance(flag, Argument)):
        for _ in range(len(positional) if argument.repeat else min(1, len(positional))):
            _keep(given, argument, argument.name.upper(), positional.pop(0))
    if positional:
        hint = f"Did you mean --name {positional[0]}?" if "name" in command.flags.keys() - given else ""
        raise UserError(f"`{path}` does not expect {positional[0]!r}.", hint or f"See `{path} --help`.")
    if missing := [flag for flag in command.own_flags if flag.required and given.get(flag.name) in (None, "")]:
        needed = " and ".join(flag.spellings[0] if flag.spellings else flag.name.upper() for flag in missing)
        raise UserError(f"`{path}` needs {needed}.", f"See `{path} --help`.")
    return given


def _split(word: str) -> tuple[str, str | None]:
    """A flag's spelling, and its value if that is in the same word: --a=b, -ab or -a=b."""
    if word.startswith("--"):
        spelling, equals, value = word.partition("=")
        return spelling, value if equals else None
    return word[:2], word[2:].removeprefix("=") if len(word) > 2 else None


def _keep(given: dict[str, Any], flag: Flag, spelling: str, text: str) -> None:
    try:
        value = flag.read(text)
    except ValueError as wanted:
        raise UserError(f"{spelling} takes {wanted}, not {text!r}.") from None
    given[flag.name] = [*given.get(flag.name, []), value] if flag.repeat else value

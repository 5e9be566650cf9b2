"""The command-line parser.

Scripts written for Fission rely on Go's flag grammar, which neither argparse nor click has whole: a switch takes
`=false` but never the next word, any other flag takes the next word even if it starts with a dash, global flags
stand anywhere, and nothing is abbreviated.
"""

from collections.abc import Iterable
from typing import Any

from fissile.base.errors import UserError
from fissile.cli.framework.command import GLOBAL_FLAGS, Argument, Command, Flag
from fissile.cli.framework.values import switch


def unknown(what: str, word: str, known: Iterable[str], path: str) -> UserError:
    import difflib

    from fissile.cli import groups
    from fissile.cli.framework import later

    group = groups.modules().get(path.split()[-1], "?") if " " in path else ""
    if cause := later.cause(word, group):
        return UserError(f"`{path}` has no {what} {word!r}.", f"{cause}.")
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

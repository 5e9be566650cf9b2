"""Every command of the CLI, with its flags."""

from collections.abc import Iterable, Iterator

from fissile.cli import groups
from fissile.cli.framework import dispatch, usage, values
from fissile.cli.framework.command import GLOBAL_FLAGS, Argument, Command, Flag
from tools.reference import NOTICE

_INTRODUCTION = """\
`fissile COMMAND --help` prints the same text as this page. Flags follow Go's grammar, as in Fission's CLI:

- A flag's value is the next word, or follows `=`.
- A flag that is shown without `VALUE` is a switch. Turn one off with `=false`, as in `--wait=false`.
- A default applies when an object is created. An `update` changes only what its flags name.

Data goes to stdout, and messages go to stderr. A command that fails exits with status 1."""


def page() -> str:
    parts = ["# CLI reference", NOTICE, _INTRODUCTION, "\n".join(_index()), "## Global flags"]
    parts += ["Every command takes these, before or after its name.", *_flag_table(GLOBAL_FLAGS)]
    for table in groups.GROUPS.values():
        for names, summary in table.items():
            parts += _group(names.split("/"), summary)
    return "\n\n".join(parts) + "\n"


def _index() -> Iterator[str]:
    yield "| Command | Aliases | Purpose |\n|---|---|---|"
    for table in groups.GROUPS.values():
        for names, summary in table.items():
            name, *aliases = names.split("/")
            yield f"| [`{name}`](#fissile-{name}) | {_code(aliases)} | {summary} |"


def _group(names: list[str], summary: str) -> Iterator[str]:
    path, commands = f"fissile {names[0]}", dispatch.load(names[0]).by_name
    yield f"## {path}"
    if "" in commands:
        yield from _command(path, commands[""])
        return
    yield f"{summary}." + (f" Aliases: {_code(names[1:])}." if names[1:] else "")
    for command in dict.fromkeys(commands.values()):
        yield f"### {path} {command.names[0]}"
        yield from _command(f"{path} {command.names[0]}", command)


def _command(path: str, command: Command) -> Iterator[str]:
    yield command.summary + (f" Aliases: {_code(command.names[1:])}." if command.names[1:] else "")
    yield f"Usage: `{usage.synopsis(path, command)}`"
    if command.example:
        yield f"```text\n{command.example}\n```"
    yield from _flag_table([flag for flag in command.own_flags if flag.help])
    if hidden := [spelling for flag in command.own_flags if not flag.help for spelling in flag.spellings]:
        yield f"Also accepted, for scripts written for Fission: {_code(hidden)}."


def _flag_table(flags: Iterable[Flag]) -> Iterator[str]:
    if rows := [f"| `{usage.heading(flag)}` | {_default(flag)} | {_description(flag)} |" for flag in flags]:
        yield "\n".join(["| Flag | Default | Description |", "|---|---|---|", *rows])


def _default(flag: Flag) -> str:
    return "required" if flag.required else _code([flag.default] if flag.default else [])


def _description(flag: Flag) -> str:
    sentences = [flag.help.rstrip(".")]
    if isinstance(flag.read, values.choice) and not all(value in flag.help for value in flag.read.allowed):
        sentences.append(f"One of {_code(flag.read.allowed)}")
    if flag.repeat and not isinstance(flag, Argument):
        sentences.append("Repeatable")
    return ". ".join(sentences).replace("|", r"\|") + "."


def _code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)

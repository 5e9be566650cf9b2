"""Help pages."""

import shutil
import textwrap

from fissile.cli.framework.grammar import GLOBAL_FLAGS, Argument, Command, Commands, Flag
from fissile.cli.framework.values import switch

COLUMN = 34


def group_help(path: str, commands: Commands) -> str:
    distinct = dict.fromkeys(commands.by_name.values())
    rows = [_row(", ".join(command.names), command.summary.splitlines()[0]) for command in distinct]
    return f"Usage: {path} COMMAND [FLAGS]\n\n" + "\n".join(rows) + f"\n\n`{path} COMMAND --help` shows its flags."


def command_help(path: str, command: Command) -> str:
    arguments = [flag for flag in command.own_flags if isinstance(flag, Argument)]
    flags = [flag for flag in command.own_flags if flag.spellings and flag.help]
    needed = [f"{flag.spellings[0]} {flag.name.upper()}" for flag in flags if flag.required]
    sections = [command.summary, " ".join(["Usage:", path, *map(_heading, arguments), *needed, "[FLAGS]"])]
    if command.example:
        sections.append("Examples:\n" + textwrap.indent(command.example, "  "))
    for title, listed in (("Arguments", arguments), ("Flags", flags), ("Global flags", GLOBAL_FLAGS)):
        if listed:
            sections.append("\n".join([f"{title}:", *(_row(_heading(flag), _text(flag)) for flag in listed)]))
    return "\n\n".join(sections)


def _heading(flag: Flag) -> str:
    if isinstance(flag, Argument):
        word = flag.name.upper() + ("..." if flag.repeat else "")
        return word if flag.required else f"[{word}]"
    return ", ".join(flag.spellings) + ("" if flag.read is switch else " VALUE")


def _text(flag: Flag) -> str:
    notes = [f"default {flag.default}"] if flag.default else []
    notes += ["repeatable"] if flag.repeat and flag.spellings else []
    return flag.help + (f" ({'; '.join(notes)})" if notes else "")


def _row(heading: str, text: str) -> str:
    indent = " " * COLUMN
    width = min(max(shutil.get_terminal_size((110, 24)).columns, 70), 120)
    body = textwrap.fill(text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
    return f"  {heading}\n{body}" if len(heading) > COLUMN - 4 else f"  {heading}".ljust(COLUMN) + body.lstrip()

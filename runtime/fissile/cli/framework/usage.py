"""Help pages."""

import shutil
import textwrap

from fissile.cli.framework.command import GLOBAL_FLAGS, Argument, Command, Commands, Flag
from fissile.cli.framework.values import switch

COLUMN = 34


def group_help(path: str, commands: Commands) -> str:
    rows = [
        _row(
            ", ".join(name for name, one in commands.by_name.items() if one is command), command.summary.split("\n")[0]
        )
        for command in dict.fromkeys(commands.by_name.values())
    ]
    return f"Usage: {path} COMMAND [FLAGS]\n\n" + "\n".join(rows) + f"\n\n`{path} COMMAND --help` shows its flags."


def command_help(path: str, command: Command) -> str:
    arguments = [flag for flag in command.own_flags if isinstance(flag, Argument)]
    flags = [flag for flag in command.own_flags if flag.spellings and flag.help]
    sections = [command.summary, f"Usage: {synopsis(path, command)}"]
    if command.example:
        sections.append("Examples:\n" + textwrap.indent(command.example, "  "))
    for title, listed in (("Arguments", arguments), ("Flags", flags), ("Global flags", GLOBAL_FLAGS)):
        if listed:
            sections.append("\n".join([f"{title}:", *(_row(heading(flag), _text(flag)) for flag in listed)]))
    return "\n\n".join(sections)


def synopsis(path: str, command: Command) -> str:
    arguments = [heading(flag) for flag in command.own_flags if isinstance(flag, Argument)]
    required = [flag for flag in command.own_flags if flag.required and flag.spellings]
    return " ".join([path, *arguments, *(f"{flag.spellings[0]} {flag.name.upper()}" for flag in required), "[FLAGS]"])


def heading(flag: Flag) -> str:
    if isinstance(flag, Argument):
        word = flag.name.upper() + ("..." if flag.repeat else "")
        return word if flag.required else f"[{word}]"
    return ", ".join(flag.spellings) + ("" if flag.read is switch else " VALUE")


def _text(flag: Flag) -> str:
    notes = [f"default {flag.default}"] if flag.default else []
    notes += ["repeatable"] if flag.repeat and flag.spellings else []
    return flag.help + (f" ({'; '.join(notes)})" if notes else "")


def _row(term: str, text: str) -> str:
    indent = " " * COLUMN
    width = min(max(shutil.get_terminal_size((110, 24)).columns, 70), 120)
    body = textwrap.fill(text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
    return f"  {term}\n{body}" if len(term) > COLUMN - 4 else f"  {term}".ljust(COLUMN) + body.lstrip()

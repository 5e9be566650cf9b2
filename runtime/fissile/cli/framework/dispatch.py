"""Dispatches a command line to its command's function, and prints a failure as one message."""

import errno
import gc
import importlib
import sys
from contextlib import closing

from fissile.base.errors import UserError
from fissile.cli import groups
from fissile.cli.framework import output
from fissile.cli.framework.command import Commands, Invocation
from fissile.cli.framework.grammar import first_word, parse, unknown


def load(group: str) -> Commands:
    modules = groups.modules()
    if group not in modules:
        raise unknown("command", group, modules, "fissile")
    gc.disable()  # imports make many objects and no garbage
    try:
        commands: Commands = importlib.import_module(groups.import_path(modules[group])).commands
    finally:
        gc.enable()
    return commands


def dispatch(words: list[str]) -> int:
    # httpx skips its own command line if this import fails. With click and rich, that is most of its import time.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        status = _run(words)
        sys.stdout.flush()
        return status
    except UserError as error:
        output.error(str(error))
    except BrokenPipeError:
        raise
    except UnicodeEncodeError as error:
        text = error.object[max(error.start - 20, 0) : error.end + 20]
        output.error(f"{text!a} is not {error.encoding} text. Set your terminal and locale to UTF-8.")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            output.error(f"{error.filename or 'The output'} cannot be written: {error.strerror}. Make room.")
        elif error.filename:
            output.error(f"{error.filename}: {error.strerror}. Check the path and its permissions.")
        else:
            raise
    return 1


def _run(words: list[str]) -> int:
    if words[0] == "help":
        words = [*words[1:], "--help"]
    group, words = first_word(["version", "--client-only"] if words == ["--version"] else words, "fissile")
    if group is None:
        print(groups.overview())
        return 0
    commands, path = load(group), f"fissile {group}"
    command = commands.by_name.get("")
    while command is None:
        verb, words = first_word(words, path)
        if verb is None:
            from fissile.cli.framework.usage import group_help

            print(group_help(path, commands))
            return 0
        command, inner = commands.by_name.get(verb), commands.under(verb)
        if not (command or inner.by_name):
            raise unknown("command", verb, commands.by_name, path)
        commands, path = inner, f"{path} {verb}"
    given = parse(command, words, path)
    if given.get("help"):
        from fissile.cli.framework.usage import command_help

        print(command_help(path, command))
        return 0
    with closing(Invocation(command, given)) as call:
        return command.run(call) or 0

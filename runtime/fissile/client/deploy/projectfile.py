"""The project file: `fissile.toml`, or `[tool.fissile]` in `pyproject.toml`."""

import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fissile.base.errors import UserError
from fissile.base.text import read_text
from fissile.client.deploy import config, tools
from fissile.client.deploy.config import Config

NAME, PYPROJECT = NAMES = ("fissile.toml", "pyproject.toml")


class ProjectFile(NamedTuple):
    path: Path | None = None
    config: Config = Config()
    note: str = ""  # for the user


def read(code: Path) -> ProjectFile:
    """That of a folder. A lone file has none: the folder's name, route and schedule are another function's."""
    if code.is_dir():
        return _of_folder(code)
    for file in files_in(code.parent) if code.is_file() else ():
        with suppress(UserError, OSError):
            if file.name.lower() == NAME or _table(file, read_text(file))[1]:
                return ProjectFile(note=f"{file} is for its whole folder, so it is not used for {code.name} alone.")
    return ProjectFile()


def files_in(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.name.lower() in NAMES and path.is_file())
    except PermissionError:  # a lone file can be read where its folder cannot be listed
        return []


def _of_folder(folder: Path) -> ProjectFile:
    found = []
    for file in files_in(folder):
        above, table = _table(file, text := read_text(file))
        if table is not None:
            found.append((file, text, above, table))
    if len(stated := [one for one in found if one[3]]) > 1:
        raise UserError(f"Both {stated[0][0]} and {stated[1][0]} have settings for Fissile.", "Keep them in one.")
    if not found:
        return ProjectFile()
    file, text, above, table = (stated or found)[0]
    try:
        if not isinstance(table, dict):
            raise config.Invalid((), "tool.fissile must be a table.", "Write [tool.fissile], with the keys under it.")
        _check_placement(text, above, table)
        settings = config.parse(table)
    except config.Invalid as invalid:
        line = line_of(text, (*above, *invalid.path))
        raise UserError(f"{file}:{line}: {invalid.error.message}", invalid.error.hint) from None
    settings = settings._replace(**tools.files_in(folder, settings._asdict()))
    return ProjectFile(file, settings._replace(env_file=settings.env_file and folder / settings.env_file))


def _table(file: Path, text: str) -> tuple[tuple[str, ...], Any]:
    """The keys that lead to the settings, and those. None if it has no place for them."""
    is_own = file.name.lower() == NAME
    if not is_own and "fissile" not in text.lower():
        return (), None
    try:
        # A float stays as it was written, so that a variable's 1.10 does not become 1.1.
        document = tomllib.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        parts = re.fullmatch(r"(.*) \(at (?:line (\d+), column \d+|end of document)\)", str(error), re.S)
        line = f":{parts[2] or len(text.splitlines())}" if parts else ""
        cause = parts[1] if parts else "it is nested too deeply, or a number is too long"
        hint = 'Write each setting as key = "value", with straight quotes, plain spaces and no Markdown fence.'
        raise UserError(f"{file}{line}: this is not valid TOML: {cause}.", hint) from None
    # Either file may have been pasted from the other.
    for above in (("tool", "fissile"), ("fissile",)):
        if (found := _descend(document, above)) and (not is_own or len(document) == 1):
            return found
    return (), document if is_own else None


def _descend(table: Any, keys: Sequence[str]) -> tuple[tuple[str, ...], Any] | None:
    written = []
    for key in keys:
        if not isinstance(table, dict) or not (same := [one for one in table if one.lower() == key]):
            return None
        written.append(same[0])
        table = table[same[0]]
    return tuple(written), table


def _check_placement(text: str, above: tuple[str, ...], table: dict[str, Any]) -> None:
    """TOML puts a key that is added at the file's end into the last table, where it would pass for a variable."""
    path, variables = _descend(table, ["variables"]) or ((), None)
    for name in variables if isinstance(variables, dict) else ():
        if name.replace("-", "_") in (*config.PARSERS, "no_route"):
            line = text.split("\n")[line_of(text, (*above, *path, name)) - 1]
            if re.match(rf"\s*{name}\s*=", line):
                hint = f'Move it above [variables]. For a variable of that name, write "{name}" in quotes.'
                raise config.Invalid((*path, name), f"{name} is a setting, but it is among the variables.", hint)


def line_of(text: str, path: Sequence[str]) -> int:
    """tomllib keeps no positions. So each place that could be the key gets its line's number, and is parsed again."""
    if not path:
        return 1
    *above, key = path
    could_be = re.compile(rf"(?<![\w-]){re.escape(key)}(?=[\"']?[ \t]*[=.\]])")
    lines = [could_be.sub(rf"\g<0>--{number}", line) for number, line in enumerate(text.split("\n"), 1)]
    with suppress(ValueError, RecursionError, LookupError, TypeError):
        table = tomllib.loads("\n".join(lines))
        for name in above:
            table = table[name]
        return min(int(one.rpartition("--")[2]) for one in table if one.startswith(f"{key}--"))
    return line_of(text, above)

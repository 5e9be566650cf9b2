"""The Python versions that a project declares."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from .files import BuildError, read_text, read_toml, table

FILES = (".python-version", "runtime.txt", "pipfile", "pyproject.toml")
MAX_CHARACTERS = 200

_PIN = re.compile(r"(?:c?python[-@]?|v)?(\d+(?:\.\d+){0,2})(?:(?:a|b|rc)\d+|\.x|\.\*)?(?:[-/:].*)?", re.ASCII)
_OTHER_KIND = re.compile(r"(pypy|graalpy|jython|ironpython|pyston|micropython)\b|pypy\d|.*3\.\d+(\.\d+)?t\b|.*freethr")
_CLAUSE = re.compile(r"(\^|~=|~|===?|=|!=|<=?|>=?)?\s*(\*|\d[\w.*]*)[\s,]*", re.ASCII)


class Declaration(NamedTuple):
    file: str
    text: str
    choices: tuple[SpecifierSet, ...]  # any one will do
    exact: str = ""  # a single release, for which any of its minor version is taken

    def __str__(self) -> str:
        return f"{self.text} ({self.file})"

    def allows(self, version: str) -> bool:
        """An image's `3.12` is the newest release of that version."""
        full = f"{version}.999" if version.count(".") == 1 else version
        return any(choice.contains(full, prereleases=True) for choice in self.choices)


def declared(files: Mapping[str, Path]) -> list[Declaration]:
    """All of them must hold. `files` are the project's top ones, by name in lower case."""
    settings = read_toml(files.get("pyproject.toml"))
    ranges = (
        table(settings, "project").get("requires-python"),
        table(settings, "tool", "poetry", "dependencies").get("python"),
    )
    pin = next(_pins(files), None)
    return [*([pin] if pin else []), *(parse_range("pyproject.toml", str(text)) for text in ranges if text)]


def allows(declarations: list[Declaration], version: str) -> bool:
    return all(one.allows(version) for one in declarations)


def describe(declarations: list[Declaration]) -> str:
    return "Python " + " and ".join(map(str, declarations))


def parse_pin(file: str, text: str) -> Declaration | None:
    """None for what names no version, such as pyenv's `system` or a virtual environment."""
    if _OTHER_KIND.match(text.lower()):
        raise BuildError(f"{file} asks for {text[:MAX_CHARACTERS]!r}, and only the standard CPython is supported")
    if found := _PIN.fullmatch(text.lower()):
        return parse_range(file, found[1])
    return parse_range(file, text) if text[:1] in "<>=~!0123456789" else None


def parse_range(file: str, text: str) -> Declaration:
    """A version specifier, or one of Poetry's constraints."""
    text = text.strip()
    try:
        if len(text) > MAX_CHARACTERS:
            raise InvalidSpecifier(text)
        choices = tuple(SpecifierSet(",".join(_clauses(part.strip()))) for part in re.split(r"\|\|?", text))
    except ValueError:
        raise BuildError(f"{text[:MAX_CHARACTERS]!r} in {file} is not a Python version, such as 3.12") from None
    exact = re.fullmatch(r"=*\s*(\d+\.\d+(\.\d+)?)", text)
    return Declaration(file, text, choices, exact[1] if exact else "")


def _clauses(text: str) -> Iterator[str]:
    if not text or _CLAUSE.sub("", text):
        raise InvalidSpecifier(text)
    for operator, version in _CLAUSE.findall(text):
        parts = version.removesuffix(".*").split(".")
        if version == "*":
            continue
        if operator in ("^", "~"):
            yield from (f">={'.'.join(parts)}", f"=={'.'.join(parts[: 1 if operator == '^' else 2])}.*")
        elif not operator.strip("="):
            yield f"=={'.'.join(parts[:2])}.*"
        else:
            yield operator + (version if operator == "!=" else ".".join(parts))


def _pins(files: Mapping[str, Path]) -> Iterator[Declaration]:
    for name in (".python-version", "runtime.txt"):
        # uv takes a range. pyenv takes several versions, of which the first is `python`.
        first = re.search(r"[<>=~!].*|\S+", re.sub(r"#.*", "", read_text(files.get(name))))
        if first and (pin := parse_pin(name, first[0])):
            yield pin
    requires = table(read_toml(files.get("pipfile")), "requires")
    text = requires.get("python_full_version") or requires.get("python_version")
    if text and (pin := parse_pin("Pipfile", str(text))):
        yield pin

"""A project's files as detection reads them, and what it finds there."""

import json
import posixpath
import tomllib
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fissile.base.errors import UserError, os_errors
from fissile.base.text import read_text
from fissile.client.packaging.packing import project_members
from fissile.model.resources.function import Style
from fissile.model.schema.fields import Json

MAX_SEARCHED_FILES = 500  # of one language
MAX_SEARCHED_DEPTH = 5
MAX_SOURCE_BYTES = 1024**2
MAX_FOLLOWED_FILES = 20  # through imports
NAMES_SHOWN = 10

_INSTALLED = {"node_modules", "vendor", "site-packages", "bower_components"}
_NOT_SERVED = {"test", "tests", "__tests__", "spec", "e2e", "testdata", "fixtures", "migrations", "docs", "doc"}
_NOT_SERVED |= {"example", "examples", "scripts", "benchmarks"}


class Start(NamedTuple):
    """How a project is started."""

    entrypoint: str = ""
    style: Style = ""
    command: str = ""
    notes: tuple[str, ...] = ()


class Hints(NamedTuple):
    """What settles a choice between candidates."""

    style: Style | None = None  # the declared one
    earlier: Start | None = None  # what is deployed, if it is in this language


class NothingToServe(UserError):
    """No candidate was found."""


class Sources:
    """The files that would be sent, by their names in the archive."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_lone = path, not path.is_dir()
        self.files = project_members(path)
        self._top = {name.lower(): name for name in self.files if "/" not in name}
        self._code: dict[str, str | None] = {}

    def __contains__(self, name: object) -> bool:
        return name in self.files

    @property
    def top_names(self) -> list[str]:
        return sorted(name for name in self.files if "/" not in name)

    def manifest(self, name: str) -> Path | None:
        """A file at the top of a folder, in any case."""
        return None if self.is_lone or name.lower() not in self._top else self.files[self._top[name.lower()]]

    def has_folder(self, folder: str) -> bool:
        return any(name.startswith(f"{folder}/") for name in self.files)

    def text(self, name: str) -> str:
        """A manifest's, or nothing."""
        if not (file := self.manifest(name)):
            return ""
        with os_errors(f"Cannot read {file}"):
            return read_text(file)

    def json(self, name: str) -> Json:
        return self._parsed(name, lambda text: json.loads(text.strip() or "{}"))

    def toml(self, name: str) -> Json:
        return self._parsed(name, tomllib.loads)

    def code(self, name: str) -> str | None:
        """A source file's text. None if it is missing or too large to look into."""
        if name not in self._code:
            self._code[name] = read_code(self.files[name]) if name in self.files else None
        return self._code[name]

    def search(self, *suffixes: str) -> list[str]:
        """The project's own source files, the shallowest first."""
        return [name for name in self.own_names if name.endswith(suffixes)][:MAX_SEARCHED_FILES]

    @cached_property
    def own_names(self) -> list[str]:
        def is_own(name: str) -> bool:
            folders = name.split("/")[:-1]
            is_apart = any(one in _INSTALLED or one in _NOT_SERVED or one.startswith(".") for one in folders)
            return len(folders) < MAX_SEARCHED_DEPTH and not is_apart

        return sorted(filter(is_own, self.files), key=lambda name: (name.count("/"), name))

    def nothing_to_serve(self, lacks: str, flag: str, found: Iterable[str] = ()) -> NothingToServe:
        if not self.is_lone and any(name in self for name in ("index.html", "public/index.html")):
            return self.static_site()
        has = f" It has {listing(found)}." if (found := list(found)) else ""
        hint = f"Name the entry point with --entry {flag}, or a server's command with --command."
        return NothingToServe(f"{self.path} has {lacks}.{has}", hint)

    def static_site(self) -> NothingToServe:
        hint = "Name a server for it, such as --command 'python -m http.server $PORT'."
        return NothingToServe(f"{self.path} is a static site, with no code that answers a call.", hint)

    def several(self, what: str, found: Iterable[str], flag: str = "--entry") -> UserError:
        return UserError(f"{self.path} has several {what}: {listing(found)}.", f"Choose one with {flag}.")

    def _parsed(self, name: str, parse: Callable[[str], object]) -> Json:
        try:
            value = parse(self.text(name))
        except (ValueError, RecursionError) as error:
            raise UserError(f"{self.manifest(name)} is not valid: {error}.", "Correct it.") from None
        if not isinstance(value, dict):
            raise UserError(f"{self.manifest(name)} is not valid: it must hold an object.", "Correct it.")
        return value


def field(value: object, *keys: str) -> Any:
    """A nested value, by keys in any case. None if any level is missing or is no mapping."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value[key] if key in value else next((v for k, v in value.items() if k.lower() == key.lower()), None)
    return value


def text_field(value: object, *keys: str) -> str:
    return found.strip() if isinstance(found := field(value, *keys), str) else ""


def listing(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:NAMES_SHOWN]) + f" and {len(names) - NAMES_SHOWN} more" * (len(names) > NAMES_SHOWN)


def joined(*parts: str) -> str:
    """A name in the archive, or "" for its top."""
    return "" if (name := posixpath.normpath(posixpath.join(*parts))) == "." else name


def read_code(file: Path) -> str | None:
    with os_errors(f"Cannot read {file}"):
        if file.stat().st_size > MAX_SOURCE_BYTES:
            return None
        try:
            return read_text(file)
        except UserError:  # Whether the language takes this encoding is for its server to say.
            return file.read_text("latin-1")
